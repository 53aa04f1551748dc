"""One connection carries any mix of requests, though the direct path and hyper take turns on it."""

import http.client
import io
import random
import re
import socket
import tempfile
from contextlib import ExitStack, closing, suppress

import pytest

from harness import KIB, MIB, Keys, Response
from harness.signing import UNSIGNED
from harness.store import VIA_S3S, Store, checksum, noise


class Wire:
    """A socket that is given exact bytes, and reads replies one after another."""

    def __init__(self, store, address=None, window=None):
        self.store = store
        self.socket = socket.socket(socket.AF_UNIX if address else socket.AF_INET)
        self.socket.settimeout(60)
        if window:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        if address is None:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.connect(address or ("127.0.0.1", int(store.s3.url.rpartition(":")[2])))
        self.file = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def request(self, method, key, body=b"", headers=None, query="", version="1.1"):
        target = (f"/{self.store.name}" if key is None else self.store.path(key)) + query
        fields = self.store.s3.sign(method, target, body=body) | (headers or {})
        if body and "transfer-encoding" not in fields:
            fields["content-length"] = str(len(body))
        lines = "".join(f"{name.title()}: {value}\r\n" for name, value in fields.items())
        return f"{method} {target} HTTP/{version}\r\n{lines}\r\n".encode() + body

    def reply(self, method="GET"):
        line = self.file.readline()
        assert line.startswith(b"HTTP/1."), line[:100]
        status, headers = int(line.split()[1]), http.client.parse_headers(self.file)
        if method == "HEAD" or status in (204, 304):
            return Response(status, headers, b"")
        if headers["transfer-encoding"] != "chunked":
            return Response(status, headers, self.file.read(int(headers["content-length"])))
        body = io.BytesIO()
        while size := int(self.file.readline(), 16):
            body.write(self.file.read(size + 2)[:-2])
        assert self.file.readline() == b"\r\n"
        return Response(status, headers, body.getvalue())

    def rest(self):
        """All that comes until the proxy closes the connection."""
        try:
            return self.file.read()
        except ConnectionResetError:
            return b""

    def close(self):
        self.file.close()
        self.socket.close()


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(closing(Wire(*args, **options)))


def conversation(wire, rng, count):
    """Requests, each with its method and the status and body of its reply. None is any body."""
    wire.store.put("k", value := b"first").ok()
    large = wire.store.plant("large", noise(MIB + 100))
    for number in range(count):
        # A body that looks like a request must stay a body.
        new = b"GET /%d HTTP/1.1\r\nHost: X\r\n\r\n" % number * rng.choice([1, 200])
        method, key, options, status, body = rng.choice(
            [
                ("GET", "k", {}, 200, value),
                ("GET", "k", {"query": f"?{VIA_S3S}"}, 200, value),
                ("GET", "k", {"headers": {"if-none-match": "*"}}, 304, b""),
                ("GET", "large", {"headers": {"range": "bytes=-90000"}}, 206, large[-90000:]),
                ("GET", "missing", {}, 404, None),
                ("GET", None, {"query": "?list-type=2"}, 200, None),
                ("HEAD", "k", {}, 200, b""),
                ("HEAD", "missing", {}, 404, b""),
                ("HEAD", "large", {"query": f"?{VIA_S3S}"}, 200, b""),
                ("DELETE", "missing", {}, 204, b""),
                ("PUT", "k", {"body": new}, 200, b""),
            ]
        )
        value = options.get("body", value)
        yield wire.request(method, key, **options), method, status, body


@pytest.mark.parametrize("piece", [7, 1000, MIB], ids=lambda size: f"pieces-of-{size}")
def test_pipelined_requests_are_answered_in_order_however_they_are_split(store, connect, piece):
    wire = connect(store)
    exchanges = list(conversation(wire, random.Random(piece), 60))
    for start in range(0, len(exchanges), 6):
        group = exchanges[start : start + 6]
        data = b"".join(request for request, *_ in group)
        for at in range(0, len(data), piece):
            wire.send(data[at : at + piece])
        for request, method, status, body in group:
            reply = wire.reply(method)
            assert (reply.status, body in (None, reply.body)) == (status, True), request[:80]


@pytest.mark.parametrize("padding", [0, 300 * KIB])
@pytest.mark.parametrize("method", ["PUT", "GET"])
def test_a_body_that_nobody_reads_is_never_taken_for_a_request(store, connect, method, padding):
    store.cache("k", b"data")
    wire = connect(store)
    hidden = wire.request("DELETE", "k")
    body = hidden * (1 + padding // len(hidden))
    refused = wire.request(method, "k", body, {"authorization": "AWS4-HMAC-SHA256 wrong"})
    with suppress(ConnectionError):
        wire.send(refused + wire.request("GET", "k", headers={"connection": "close"}))
    statuses = re.findall(rb"HTTP/1.1 (\d)", wire.rest())
    assert statuses in ([], [b"4"], [b"4", b"2"])
    assert store.held("k") == b"data"


@pytest.mark.parametrize(
    "options", [{"headers": {"connection": "close"}}, {"version": "1.0"}], ids=["close", "1.0"]
)
def test_a_client_can_ask_for_the_connection_to_close(store, connect, options):
    data = store.cache("k", noise(MIB + 100))
    wire = connect(store)
    wire.send(wire.request("GET", "k") + wire.request("GET", "k", **options))
    assert (wire.reply().body == data, wire.reply().body == data, wire.rest()) == (True, True, b"")


def test_a_connection_goes_on_after_a_chunked_request(store, connect):
    wire = connect(store)
    headers = store.s3.sign("POST", f"/{store.name}?delete", {"x-amz-content-sha256": UNSIGNED})
    document = b"<Delete><Object><Key>k</Key></Object></Delete>"
    headers |= {"transfer-encoding": "chunked", "content-md5": checksum("md5", document)}
    chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(document), document)
    store.cache("k", b"data")
    get = wire.request("GET", "k")
    wire.send(get + wire.request("POST", None, chunks, headers, "?delete") + get)
    assert [wire.reply().status for _ in range(3)] == [200, 200, 404]


@pytest.mark.parametrize(
    "head",
    [
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        b"GET /a b c HTTP/1.1\r\n\r\n",
        b"PUT /data/k HTTP/1.1\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab",
        b"PUT /data/k HTTP/1.1\r\ncontent-length: -1\r\n\r\n",
        b"GET /data/k HTTP/1.1\r\nhost : localhost\r\n\r\n",
        b"GET /data/k HTTP/1.1\r\nx: " + b"x" * MIB,
    ],
    ids=["binary", "spaces", "two-lengths", "negative-length", "bad-name", "endless"],
)
def test_a_malformed_head_ends_only_its_own_connection(directory_store, connect, head):
    directory_store.cache("k", b"data")
    wire = connect(directory_store)
    wire.send(wire.request("GET", "k"))
    assert wire.reply().body == b"data"
    with suppress(ConnectionError):
        wire.send(head)
    assert wire.rest()[:10] in (b"", b"HTTP/1.1 4")
    assert directory_store.get("k").body == b"data"


def test_a_request_with_many_or_long_headers_is_served(directory_store, connect):
    directory_store.cache("k", b"data")
    for headers in ({f"x-{number}": "x" for number in range(70)}, {"cookie": "x" * 30_000}):
        wire = connect(directory_store)
        wire.send(wire.request("GET", "k", headers=headers) + wire.request("GET", "k"))
        assert [wire.reply().body for _ in range(2)] == [b"data"] * 2


@pytest.mark.parametrize("query", ["", f"?{VIA_S3S}"])
def test_an_origin_that_gives_no_length_is_relayed(faulty_store, faulty, connect, query):
    store, data, end = faulty_store(), noise(100_000), [b"0\r\n\r\n"]

    def chunked(exchange):
        head = b'HTTP/1.1 200 OK\r\netag: "e"\r\ntransfer-encoding: chunked\r\n\r\n'
        exchange.wfile.write(b"%s%x\r\n%s\r\n%s" % (head, len(data), data, b"".join(end)))
        exchange.close_connection = not end

    faulty.inject(chunked, "GET", "k")
    wire = connect(store)
    wire.send(wire.request("GET", "k", query=query) * 2)
    assert [wire.reply().body == data for _ in range(2)] == [True, True]
    end.clear()
    assert store.body_or_failure("k", query=query[1:]) is None


@pytest.mark.parametrize("size", [60 * KIB, MIB, 3 * MIB + 17])
@pytest.mark.parametrize("churn", ["evict", "overwrite"])
def test_bytes_in_a_socket_stay_right_when_their_memory_is_reused(
    serve, root, connect, size, churn
):
    """A socket refers to lent pages until its client has read them, which may be long after."""
    store = Store.new(serve(root, memory="8MiB", policy="lru"), root)
    data = store.cache("k", noise(size))
    wires = [connect(store, window=window) for window in (None, 4 * KIB)]
    for wire in wires:
        wire.send(wire.request("GET", "k"))
        assert wire.file.peek(1)

    for number in range(24):
        key = "k" if churn == "overwrite" else f"other-{number}"
        other = bytes([number]) * (size if number % 2 else MIB)
        store.plant(key, other)
        store.proxy.invalidate(store.name, key)
        assert [store.get(key).body == other for _ in range(2)] == [True, True]

    for wire in wires:
        reply = wire.reply()
        # Only a block that was overwritten before its turn may be missing.
        complete = churn == "evict" or size <= MIB
        assert reply.source == "hit"
        assert reply.body == (data if complete else data[: len(reply.body)])


def test_readers_that_hang_up_leave_nothing_for_the_next(serve, root, connect):
    store = Store.new(serve(root), root)
    objects = {key: store.cache(key, noise(8 * MIB, key)) for key in "ab"}
    for _ in range(20):
        wire = connect(store, window=4 * KIB)
        wire.send(wire.request("GET", "a"))
        assert wire.file.peek(1)
        wire.close()
        assert store.get("b").body == objects["b"]


def test_a_unix_socket_serves_the_same_requests_and_rights(serve, root, connect):
    # A socket's path is limited to about a hundred bytes, which pytest's folders can exceed.
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/s3.sock"
        store = Store.new(serve(root, unix_socket=path, keys=Keys("access", "secret")), root)
        store.proxy.restart()
        wire = connect(store, path)
        for request, method, status, body in conversation(wire, random.Random(0), 40):
            wire.send(request)
            reply = wire.reply(method)
            assert (reply.status, body in (None, reply.body)) == (status, True), request[:80]
        wire.send(f"GET {store.path('k')} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
        assert wire.reply().error == (403, "AccessDenied")
