"""A plain HTTP client for S3: no retries, no redirects, and paths sent as they are written."""

import http.client
import json
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

from harness.signing import Keys, Signer, sha256

Headers = Mapping[str, str] | None


def object_path(bucket: str, key: str) -> str:
    return f"/{bucket}/{quote(key, safe='/')}"


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @staticmethod
    def read(reply: http.client.HTTPResponse) -> "Response":
        return Response(reply.status, reply.headers, reply.read())

    @staticmethod
    def of(status: int, headers: Mapping[str, str], body: bytes) -> "Response":
        message = http.client.HTTPMessage()
        for name, value in headers.items():
            message[name] = value
        return Response(status, message, body)

    def __repr__(self) -> str:
        return f"<{self.status}, {len(self.body)} bytes: {self.body[:400]!r}>"

    def ok(self) -> "Response":
        assert 200 <= self.status < 300, self
        return self

    def json(self) -> Any:
        return json.loads(self.body)

    def xml(self) -> ElementTree.Element:
        """The body's root element, with namespaces dropped."""
        root = ElementTree.fromstring(self.body)
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        return root

    @property
    def source(self) -> str | None:
        return self.headers["x-awning-cache"]

    @property
    def etag(self) -> str:
        return self.headers["etag"]

    @property
    def error(self) -> tuple[int, str | None]:
        """The status and the error code, from S3's XML or a training route's JSON."""
        if self.status < 300 or not self.body:
            return self.status, None
        if self.body.startswith(b"{"):
            return self.status, self.json()["error"]["code"]
        return self.status, self.xml().findtext("Code")


@dataclass(frozen=True)
class Client:
    """Signs with `keys` if it has any. Each request opens a connection, so threads may share it."""

    url: str
    keys: Keys | None = None
    ca: Path | None = None
    timeout: float = 60

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc

    def using(self, keys: Keys | None) -> "Client":
        return replace(self, keys=keys)

    def connect(self) -> http.client.HTTPConnection:
        if self.url.startswith("https:"):
            context = ssl.create_default_context(cafile=self.ca)
            return http.client.HTTPSConnection(self.host, timeout=self.timeout, context=context)
        return http.client.HTTPConnection(self.host, timeout=self.timeout)

    def sign(
        self,
        method: str,
        target: str,
        headers: Headers = None,
        body: bytes = b"",
        signer: Signer | None = None,
    ) -> dict[str, str]:
        """The headers to send, with the host and a signature added."""
        given = {"host": self.host} | {k.lower(): v for k, v in (headers or {}).items()}
        signer = signer or (Signer(self.keys) if self.keys else None)
        if signer is None:
            return given
        if "x-amz-content-sha256" not in given:
            given["x-amz-content-sha256"] = sha256(body)
        return signer.headers(method, target, given)

    @contextmanager
    def open(
        self, method: str, target: str, headers: Headers = None, body: bytes = b""
    ) -> Iterator[http.client.HTTPResponse]:
        """Sends a request and yields the reply with its body unread."""
        with closing(self.connect()) as connection:
            signed = self.sign(method, target, headers, body)
            connection.connect()
            # A server may refuse a request, and hang up, before the body has all been sent.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, body or None, signed)
            with connection.getresponse() as reply:
                yield reply

    def request(
        self, method: str, target: str, headers: Headers = None, body: bytes = b""
    ) -> Response:
        with self.open(method, target, headers, body) as reply:
            return Response.read(reply)

    def get(self, bucket: str, key: str, headers: Headers = None, query: str = "") -> Response:
        return self.request("GET", object_path(bucket, key) + query, headers)

    def head(self, bucket: str, key: str, headers: Headers = None, query: str = "") -> Response:
        return self.request("HEAD", object_path(bucket, key) + query, headers)

    def put(self, bucket: str, key: str, body: bytes, headers: Headers = None) -> Response:
        return self.request("PUT", object_path(bucket, key), headers, body)

    def delete(self, bucket: str, key: str) -> Response:
        return self.request("DELETE", object_path(bucket, key))

    def post(self, route: str, document: object, headers: Headers = None) -> Response:
        """Calls a training route. Bytes go as they are, anything else as JSON."""
        body = document if isinstance(document, bytes) else json.dumps(document).encode()
        headers = {"content-type": "application/json", **(headers or {})}
        return self.request("POST", route, headers, body)

    def boto3(self, **config: Any) -> Any:
        """A boto3 client for the same endpoint and keys; `config` goes to botocore's Config."""
        import boto3
        from botocore.config import Config

        keys = self.keys or Keys("anyone", "anything")
        return boto3.client(
            "s3",
            endpoint_url=self.url,
            aws_access_key_id=keys.access,
            aws_secret_access_key=keys.secret,
            region_name="us-east-1",
            verify=str(self.ca) if self.ca else None,
            config=Config(**{"s3": {"addressing_style": "path"}, **config}),
        )
