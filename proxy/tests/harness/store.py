"""One bucket, seen through a proxy and from behind it."""

import base64
import hashlib
import http.client
import random
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

from harness.client import Client, Headers, Response, object_path
from harness.minio import Minio
from harness.proxy import Proxy

# The direct path leaves a request with a parameter that it doesn't know to s3s.
VIA_S3S = "via=s3s"


def noise(size: int, seed: object = 0) -> bytes:
    """Bytes in which any misplaced run shows."""
    return random.Random(f"{size} {seed}").randbytes(size)


def checksum(algorithm: str, data: bytes) -> str:
    if algorithm == "crc32":
        return base64.b64encode(zlib.crc32(data).to_bytes(4)).decode()
    return base64.b64encode(hashlib.new(algorithm, data).digest()).decode()


def query_of(*parts: str) -> str:
    return "?" + "&".join(filter(None, parts)) if any(parts) else ""


def texts(element: Element, path: str) -> list[str]:
    return [found.text or "" for found in element.findall(path)]


@dataclass(frozen=True)
class Bucket:
    """S3 operations on one bucket of one endpoint."""

    s3: Client
    name: str

    def request(
        self,
        method: str,
        key: str | None,
        query: str = "",
        headers: Headers = None,
        body: bytes = b"",
    ) -> Response:
        path = f"/{self.name}" if key is None else self.path(key)
        return self.s3.request(method, path + query_of(query), headers, body)

    def path(self, key: str) -> str:
        return object_path(self.name, key)

    def get(self, key: str, headers: Headers = None, query: str = "") -> Response:
        return self.request("GET", key, query, headers)

    def head(self, key: str, headers: Headers = None, query: str = "") -> Response:
        return self.request("HEAD", key, query, headers)

    def put(self, key: str, body: bytes, headers: Headers = None) -> Response:
        return self.request("PUT", key, "", headers, body)

    def delete(self, key: str) -> Response:
        return self.request("DELETE", key)

    def copy(self, source: str, key: str, headers: Headers = None) -> Response:
        return self.put(key, b"", {"x-amz-copy-source": self.path(source), **(headers or {})})

    def delete_many(self, keys: Iterable[str], quiet: bool = False) -> Response:
        objects = "".join(f"<Object><Key>{escape(key)}</Key></Object>" for key in keys)
        body = f"<Delete>{objects}<Quiet>{str(quiet).lower()}</Quiet></Delete>".encode()
        return self.request("POST", None, "delete", {"content-md5": checksum("md5", body)}, body)

    def begin_upload(self, key: str, headers: Headers = None) -> str:
        """Returns the query that names the new multipart upload."""
        upload = self.request("POST", key, "uploads", headers).ok().xml().findtext("UploadId", "")
        return f"uploadId={quote(upload, safe='')}"

    def put_part(self, key: str, upload: str, number: int, body: bytes) -> Response:
        return self.request("PUT", key, f"partNumber={number}&{upload}", body=body)

    def complete_upload(
        self, key: str, upload: str, etags: Mapping[int, str], headers: Headers = None
    ) -> Response:
        parts = "".join(
            f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"
            for number, etag in etags.items()
        )
        body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
        return self.request("POST", key, upload, headers, body)

    def put_in_parts(self, key: str, parts: Iterable[bytes], headers: Headers = None) -> Response:
        upload = self.begin_upload(key, headers)
        etags = {n: self.put_part(key, upload, n, p).ok().etag for n, p in enumerate(parts, 1)}
        return self.complete_upload(key, upload, etags)

    def page(self, version: int = 2, **parameters: object) -> Response:
        named = {name.replace("_", "-"): value for name, value in parameters.items()}
        named |= {"list-type": 2} if version == 2 else {}
        return self.request("GET", None, urlencode(named, quote_via=quote))

    def listing(self, version: int = 2, **parameters: object) -> list[str]:
        """Keys and common prefixes from every page. Each page's are merged in byte order."""
        names: list[str] = []
        while True:
            page = self.page(version, **parameters).ok().xml()
            decode = unquote_plus if page.findtext("EncodingType") == "url" else str
            found = texts(page, "Contents/Key") + texts(page, "CommonPrefixes/Prefix")
            assert not set(map(decode, found)) & set(names), "a page repeats a name"
            names += sorted(map(decode, found), key=str.encode)
            if page.findtext("IsTruncated") != "true":
                return names
            if version == 2:
                parameters["continuation_token"] = page.findtext("NextContinuationToken")
            else:
                parameters["marker"] = decode(page.findtext("NextMarker") or "") or names[-1]


@dataclass(frozen=True)
class Store(Bucket):
    """A bucket whose requests go through `proxy`, with a way round it to `origin`."""

    proxy: Proxy
    origin: Minio | Path

    @staticmethod
    def new(proxy: Proxy, origin: Minio | Path) -> "Store":
        if isinstance(origin, Minio):
            return Store(proxy.s3, origin.bucket(), proxy, origin)
        name = f"bucket-{random.SystemRandom().getrandbits(48):x}"
        (origin / name).mkdir()
        return Store(proxy.s3, name, proxy, origin)

    @property
    def direct(self) -> Bucket:
        assert isinstance(self.origin, Minio)
        return Bucket(self.origin.s3, self.name)

    def plant(self, key: str, body: bytes) -> bytes:
        """Writes behind the proxy's back."""
        if isinstance(self.origin, Minio):
            self.direct.put(key, body).ok()
        else:
            path = self.origin / self.name / key
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = self.origin.parent / f"{self.name}.draft"
            draft.write_bytes(body)
            draft.replace(path)
        return body

    def erase(self, key: str) -> None:
        """Deletes behind the proxy's back."""
        if isinstance(self.origin, Minio):
            self.direct.delete(key).ok()
        else:
            (self.origin / self.name / key).unlink(missing_ok=True)

    def held(self, key: str) -> bytes | None:
        """What the origin holds under `key`."""
        if isinstance(self.origin, Minio):
            response = self.direct.get(key)
            return None if response.status == 404 else response.ok().body
        path = self.origin / self.name / key
        return path.read_bytes() if path.is_file() else None

    def cache(self, key: str, body: bytes) -> bytes:
        """Plants an object and reads it, so that the proxy has something to go stale."""
        self.plant(key, body)
        self.proxy.invalidate(self.name, key)
        assert self.get(key).body == body
        return body

    def body_or_failure(self, key: str, headers: Headers = None, query: str = "") -> bytes | None:
        """What a client would take for the object; None if it could tell that the read failed."""
        try:
            response = self.get(key, headers, query)
        except (http.client.HTTPException, ConnectionError):
            return None
        assert response.status in (200, 206) or response.status >= 500, response
        return response.body if response.status < 300 else None

    def reads(
        self, key: str, headers: Headers = None, query: str = "", method: str = "GET"
    ) -> list[Response]:
        """The same read four times: uncached and cached, by the direct path and through s3s."""
        queries = (query, query_of(query, VIA_S3S)[1:])
        misses = []
        for each in queries:
            self.proxy.invalidate(self.name, key)
            misses.append(self.request(method, key, each, headers))
        self.get(key)
        hits = [self.request(method, key, each, headers) for each in queries]
        for source, responses in (("miss", misses), ("hit", hits)):
            for response in responses:
                assert response.status >= 300 or response.source == source, response.headers
        return misses + hits
