"""A small HTTP/1.1 server on loopback, on which the stand-ins for GCS and the Hub are built."""

import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


@dataclass(frozen=True)
class Request:
    """`path` is still percent-encoded, because an encoded slash differs from a plain one."""

    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes

    @property
    def bearer(self) -> str | None:
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        return token if scheme.lower() == "bearer" else None


@dataclass
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | memoryview = b""


class Refusal(Exception):
    """Ends a request early with an error reply."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def names_etag(condition: str, etag: str) -> bool:
    """Whether the value of an If-Match or If-None-Match header covers `etag`."""
    named = {each.strip().strip('"') for each in condition.split(",")}
    return "*" in named or etag.strip('"') in named


def content(request: Request, data: bytes, headers: dict[str, str]) -> Reply:
    """Answers a read of `data`, whose ETag is in `headers`. A malformed range is ignored."""
    headers = {**headers, "Accept-Ranges": "bytes"}
    if not names_etag(request.headers.get("If-Match", "*"), headers["ETag"]):
        return Reply(412)
    if names_etag(request.headers.get("If-None-Match", ""), headers["ETag"]):
        return Reply(304, headers)
    asked = re.fullmatch(r"bytes=(?:(\d+)-(\d*)|-(\d+))", request.headers.get("Range", ""))
    if asked is None:
        return Reply(200, headers, data)
    first, last, suffix = asked.groups()
    if last and int(last) < int(first):
        return Reply(200, headers, data)
    start = max(len(data) - int(suffix), 0) if suffix else int(first)
    end = min(int(last) + 1, len(data)) if last else len(data)
    if start >= end:
        return Reply(416, {"Content-Range": f"bytes */{len(data)}"})
    headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
    return Reply(206, headers, memoryview(data)[start:end])


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with suppress(ConnectionError):
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def exchange(self) -> None:
        path, _, query = self.path.partition("?")
        parameters = dict(parse_qsl(query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            reply = self.server.answer(Request(self.command, path, parameters, self.headers, body))
        except Refusal as refusal:
            reply = refusal.reply
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        has_body = reply.status not in (204, 304)
        if has_body:
            self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        if has_body and self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = exchange

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    """Calls `answer` for each request, on a thread for each connection, until `stop`."""

    request_queue_size = 1024

    def __init__(self, answer: Callable[[Request], Reply]) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.answer = answer
        self.connections: set[socket.socket] = set()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self) -> None:
        """Also cuts open connections, so that no client's pool keeps the server alive."""
        self.shutdown()
        self.server_close()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
