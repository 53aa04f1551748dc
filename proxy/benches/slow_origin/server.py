"""An S3 origin that answers from memory after a fixed delay.

It shares the machine with the reader under test, so it does as little as it can: it checks no
signature, limits no rate and knows only GET, HEAD and ListObjectsV2 on one bucket.
"""

import asyncio
import bisect
import hashlib
import multiprocessing
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast
from urllib.parse import parse_qsl, unquote
from urllib.request import ProxyHandler, build_opener
from xml.sax.saxutils import escape

RANGE = re.compile(rb"\r\nrange: *bytes=(\d+)-(\d*)", re.IGNORECASE)
COUNTER = "/-/fetches"
PAGE = 1000


def reply(status: str, body: bytes, headers: str = "") -> bytes:
    return f"HTTP/1.1 {status}\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


class Bucket:
    def __init__(self, objects: Mapping[str, bytes]) -> None:
        self.objects = objects
        self.keys = sorted(objects)
        self.etags = {key: f'"{hashlib.md5(body).hexdigest()}"' for key, body in objects.items()}
        self.fetches = 0

    def answer(self, head: bytes) -> bytes:
        method, target, _ = head.split(b" ", 2)
        path, _, query = target.decode().partition("?")
        if path == COUNTER:
            return reply("200 OK", str(self.fetches).encode())
        key = unquote(path[1:].partition("/")[2])
        self.fetches += bool(key) and method == b"GET"
        whole = self.read(key, head) if key else self.page(dict(parse_qsl(query)))
        return whole[: whole.index(b"\r\n\r\n") + 4] if method == b"HEAD" else whole

    def read(self, key: str, head: bytes) -> bytes:
        if key not in self.objects:
            return reply("404 Not Found", b"<Error><Code>NoSuchKey</Code></Error>")
        body = self.objects[key]
        headers = f"ETag: {self.etags[key]}\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n"
        if not (asked := RANGE.search(head)):
            return reply("200 OK", body, headers)
        first, last = int(asked[1]), min(int(asked[2] or len(body)), len(body) - 1)
        headers += f"Content-Range: bytes {first}-{last}/{len(body)}\r\n"
        return reply("206 Partial Content", body[first : last + 1], headers)

    def page(self, query: Mapping[str, str]) -> bytes:
        prefix = query.get("prefix", "")
        after = query.get("continuation-token") or query.get("start-after", "")
        first = max(bisect.bisect_left(self.keys, prefix), bisect.bisect_right(self.keys, after))
        keys = [key for key in self.keys[first : first + PAGE + 1] if key.startswith(prefix)]
        entries = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{len(self.objects[key])}</Size>"
            f"<LastModified>2024-01-01T00:00:00.000Z</LastModified>"
            f"<ETag>{self.etags[key]}</ETag></Contents>"
            for key in keys[:PAGE]
        )
        end = "<IsTruncated>false</IsTruncated>"
        if len(keys) > PAGE:
            token = f"<NextContinuationToken>{escape(keys[PAGE - 1])}</NextContinuationToken>"
            end = f"<IsTruncated>true</IsTruncated>{token}"
        return reply("200 OK", f"<ListBucketResult>{end}{entries}</ListBucketResult>".encode())


class Connection(asyncio.Protocol):
    def __init__(self, bucket: Bucket, latency: float) -> None:
        self.bucket, self.latency = bucket, latency
        self.loop = asyncio.get_running_loop()
        self.received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        *heads, self.received = (self.received + data).split(b"\r\n\r\n")
        for head in heads:
            self.loop.call_later(self.latency, self.send, self.bucket.answer(head))

    def send(self, answer: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(answer)


def serve(listener: socket.socket, bucket: Bucket, latency: float) -> None:
    async def forever() -> None:
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(bucket, latency), sock=listener, backlog=4096
        )
        await server.serve_forever()

    asyncio.run(forever())


@dataclass(frozen=True)
class Origin:
    url: str

    def fetches(self) -> int:
        """How many objects it has been asked for."""
        with build_opener(ProxyHandler({})).open(self.url + COUNTER) as answer:
            return int(answer.read())


@contextmanager
def slow_origin(objects: Mapping[str, bytes], latency: float) -> Iterator[Origin]:
    """Serves `objects` on loopback, from a process of its own."""
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen(4096)
        arguments = (listener, Bucket(objects), latency)
        process = multiprocessing.get_context("fork").Process(target=serve, args=arguments)
        process.start()
        try:
            yield Origin(f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            process.kill()
            process.join()
