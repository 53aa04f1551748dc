"""Routes requests of the XML API, and checks who may make them."""

import json
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from harness.gcs.accounts import Accounts
from harness.gcs.batch import BATCH_PATH, delete_batch
from harness.gcs.documents import document, elements, error, precondition_failed
from harness.gcs.listing import list_objects
from harness.gcs.objects import Objects, Resource, read_headers, version_headers
from harness.gcs.uploads import Uploads
from harness.web import Reply, Request, Server, content, names_etag

STORED_HEADERS = (
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "x-goog-meta-",
)


class Gcs:
    """Serves from construction until `stop`, or the end of a `with`.

    A request needs `token`, or a JWT signed with a key from `service_account_file`, unless it
    reads a public bucket. A page of a listing has at most `page_size` entries.
    """

    token = "dummy-gcs-token"

    def __init__(self) -> None:
        self.page_size = 1000
        self.lock = threading.Lock()
        self.objects = Objects()
        self.uploads = Uploads(self.objects)
        self.accounts = Accounts()
        self.public: set[str] = set()
        self.server = Server(self.answer)
        self.endpoint = self.server.url

    def service_account_file(self, folder: Path) -> Path:
        """Writes the key file of a new account. It names this server as `gcs_base_url`."""
        account = self.accounts.create(self.endpoint)
        path = folder / f"service-account-{account['private_key_id'][:8]}.json"
        path.write_text(json.dumps(account))
        return path

    def make_bucket(self, name: str, public: bool = False) -> None:
        no_soft_delete = {"softDeletePolicy": {"retentionDurationSeconds": 0}}
        with self.lock:
            self.objects.create_bucket(name, {"name": name} | no_soft_delete)
            if public:
                self.public.add(name)

    def put(
        self,
        bucket: str,
        key: str,
        data: bytes,
        content_type: str = "application/octet-stream",
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        headers = {f"x-goog-meta-{name}": value for name, value in (metadata or {}).items()}
        with self.lock:
            self.objects.write(bucket, key, data, headers | {"content-type": content_type})

    def get(self, bucket: str, key: str) -> bytes:
        with self.lock:
            return bytes(self.objects.get_file(bucket, key, show_error=False))

    def keys(self, bucket: str) -> list[str]:
        with self.lock:
            return [resource["name"] for resource in self.objects.get_file_list(bucket)[0]]

    def answer(self, request: Request) -> Reply:
        with self.lock:
            if (request.method, request.path) == ("POST", BATCH_PATH):
                return delete_batch(request, lambda bucket, key: self.delete(request, bucket, key))
            bucket, key = split_path(request.path)
            self.admit(request, bucket)
            match request.method:
                case "GET" if not key and request.query.get("list-type") == "2":
                    return list_objects(self.objects, bucket, request.query, self.page_size)
                case _ if key and "uploadId" in request.query:
                    return self.uploads.answer(request, bucket, key)
                case "POST" if key and "uploads" in request.query:
                    return self.uploads.begin(bucket, key, stored_headers(request))
                case "GET" | "HEAD" if key:
                    return self.read(request, bucket, key)
                case "PUT" if key:
                    return self.write(request, bucket, key)
                case "DELETE" if key:
                    return self.delete(request, bucket, key)
            raise error(501, "NotImplemented", "The stand-in does not serve this request.")

    def admit(self, request: Request, bucket: str) -> None:
        token = request.bearer
        if token and token != self.token and not self.accounts.accepts(token):
            raise error(401, "AuthenticationRequired", "Authentication required.")
        if self.objects.get_bucket(bucket) is None:
            raise error(404, "NoSuchBucket", "The specified bucket does not exist.")
        if not token and not (bucket in self.public and request.method in ("GET", "HEAD")):
            raise error(403, "AccessDenied", "Access denied.")

    def read(self, request: Request, bucket: str, key: str) -> Reply:
        resource = self.objects.require(bucket, key, request.query.get("generation"))
        check_conditions(request, resource)
        reply = content(request, self.objects.get_file(bucket, key), read_headers(resource))
        if reply.status == 416:
            raise error(416, "InvalidRange", "The requested range cannot be satisfied.")
        return reply

    def write(self, request: Request, bucket: str, key: str) -> Reply:
        check_conditions(request, self.objects.find(bucket, key))
        if "x-goog-copy-source" in request.headers:
            return self.copy(request, bucket, key)
        resource = self.objects.write(bucket, key, request.body, stored_headers(request))
        return Reply(200, version_headers(resource))

    def copy(self, request: Request, bucket: str, key: str) -> Reply:
        source = split_path(request.headers["x-goog-copy-source"])
        self.admit(request, source[0])
        headers = self.objects.require(*source)["headers"]
        if request.headers["x-goog-metadata-directive"] == "REPLACE":
            headers = stored_headers(request)
        resource = self.objects.write(bucket, key, self.objects.get_file(*source), headers)
        inner = elements(LastModified=resource["updated"], ETag=resource["etag"])
        return document("CopyObjectResult", inner, version_headers(resource))

    def delete(self, request: Request, bucket: str, key: str) -> Reply:
        # A batch names its buckets only in its parts.
        self.admit(request, bucket)
        check_conditions(request, self.objects.require(bucket, key))
        self.objects.delete_file(bucket, key)
        return Reply(204)

    def stop(self) -> None:
        self.server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def split_path(path: str) -> tuple[str, str]:
    bucket, _, key = path.removeprefix("/").partition("/")
    return unquote(bucket), unquote(key)


def stored_headers(request: Request) -> dict[str, str]:
    sent = {name.lower(): value for name, value in request.headers.items()}
    return {name: value for name, value in sent.items() if name.startswith(STORED_HEADERS)}


def check_conditions(request: Request, resource: Resource | None) -> None:
    """An object that does not exist has generation 0."""
    generation = resource["generation"] if resource else "0"
    if request.headers.get("x-goog-if-generation-match", generation) != generation:
        raise precondition_failed()
    condition = request.headers["If-Match"]
    if condition and not (resource and names_etag(condition, resource["etag"])):
        raise precondition_failed()
