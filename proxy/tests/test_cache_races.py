"""Reads that overlap writes, other reads and changes at the origin get whole, current objects."""

import http.client
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from harness import MIB, Drop, Hold, Response, wait_until
from harness.store import VIA_S3S, noise

PATIENT = {"origin_timeout": "10m", "ttl": "forever"}
WRITES = {
    "put": lambda store, new: store.put("k", new),
    "copy": lambda store, _: store.copy("source", "k"),
    "multipart": lambda store, new: store.put_in_parts("k", [new]),
    "delete": lambda store, _: store.delete("k"),
    "multi-delete": lambda store, _: store.delete_many(["k"]),
}


def current(store):
    response = store.get("k")
    return None if response.status == 404 else response.ok().body


def send_get(store, key):
    """Sends a GET and leaves the reply unread."""
    connection = store.s3.connect()
    connection.request("GET", store.path(key))
    return connection


@pytest.mark.parametrize("size", [1000, 3 * MIB])
@pytest.mark.parametrize("write", [*WRITES, "invalidate"])
def test_a_miss_in_flight_does_not_outlive_a_write(faulty_store, faulty, size, write):
    store = faulty_store(**PATIENT)
    old, new = store.plant("k", noise(size, "old")), store.plant("source", noise(size, "new"))
    hold = Hold()
    faulty.inject(hold, "GET", "k", times=1)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(store.get, "k", {"range": "bytes=0-999"})
        try:
            assert hold.reached.wait(60)
            if write == "invalidate":
                store.plant("k", new)
                store.proxy.invalidate(store.name)
            else:
                WRITES[write](store, new).ok()
            expected = None if "delete" in write else new
            assert current(store) == expected
        finally:
            hold.release.set()
        # It overlapped the write, so it may see either side of it.
        response = slow.result()
        either_side = [(206, old[:1000]), (404, None) if expected is None else (206, new[:1000])]
        assert (response.status, response.body if response.status < 300 else None) in either_side
    assert current(store) == current(store) == expected


@pytest.mark.parametrize("read", ["GET", "HEAD", "LIST"])
def test_a_late_answer_from_before_a_write_is_not_cached(faulty_store, faulty, read):
    store = faulty_store(**PATIENT)
    store.plant("k", b"old")
    hold = Hold()
    faulty.inject(hold, times=1)
    reads = {"GET": lambda: store.get("k"), "HEAD": lambda: store.head("k"), "LIST": store.page}
    with ThreadPoolExecutor(1) as pool:
        late = pool.submit(reads[read])
        assert hold.reached.wait(60)
        written = store.put("k", b"newer")
        hold.release.set()
    late.result().ok()
    assert store.head("k").etag == store.page().xml().findtext("Contents/ETag") == written.etag
    assert store.get("k").body == b"newer"


@pytest.mark.parametrize("write", WRITES)
def test_a_write_whose_reply_is_lost_still_shows(faulty_store, faulty, write):
    store = faulty_store(**PATIENT)
    store.cache("k", b"old")
    store.plant("source", b"new")
    assert store.listing() == ["k", "source"]

    def commits(request):
        return request.method != "GET" and not {"uploads", "partNumber"} & set(request.query)

    faulty.inject(Drop(commit=True), when=lambda r: r.method != "HEAD" and commits(r))
    assert WRITES[write](store, b"new").status >= 500
    assert current(store) == store.held("k") != b"old"
    assert ("k" in store.listing()) == ("delete" not in write)


@pytest.mark.parametrize("write", ["put", "copy", "multipart"])
@pytest.mark.parametrize("early_head", [False, True], ids=["silent", "status-first"])
def test_a_read_during_a_write_is_not_kept(faulty_store, faulty, write, early_head):
    """S3 sends the 200 of a copy or a completion at once, and does the work before the body."""
    store = faulty_store(**PATIENT)
    store.cache("k", b"old")
    store.plant("source", b"new")
    reached, release = threading.Event(), threading.Event()

    def commit_late(exchange):
        chunked = early_head and write != "put"
        if chunked:
            exchange.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        reached.set()
        release.wait(60)
        response = exchange.fetch()
        if chunked:
            exchange.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(response.body), response.body))
        else:
            exchange.send(response)

    method = "POST" if write == "multipart" else "PUT"
    faulty.inject(commit_late, method, "k", when=lambda request: "uploads" not in request.query)
    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(WRITES[write], store, b"new")
        assert reached.wait(60)
        during = [store.get("k").body for _ in range(20)]
        release.set()
        written.result().ok()
    assert (set(during), store.get("k").body) == ({b"old"}, b"new")


def test_a_write_whose_sender_hangs_up_still_shows(faulty_store, faulty):
    store = faulty_store(**PATIENT)
    store.cache("k", b"old")
    reached, release = threading.Event(), threading.Event()

    def commit_late(exchange):
        reached.set()
        release.wait(60)
        exchange.send(exchange.fetch())

    faulty.inject(commit_late, "PUT", "k")
    with closing(store.s3.connect()) as connection:
        connection.request("PUT", store.path("k"), b"new")
        assert reached.wait(60)
    assert {store.get("k").body for _ in range(20)} == {b"old"}
    release.set()
    assert wait_until(lambda: store.get("k").body == b"new", "the write to show", 20)


@pytest.mark.parametrize("query", ["", VIA_S3S])
@pytest.mark.parametrize("cached", ["bytes=0-9", "bytes=-10", f"bytes={9 * MIB}-{11 * MIB}"])
def test_cached_blocks_are_never_joined_to_those_of_a_newer_object(new_store, query, cached):
    store = new_store(**PATIENT)
    old = store.plant("k", noise(20 * MIB, "old"))
    store.get("k", {"range": cached}).ok()
    new = store.plant("k", noise(20 * MIB, "new"))
    assert store.body_or_failure("k", query=query) in (old, new, None)
    assert store.get("k", query=query).body == new


def test_an_object_that_changes_between_two_blocks_is_never_mixed(faulty_store, faulty):
    store = faulty_store(**PATIENT)
    old, new = store.plant("k", noise(20 * MIB, "old")), noise(20 * MIB, "new")

    def change_after_answering(exchange):
        response = exchange.fetch()
        store.plant("k", new)
        exchange.send(response)

    faulty.inject(change_after_answering, "GET", "k", times=1)
    assert store.body_or_failure("k") in (old, new, None)
    assert store.get("k").body == new


@pytest.mark.parametrize("size", [1000, 3 * MIB])
def test_concurrent_misses_share_a_fetch_that_outlives_its_first_reader(faulty_store, faulty, size):
    store = faulty_store(**PATIENT)
    data = store.plant("k", noise(size))
    hold = Hold()
    faulty.inject(hold, "GET", "k", times=1)
    with ExitStack() as stack:
        stack.callback(hold.release.set)
        with closing(send_get(store, "k")):
            assert hold.reached.wait(60)
            others = [stack.enter_context(closing(send_get(store, "k"))) for _ in range(32)]
        # A round trip gives the proxy time to see the first reader go.
        store.proxy.metrics()
        hold.release.set()
        bodies = [Response.read(connection.getresponse()).body for connection in others]
    assert [body == data for body in bodies] == [True] * 32
    ranges = [request.headers["range"] for request in faulty.seen("GET", "k")]
    assert len(ranges) == len(set(ranges)) <= -(-size // MIB)


def test_readers_racing_a_writer_never_go_back_in_time(store):
    sizes = [100, 2 * MIB + 100]
    versions = [b"%08d" % number * (sizes[number % 2] // 8) for number in range(40)]
    store.put("k", versions[0]).ok()
    written, done = [0], threading.Event()

    def read(query):
        reads = 0
        while not done.is_set() or not reads:
            at_least = written[-1]
            if (body := store.body_or_failure("k", query=query)) is not None:
                assert int(body[:8]) >= at_least
                assert body == versions[int(body[:8])]
                reads += 1

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read, query) for query in ("", "", "", VIA_S3S)]
        try:
            for number in range(1, len(versions)):
                store.put("k", versions[number]).ok()
                written.append(number)
        finally:
            done.set()
        for reader in readers:
            reader.result()


def test_slow_readers_hold_bounded_memory_and_starve_nobody(serve, root):
    readers, size, budget = 200, 6 * MIB, 32 * MIB
    (root / "data").mkdir()

    def mark(number, offset):
        return b"%08d%08d" % (number, offset)

    # Sparse files with a mark every 256 KiB, so that 1.2 GiB of objects cost little to make.
    offsets = range(0, size, MIB // 4)
    for number in range(readers):
        with (root / "data" / str(number)).open("wb") as file:
            for offset in offsets:
                file.seek(offset)
                file.write(mark(number, offset))
            file.truncate(size)
    for number in range(50):
        (root / "data" / f"small-{number}").write_bytes(noise(50_000, number))
    proxy = serve(root, memory=budget, policy="lru")
    idle = proxy.resident_peak()

    with ExitStack() as stack:
        replies = []
        for number in range(readers):
            wire = stack.enter_context(socket.socket())
            wire.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
            wire.settimeout(60)
            wire.connect(("127.0.0.1", int(proxy.url.rpartition(":")[2])))
            wire.sendall(b"GET /data/%d HTTP/1.1\r\nhost: localhost\r\n\r\n" % number)
            replies.append(stack.enter_context(http.client.HTTPResponse(wire)))
        for number, reply in enumerate(replies):
            reply.begin()
            assert (reply.status, reply.read(16)) == (200, mark(number, 0))

        for number in range(50):
            assert proxy.s3.get("data", f"small-{number}").body == noise(50_000, number)
        assert proxy.metric("awning_cache_bytes") <= budget

        for number, reply in enumerate(replies):
            body = mark(number, 0) + reply.read()
            assert len(body) == size
            assert [body[at : at + 16] for at in offsets] == [mark(number, at) for at in offsets]
    # Beyond the budget, a connection has its buffers and one piece of an uncached stream.
    assert proxy.resident_peak() - idle < budget + readers * MIB * 3 // 4
