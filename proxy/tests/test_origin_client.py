"""How the proxy treats an S3 origin: regions, retries, timeouts, pooling and read-ahead."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, Cut, Delay, Drop, Hold, Redirect, Refuse, Stall, free_port, wait_until
from harness.faults import SHORT_TIMEOUT
from harness.store import VIA_S3S, Bucket, noise

# For tests in which no request has to succeed.
IMPATIENT = {"origin_timeout": "1s"}


def test_the_signed_host_names_the_port_of_the_origin(faulty_store, faulty):
    store = faulty_store()
    store.put("k", b"data").ok()
    assert store.get("k").body == b"data"
    assert {request.headers["host"] for request in faulty.seen()} == {faulty.url[len("http://") :]}


@pytest.mark.parametrize("status", [301, 400])
@pytest.mark.parametrize("first", ["GET", "HEAD", "PUT", "LIST"])
def test_a_region_redirect_is_followed_and_remembered(faulty_store, faulty, status, first):
    store = faulty_store()
    data = store.plant("k", noise(3 * MIB))
    faulty.inject(Redirect("eu-west-3", status))
    requests = {
        "GET": lambda: store.get("k"),
        "HEAD": lambda: store.head("k"),
        "PUT": lambda: store.put("new", data),
        "LIST": store.page,
    }
    requests.pop(first)().ok()
    before = len(faulty.seen())
    for request in requests.values():
        request().ok()
    assert store.held("new") == store.get("k").body == data
    assert {request.credential[2] for request in faulty.seen()[before:]} == {"eu-west-3"}


@pytest.mark.parametrize("status", [301, 302, 307])
def test_a_client_is_never_redirected_past_the_cache(faulty_store, faulty, minio, status):
    store = faulty_store(**IMPATIENT)
    store.plant("k", b"data")
    faulty.inject(Refuse(status, "Redirect", {"location": minio.url + store.path("k")}))
    for response in (store.get("k"), store.get("k", query="tagging"), store.put("k", b"new")):
        assert response.status >= 400
        assert response.headers["location"] is None


def test_slow_down_is_ridden_out_with_backoff_and_jitter(faulty_store, faulty):
    store = faulty_store(origin_timeout="60s")
    keys = [f"k{number}" for number in range(8)]
    for key in keys:
        store.plant(key, key.encode())
    arrivals = {key: [] for key in keys}
    recovers = time.monotonic() + 1.5

    def overloaded(exchange):
        arrivals[exchange.seen.key].append(time.monotonic())
        (Refuse() if time.monotonic() < recovers else Delay(0))(exchange)

    faulty.inject(overloaded, "GET")
    with ThreadPoolExecutor(len(keys)) as pool:
        assert [r.body.decode() for r in pool.map(store.get, keys)] == keys
    # A slow machine only makes for fewer attempts. Without backoff there would be hundreds.
    assert max(map(len, arrivals.values())) <= 15


@pytest.mark.parametrize("fault", [Refuse(500, "InternalError"), Refuse(), Drop()], ids=str)
def test_a_read_that_fails_once_is_retried(faulty_store, faulty, fault):
    store = faulty_store()
    store.plant("k", b"data")
    for read in (store.head, store.get, lambda _: store.page()):
        faulty.inject(fault, times=1)
        assert read("k").status == 200


def test_a_refusal_is_passed_on_and_neither_retried_nor_cached(faulty_store, faulty):
    store = faulty_store()
    store.plant("k", b"data")
    faulty.inject(Refuse(403, "AccessDenied"), "GET", "k", times=1)
    assert store.get("k").error == (403, "AccessDenied")
    assert store.get("k").body == b"data"


def test_a_write_whose_reply_is_lost_is_not_sent_twice(faulty_store, faulty):
    store = faulty_store()
    faulty.inject(Drop(commit=True), "PUT", times=1)
    assert store.put("k", b"data", {"if-none-match": "*"}).status >= 500
    assert len(faulty.seen("PUT")) == 1


@pytest.mark.parametrize("fault", [Refuse(), Drop(), Stall()], ids=str)
def test_an_origin_that_keeps_failing_gives_an_s3_error(faulty_store, faulty, fault):
    store = faulty_store(**IMPATIENT)
    faulty.inject(fault)
    requests = [
        lambda: store.get("k"),
        lambda: store.get("other", query=VIA_S3S),
        lambda: store.put("k", b"data"),
        lambda: store.delete("k"),
        store.page,
    ]
    with ThreadPoolExecutor(len(requests)) as pool:
        for response in pool.map(lambda request: request(), requests):
            assert response.error in {(503, "SlowDown"), (503, "ServiceUnavailable")}


def test_an_unreachable_origin_gives_an_s3_error(serve):
    proxy = serve(f"http://127.0.0.1:{free_port()}", **IMPATIENT)
    bucket = Bucket(proxy.s3, "data")
    for response in (bucket.get("k"), bucket.put("k", noise(3 * MIB)), bucket.page()):
        assert response.error == (503, "ServiceUnavailable")
    assert bucket.head("k").status == 503
    assert proxy.admin("GET", "/healthz").status == 200


@pytest.mark.parametrize("fault", [Cut(400), Stall(after=400)], ids=str)
@pytest.mark.parametrize("size", [1000, 3 * MIB])
def test_part_of_a_body_is_never_cached_or_served_as_the_whole(faulty_store, faulty, fault, size):
    store = faulty_store(origin_timeout=SHORT_TIMEOUT)
    data = store.plant("k", noise(size))
    faulty.inject(fault, "GET", "k")
    queries = ["", VIA_S3S, "versionId=null"]
    with ThreadPoolExecutor(len(queries)) as pool:
        bodies = list(pool.map(lambda query: store.body_or_failure("k", query=query), queries))
    assert [body in (None, data) for body in bodies] == [True] * len(queries)
    faulty.heal()
    assert [store.get("k").body == data for _ in range(2)] == [True, True]


@pytest.mark.parametrize("size", [1000, 3 * MIB])
def test_a_body_that_is_cut_once_is_fetched_again(faulty_store, faulty, size):
    store = faulty_store()
    data = store.plant("k", noise(size))
    faulty.inject(Cut(400), "GET", "k", times=1)
    assert store.get("k").body == data


def test_a_failure_in_mid_body_breaks_the_connection(faulty_store, faulty):
    store = faulty_store(origin_timeout=SHORT_TIMEOUT)
    data = store.plant("k", noise(8 * MIB))
    assert store.get("k", {"range": f"bytes=0-{MIB - 1}"}).body == data[:MIB]
    faulty.inject(Refuse(), "GET", "k")
    for query in ("", VIA_S3S):
        assert store.body_or_failure("k", query=query) is None


def test_an_origin_that_ignores_ranges_causes_no_wrong_byte(faulty_store, faulty):
    store = faulty_store(**IMPATIENT)
    data = store.plant("k", noise(3 * MIB))
    whole = store.direct.get("k")
    faulty.inject(lambda exchange: exchange.send(whole), "GET", "k")
    for _ in range(2):
        part = store.body_or_failure("k", {"range": f"bytes={2 * MIB}-{2 * MIB + 9}"})
        assert part in (None, data[2 * MIB : 2 * MIB + 10])
        assert store.body_or_failure("k") in (None, data)


def test_a_connection_on_which_a_body_was_refused_is_not_used_again(faulty_store, faulty):
    store = faulty_store()
    faulty.inject(Refuse(412, "PreconditionFailed"), "PUT")
    assert {store.put("k", b"data").status for _ in range(20)} == {412}
    # The pool may take one back before the refusal has been read, but only by a rare race.
    assert len({request.port for request in faulty.seen("PUT")}) > 10


def test_connections_to_the_origin_are_reused(faulty_store, faulty, minio):
    store = faulty_store()
    minio.fill(store.name, {f"k{number}": b"data" for number in range(100)})
    for number in range(100):
        store.get(f"k{number}").ok()
    assert len({request.port for request in faulty.seen()}) <= 20


def test_a_read_that_hangs_is_hedged(faulty_store, faulty, minio):
    store = faulty_store(origin_timeout="10m")
    minio.fill(store.name, {f"k{number}": b"data" for number in range(50)})
    for number in range(1, 50):
        store.get(f"k{number}").ok()
    faulty.inject(Stall(), "GET", "k0", times=1)
    assert store.get("k0").body == b"data"
    assert len(faulty.seen("GET", "k0")) == 2


def test_hedging_adds_little_to_the_load_of_a_slow_origin(faulty_store, faulty, minio):
    store = faulty_store(origin_timeout="10m")
    keys = [f"k{number}" for number in range(80)]
    minio.fill(store.name, dict.fromkeys(keys, b"data"))
    for key in keys[:40]:
        store.get(key).ok()
    faulty.inject(Delay(2), "GET")
    with ThreadPoolExecutor(40) as pool:
        assert {response.body for response in pool.map(store.get, keys[40:])} == {b"data"}
    assert len(faulty.seen("GET")) <= len(keys) * 1.05


def test_later_blocks_are_fetched_in_parallel_and_pinned_to_the_etag(faulty_store, faulty):
    store = faulty_store(origin_timeout="10m")
    data = store.plant("k", noise(32 * MIB))
    release = threading.Event()
    faulty.inject(Hold(release=release), "GET", "k", when=lambda r: "if-match" in r.headers)
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(store.get, "k")
        try:
            wait_until(lambda: len(faulty.seen("GET", "k")) >= 3, "two blocks in flight at once")
        finally:
            release.set()
        assert read.result().body == data
    etags = [request.headers["if-match"] for request in faulty.seen("GET", "k")]
    assert set(etags[1:]) == {store.head("k").etag}
    assert store.proxy.fetched_bytes() <= len(data) + 2 * MIB
