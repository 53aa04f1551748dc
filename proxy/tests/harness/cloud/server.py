"""The origin's process. It shares the machine with the reader under test, so it does little."""

import asyncio
import json
import multiprocessing
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from urllib.parse import parse_qsl, unquote

from harness.client import Client
from harness.cloud.bodies import Body
from harness.cloud.bucket import Bucket, Reply, error, text_reply
from harness.cloud.counts import Counts, Gauge, Peaks
from harness.cloud.limits import CLOUD, Limits, Pipe, PrefixQuota
from harness.signing import Keys

COUNTS = "/-/counts"
PEAKS = "/-/peaks"
ANY_KEYS = Keys("anyone", "any-secret-key")


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes


class Connection:
    def __init__(self, peer: socket.socket, rate: float) -> None:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.peer = peer
        self.pipe = Pipe(rate)
        self.loop = asyncio.get_running_loop()
        self.received = bytearray()

    async def request(self) -> Request:
        while (end := self.received.find(b"\r\n\r\n")) < 0:
            await self.receive()
        first, *lines = self.take(end + 4).decode().strip().split("\r\n")
        method, target, _ = first.split(" ")
        fields = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in fields}
        length = int(headers.get("content-length", 0))
        while len(self.received) < length:
            await self.receive()
        return Request(method, target, headers, self.take(length))

    async def receive(self) -> None:
        data = await self.loop.sock_recv(self.peer, 1 << 16)
        if not data:
            raise ConnectionAbortedError
        self.received += data

    def take(self, length: int) -> bytes:
        taken = bytes(self.received[:length])
        del self.received[:length]
        return taken

    async def send(self, data: bytes | memoryview) -> None:
        await self.loop.sock_sendall(self.peer, data)


class Server:
    def __init__(self, bucket: Bucket, limits: Limits) -> None:
        self.bucket = bucket
        self.limits = limits
        self.link = Pipe(limits.link)
        self.quota = PrefixQuota(limits.prefix_reads)
        self.counts = Counts()
        self.requests = Gauge()
        self.connections = Gauge()

    def run(self, listener: socket.socket) -> None:
        asyncio.run(self.accept(listener))

    async def accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        async with asyncio.TaskGroup() as tasks:
            while True:
                peer, _ = await asyncio.get_running_loop().sock_accept(listener)
                tasks.create_task(self.serve(peer))

    async def serve(self, peer: socket.socket) -> None:
        with peer, suppress(ConnectionError):
            connection = Connection(peer, self.limits.connection)
            request = await connection.request()
            if request.target in (COUNTS, PEAKS):
                await self.send(connection, self.reading(request.target))
                return
            with self.connections.raised():
                while True:
                    with self.requests.raised():
                        await self.exchange(connection, request)
                    request = await connection.request()

    def reading(self, target: str) -> Reply:
        if target == COUNTS:
            return text_reply("200 OK", json.dumps(asdict(self.counts)))
        peaks = Peaks(self.requests.take_peak(), self.connections.take_peak())
        return text_reply("200 OK", json.dumps(asdict(peaks)))

    async def exchange(self, connection: Connection, request: Request) -> None:
        delay, reply = self.answer(request)
        await asyncio.sleep(delay)
        if request.method == "HEAD":
            await connection.send(reply.head)
        else:
            await self.send(connection, reply)

    def answer(self, request: Request) -> tuple[float, Reply]:
        """Counts a request, and returns its delay and its reply."""
        path, _, query = request.target.partition("?")
        key = unquote(path[1:].partition("/")[2])
        delay = self.limits.first_byte
        if request.method == "PUT":
            self.counts.puts += 1
            return delay, self.bucket.put(key, request.body)
        if request.method not in ("GET", "HEAD"):
            return delay, error("501 Not Implemented", "NotImplemented")
        if not key:
            self.counts.listings += 1
            return self.limits.listing_page, self.bucket.page(dict(parse_qsl(query)))
        if not self.quota.take(key, time.monotonic()):
            self.counts.slowdowns += 1
            return delay, error("503 Slow Down", "SlowDown")
        if request.method == "HEAD":
            self.counts.heads += 1
        else:
            self.counts.gets += 1
        return delay, self.bucket.get(key, request.headers)

    async def send(self, connection: Connection, reply: Reply) -> None:
        await connection.send(reply.head + reply.text)
        for piece in reply.pieces:
            now = time.monotonic()
            due = max(connection.pipe.book(len(piece), now), self.link.book(len(piece), now))
            if due > now:
                await asyncio.sleep(due - now)
            self.counts.bytes += len(piece)
            await connection.send(piece)


@dataclass(frozen=True)
class Origin:
    url: str
    keys: Keys = ANY_KEYS

    def counts(self) -> Counts:
        return Counts(**Client(self.url).request("GET", COUNTS).ok().json())

    def settled_counts(self, pause: float = 0.2) -> Counts:
        """The counts once they have stood still for `pause`, so that read-ahead is in them."""
        earlier, counts = None, self.counts()
        while counts != earlier:
            time.sleep(pause)
            earlier, counts = counts, self.counts()
        return counts

    def peaks(self) -> Peaks:
        return Peaks(**Client(self.url).request("GET", PEAKS).ok().json())

    def put(self, key: str, body: bytes) -> None:
        """Writes behind the back of whoever reads."""
        Client(self.url).put("any", key, body).ok()


@contextmanager
def cloud_origin(objects: Mapping[str, bytes | Body], limits: Limits = CLOUD) -> Iterator[Origin]:
    """Serves `objects` on loopback, under any bucket's name, from a process of its own."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        server = Server(Bucket(objects), limits)
        process = multiprocessing.get_context("fork").Process(target=server.run, args=[listener])
        process.start()
        try:
            yield Origin(f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            process.kill()
            process.join()
