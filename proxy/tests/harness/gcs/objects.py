"""Objects in the emulator's storage, with the attributes that the XML API reports."""

import hashlib
import time
from datetime import UTC, datetime
from email.utils import format_datetime
from typing import Any

from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.storage import Storage

from harness.gcs.documents import error

Resource = dict[str, Any]


class Objects(Storage):  # type: ignore[misc]
    """Callers take turns: the emulator's storage has no lock."""

    def __init__(self) -> None:
        super().__init__(use_memory_fs=True)
        self.generation = 0

    def _object_path(self, bucket_name: str, file_name: str) -> str:
        # The emulator treats a key as a file's path, so `a`, `a/` and `./a` would share bytes.
        return f"{bucket_name}/{self.safe_id(file_name)}"

    def _write_config_to_file(self) -> None:
        """Skips a dump of every object's attributes, which the emulator makes on each write."""

    def find(self, bucket: str, key: str) -> Resource | None:
        try:
            return dict(self.get_file_obj(bucket, key))
        except NotFound:
            return None

    def require(self, bucket: str, key: str, generation: str | None = None) -> Resource:
        """Buckets have no versioning, so only the live generation exists."""
        found = self.find(bucket, key)
        if found is None or generation not in (None, found["generation"]):
            raise error(404, "NoSuchKey", "The specified key does not exist.")
        return found

    def write(
        self, bucket: str, key: str, data: bytes, headers: dict[str, str], etag: str | None = None
    ) -> Resource:
        """`headers` come back with every read."""
        self.generation = max(self.generation + 1, time.time_ns() // 1000)
        resource = {
            "name": key,
            "size": str(len(data)),
            "generation": str(self.generation),
            "updated": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "etag": etag or md5_etag(data),
            "headers": {"content-type": "application/octet-stream"} | headers,
        }
        self.create_file(bucket, key, data, resource)
        return resource


def md5_etag(data: bytes) -> str:
    return f'"{hashlib.md5(data).hexdigest()}"'


def version_headers(resource: Resource) -> dict[str, str]:
    return {
        "ETag": resource["etag"],
        "x-goog-generation": resource["generation"],
        "x-goog-metageneration": "1",
        "x-goog-stored-content-length": resource["size"],
    }


def read_headers(resource: Resource) -> dict[str, str]:
    modified = format_datetime(datetime.fromisoformat(resource["updated"]), usegmt=True)
    return {**version_headers(resource), "Last-Modified": modified, **resource["headers"]}
