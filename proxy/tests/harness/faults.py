"""An origin that relays to a real one, records every request, and misbehaves on demand.

A fault is a callable that is handed one exchange and answers it, or doesn't. The `Host` header is
relayed untouched, so the server behind still checks the proxy's signature.
"""

import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, Protocol, Self
from urllib.parse import parse_qsl, unquote

from harness.client import Client, Response
from harness.signing import Keys

# An `--origin-timeout` for a test that waits it out, yet also needs answers on a busy machine.
SHORT_TIMEOUT = "4s"
HOP_BY_HOP = ("connection", "transfer-encoding", "content-length", "expect")


class Server(Protocol):
    @property
    def url(self) -> str: ...

    @property
    def keys(self) -> Keys | None: ...


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: Message
    port: int
    """The sender's port, which tells its connections apart."""

    @property
    def key(self) -> str:
        return unquote(self.target.partition("?")[0][1:].partition("/")[2])

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def credential(self) -> list[str]:
        """Access key, date, region, service and terminator; empty if the request is unsigned."""
        scope = self.headers.get("authorization", "").partition("Credential=")[2]
        return scope.partition(",")[0].split("/") if scope else []


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "FaultyOrigin"

    def relay(self) -> None:
        self.seen = Request(self.command, self.path, self.headers, self.client_address[1])
        fault = self.server.record(self.seen)
        self.body = self.read_body()
        if fault is None:
            self.send(self.fetch())
        else:
            fault(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def read_body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.read_exactly(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline() or self.read_exactly(1), 16):
            chunks.append(self.read_exactly(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def read_exactly(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) < size:
            raise ConnectionAbortedError("the sender gave up in mid-body")
        return data

    def fetch(self) -> Response:
        """What the real origin answers."""
        with closing(self.server.upstream.connect()) as connection:
            connection.putrequest(
                self.command, self.path, skip_host=True, skip_accept_encoding=True
            )
            for name, value in self.headers.items():
                if name.lower() not in HOP_BY_HOP:
                    connection.putheader(name, value)
            if self.body or "content-length" in self.headers:
                connection.putheader("content-length", str(len(self.body)))
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.endheaders(self.body)
            return Response.read(connection.getresponse())

    def send(self, response: Response, limit: int | None = None) -> None:
        """Sends the head of `response`, and its body up to `limit` bytes."""
        is_head = self.command == "HEAD"
        self.send_response_only(response.status)
        for name, value in response.headers.items():
            if name.lower() not in HOP_BY_HOP:
                self.send_header(name, value)
        if response.status not in (204, 304):
            length = response.headers.get("content-length", 0) if is_head else len(response.body)
            self.send_header("content-length", str(length))
        self.end_headers()
        if not is_head:
            self.wfile.write(response.body[:limit])

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass


Fault = Callable[[Exchange], None]


@dataclass
class Delay:
    """Answers late."""

    seconds: float

    def __call__(self, exchange: Exchange) -> None:
        exchange.server.stopped.wait(self.seconds)
        exchange.send(exchange.fetch())


@dataclass
class Hold:
    """Takes the real answer now and sets `reached`, but sends it only once `release` is set."""

    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)

    def __call__(self, exchange: Exchange) -> None:
        response = exchange.fetch()
        self.reached.set()
        self.release.wait(120)
        exchange.send(response)


@dataclass
class Stall:
    """Goes silent with the connection open: at once, or `after` so many bytes of the body."""

    after: int | None = None

    def __call__(self, exchange: Exchange) -> None:
        if self.after is not None:
            exchange.send(exchange.fetch(), self.after)
        exchange.server.stopped.wait()
        exchange.close_connection = True


@dataclass
class Cut:
    """Closes the connection `after` so many bytes of the body."""

    after: int

    def __call__(self, exchange: Exchange) -> None:
        exchange.send(exchange.fetch(), self.after)
        exchange.close_connection = True


@dataclass
class Drop:
    """Hangs up without a reply. With `commit`, the real origin has carried the request out."""

    commit: bool = False

    def __call__(self, exchange: Exchange) -> None:
        if self.commit:
            exchange.fetch()
        exchange.close_connection = True


@dataclass
class Refuse:
    """Answers with an S3 error."""

    status: int = 503
    code: str = "SlowDown"
    headers: dict[str, str] = field(default_factory=dict)

    def __call__(self, exchange: Exchange) -> None:
        body = f"<Error><Code>{self.code}</Code><Message>Injected.</Message></Error>".encode()
        headers = {"content-type": "application/xml", **self.headers}
        exchange.send(Response.of(self.status, headers, body))


@dataclass
class Redirect:
    """Keeps every bucket in `region`: a request signed for another one is turned away."""

    region: str
    status: int = 301

    def __call__(self, exchange: Exchange) -> None:
        if exchange.seen.credential[2:3] == [self.region]:
            exchange.send(exchange.fetch())
        else:
            code = "PermanentRedirect" if self.status == 301 else "AuthorizationHeaderMalformed"
            Refuse(self.status, code, {"x-amz-bucket-region": self.region})(exchange)


@dataclass
class Rule:
    fault: Fault
    matches: Callable[[Request], bool]
    times: int | None


class FaultyOrigin(ThreadingHTTPServer):
    """Relays to `upstream`, a `Minio` or a `Proxy`, from construction until `stop`."""

    request_queue_size = 1024

    def __init__(self, upstream: Server, host: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__((host, port), Exchange)
        self.url = f"http://{host}:{self.server_port}"
        self.keys = upstream.keys
        self.upstream = Client(upstream.url)
        self.requests: list[Request] = []
        self.rules: list[Rule] = []
        self.connections: set[socket.socket] = set()
        self.lock = threading.Lock()
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self) -> None:
        """Unlike `HTTPServer`, it does not ask DNS for its own name."""
        TCPServer.server_bind(self)
        self.server_port = self.socket.getsockname()[1]

    def inject(
        self,
        fault: Fault,
        method: str | None = None,
        key: str | None = None,
        *,
        times: int | None = None,
        when: Callable[[Request], bool] = lambda _: True,
    ) -> None:
        """Applies `fault` to the next `times` requests that match, or to all. The oldest wins."""

        def matches(request: Request) -> bool:
            return method in (None, request.method) and key in (None, request.key) and when(request)

        with self.lock:
            self.rules.append(Rule(fault, matches, times))

    def heal(self) -> None:
        with self.lock:
            self.rules.clear()

    def seen(self, method: str | None = None, key: str | None = None) -> list[Request]:
        """The requests so far with this method and key. A bucket's own key is the empty one."""
        with self.lock:
            return [r for r in self.requests if method in (None, r.method) and key in (None, r.key)]

    def record(self, request: Request) -> Fault | None:
        with self.lock:
            self.requests.append(request)
            for rule in self.rules:
                if rule.times != 0 and rule.matches(request):
                    rule.times = None if rule.times is None else rule.times - 1
                    return rule.fault
        return None

    def stop(self) -> None:
        """Closes the port and every connection, as a crashed server would."""
        if self.stopped.is_set():
            return
        self.stopped.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
