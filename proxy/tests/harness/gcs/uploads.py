"""Multipart uploads."""

import hashlib
import secrets
from dataclasses import dataclass, field
from xml.etree import ElementTree

from harness.gcs.documents import document, elements, error
from harness.gcs.objects import Objects, md5_etag, version_headers
from harness.web import Reply, Request

SMALLEST_PART = 5 << 20
MOST_PARTS = 10_000


@dataclass
class Upload:
    headers: dict[str, str]
    parts: dict[int, bytes] = field(default_factory=dict)

    def chosen_parts(self, body: bytes) -> list[bytes]:
        """The parts that a request to complete the upload names."""
        try:
            named = [
                (int(part.findtext("{*}PartNumber", "")), part.findtext("{*}ETag", ""))
                for part in ElementTree.fromstring(body)
            ]
        except (ElementTree.ParseError, ValueError):
            named = []
        if not named:
            raise error(400, "MalformedXML", "The list of parts is empty or not well-formed.")
        numbers = [number for number, _ in named]
        if numbers != sorted(set(numbers)):
            raise error(400, "InvalidPartOrder", "The parts are not in ascending order.")
        for number, etag in named:
            part = self.parts.get(number)
            if part is None or md5_etag(part).strip('"') != etag.strip('"'):
                raise error(400, "InvalidPart", f"Part {number} was not found.")
        parts = [self.parts[number] for number in numbers]
        if any(len(part) < SMALLEST_PART for part in parts[:-1]):
            raise error(400, "EntityTooSmall", "A part other than the last is under 5 MiB.")
        return parts


class Uploads:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self.open: dict[tuple[str, str, str], Upload] = {}

    def begin(self, bucket: str, key: str, headers: dict[str, str]) -> Reply:
        upload_id = secrets.token_urlsafe(24)
        self.open[bucket, key, upload_id] = Upload(headers)
        inner = elements(Bucket=bucket, Key=key, UploadId=upload_id)
        return document("InitiateMultipartUploadResult", inner)

    def answer(self, request: Request, bucket: str, key: str) -> Reply:
        name = (bucket, key, request.query["uploadId"])
        upload = self.open.get(name)
        if upload is None:
            raise error(404, "NoSuchUpload", "The requested upload was not found.")
        match request.method:
            case "PUT":
                number = request.query.get("partNumber", "")
                if not number.isdecimal() or not 1 <= int(number) <= MOST_PARTS:
                    raise error(400, "InvalidArgument", "The part number is out of range.")
                upload.parts[int(number)] = request.body
                return Reply(200, {"ETag": md5_etag(request.body)})
            case "POST":
                reply = self.complete(bucket, key, upload, request.body)
                del self.open[name]
                return reply
            case "DELETE":
                del self.open[name]
                return Reply(204)
        raise error(501, "NotImplemented", "The stand-in does not list parts.")

    def complete(self, bucket: str, key: str, upload: Upload, body: bytes) -> Reply:
        parts = upload.chosen_parts(body)
        digests = b"".join(hashlib.md5(part).digest() for part in parts)
        etag = f'"{hashlib.md5(digests).hexdigest()}-{len(parts)}"'
        resource = self.objects.write(bucket, key, b"".join(parts), upload.headers, etag)
        inner = elements(Bucket=bucket, Key=key, ETag=etag)
        return document("CompleteMultipartUploadResult", inner, version_headers(resource))
