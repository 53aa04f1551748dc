"""The little of S3 that readers need. Every bucket name leads here, and no signature is checked."""

import bisect
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from xml.sax.saxutils import escape

from harness.cloud.bodies import Body, Stored

RANGE = re.compile(r"bytes=(\d*)-(\d*)")
PAGE = 1000
# It sorts after every character that a key may go on with.
LAST_CHARACTER = "\U0010ffff"


@dataclass(frozen=True)
class Reply:
    head: bytes
    text: bytes = b""
    """A body that is no object's, and is neither paced nor counted."""
    pieces: Iterable[memoryview] = ()


def head_of(status: str, length: int, headers: str = "") -> bytes:
    return f"HTTP/1.1 {status}\r\n{headers}Content-Length: {length}\r\n\r\n".encode()


def text_reply(status: str, text: str, headers: str = "") -> Reply:
    body = text.encode()
    return Reply(head_of(status, len(body), headers), body)


def error(status: str, code: str) -> Reply:
    return text_reply(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>")


class Bucket:
    def __init__(self, objects: Mapping[str, bytes | Body]) -> None:
        self.objects = {
            key: Stored.of(body) if isinstance(body, bytes) else body
            for key, body in objects.items()
        }
        self.keys = sorted(objects)

    def get(self, key: str, headers: Mapping[str, str]) -> Reply:
        body = self.objects.get(key)
        if body is None:
            return error("404 Not Found", "NoSuchKey")
        if headers.get("if-match", body.etag) != body.etag:
            return error("412 Precondition Failed", "PreconditionFailed")
        facts = f"ETag: {body.etag}\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n"
        if headers.get("if-none-match") == body.etag:
            return text_reply("304 Not Modified", "", facts)
        asked = RANGE.fullmatch(headers.get("range", ""))
        if asked is None:
            return Reply(head_of("200 OK", body.size, facts), pieces=body.pieces(0, body.size))
        start, stop = span(asked[1], asked[2], body.size)
        if start >= stop:
            return error("416 Range Not Satisfiable", "InvalidRange")
        facts += f"Content-Range: bytes {start}-{stop - 1}/{body.size}\r\n"
        head = head_of("206 Partial Content", stop - start, facts)
        return Reply(head, pieces=body.pieces(start, stop))

    def put(self, key: str, data: bytes) -> Reply:
        if key not in self.objects:
            bisect.insort(self.keys, key)
        self.objects[key] = Stored.of(data)
        return text_reply("200 OK", "", f"ETag: {self.objects[key].etag}\r\n")

    def page(self, query: Mapping[str, str]) -> Reply:
        """Answers ListObjectsV2."""
        size = min(int(query.get("max-keys", PAGE)), PAGE)
        after = query.get("continuation-token") or query.get("start-after", "")
        entries = self.entries(query.get("prefix", ""), query.get("delimiter", ""), after)
        found = list(islice(entries, size + 1))
        shown = found[:size]
        text = f"<KeyCount>{len(shown)}</KeyCount>"
        if len(found) > size > 0:
            text += "<IsTruncated>true</IsTruncated>"
            text += f"<NextContinuationToken>{escape(shown[-1][0])}</NextContinuationToken>"
        else:
            text += "<IsTruncated>false</IsTruncated>"
        text += "".join(element for _, element in shown)
        return text_reply("200 OK", f"<ListBucketResult>{text}</ListBucketResult>")

    def entries(self, prefix: str, delimiter: str, after: str) -> Iterator[tuple[str, str]]:
        """The last key that each entry of a listing covers, and the entry's XML."""
        at = max(bisect.bisect_left(self.keys, prefix), bisect.bisect_right(self.keys, after))
        while at < len(self.keys) and self.keys[at].startswith(prefix):
            key = self.keys[at]
            cut = key.find(delimiter, len(prefix)) if delimiter else -1
            if cut < 0:
                at += 1
                yield key, self.contents(key)
            else:
                folder = key[: cut + len(delimiter)]
                at = bisect.bisect_right(self.keys, folder + LAST_CHARACTER)
                element = f"<CommonPrefixes><Prefix>{escape(folder)}</Prefix></CommonPrefixes>"
                yield self.keys[at - 1], element

    def contents(self, key: str) -> str:
        body = self.objects[key]
        return (
            f"<Contents><Key>{escape(key)}</Key><Size>{body.size}</Size>"
            f"<LastModified>2024-01-01T00:00:00.000Z</LastModified>"
            f"<ETag>{body.etag}</ETag></Contents>"
        )


def span(first: str, last: str, size: int) -> tuple[int, int]:
    """The start and the end of the range `first-last`, in which either may be empty."""
    if not first:
        return max(0, size - int(last or 0)), size
    return int(first), min(int(last) + 1, size) if last else size
