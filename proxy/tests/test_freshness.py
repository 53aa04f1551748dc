"""What the TTL promises about changes made behind the proxy, and what checking for them costs.

The proxy is another process with a clock of its own, so a test that needs expiry sleeps past a
short TTL. Sleeping longer never fails one.
"""

import json
import os
import pty
import random
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness import BINARY, MIB, Delay, FaultyOrigin, Refuse, clean_env
from harness.faults import SHORT_TIMEOUT
from harness.store import VIA_S3S, Store, noise

SIZES = [1000, 3 * MIB]


def test_within_the_ttl_the_origin_is_not_asked(new_store):
    store = new_store(ttl="2h")
    store.cache("k", b"old")
    assert store.listing() == ["k"]
    store.plant("k", b"new")
    store.plant("other", b"")
    asked = store.proxy.metric("awning_origin_requests_total")
    assert (store.get("k").body, store.head("k").status, store.listing()) == (b"old", 200, ["k"])
    assert store.proxy.metric("awning_origin_requests_total") == asked


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("ttl", "pause"), [("0", 0), ("200ms", 0.3)])
def test_past_the_ttl_every_outside_change_shows(new_store, size, ttl, pause):
    store = new_store(ttl=ttl)
    store.cache("k", noise(size))
    changes = [(size, ""), (size, VIA_S3S), (SIZES[0], ""), (SIZES[1], ""), (SIZES[0], "")]
    for number, (new_size, query) in enumerate(changes, 1):
        data = store.plant("k", noise(new_size, number))
        time.sleep(pause)
        assert store.get("k", query=query).body == data

    store.plant("k", b"short")
    time.sleep(pause)
    assert (store.head("k").headers["content-length"], store.listing()) == ("5", ["k"])
    store.get("k").ok()
    store.erase("k")
    time.sleep(pause)
    assert (store.get("k").status, store.listing()) == (404, [])


@pytest.mark.parametrize("size", SIZES)
def test_an_unchanged_object_is_revalidated_and_not_refetched(new_store, size):
    store = new_store(ttl="0")
    data = store.cache("k", noise(size))
    fetched, asked = store.proxy.fetched_bytes(), store.proxy.metric("awning_origin_requests_total")
    for _ in range(3):
        response = store.get("k")
        assert (response.body, response.source) == (data, "hit")
    assert store.proxy.fetched_bytes() == fetched
    assert store.proxy.metric("awning_origin_requests_total") >= asked + 3


def test_a_change_of_metadata_alone_shows_past_the_ttl(faulty_store):
    store = faulty_store(ttl="200ms")
    store.direct.put("k", b"data", {"x-amz-meta-label": "cat"}).ok()
    store.get("k").ok()
    # The ETag stays, so only the date, which counts seconds, tells the two apart.
    time.sleep(1.1)
    store.direct.put("k", b"data", {"x-amz-meta-label": "dog"}).ok()
    assert store.get("k").headers["x-amz-meta-label"] == "dog"


def read_all(store, keys):
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(keys, pool.map(store.get, keys), strict=True))


@pytest.mark.parametrize("order", ["shuffled", "ascending", "descending"])
def test_one_listing_page_revalidates_a_thousand_objects(serve, root, order):
    ttl, keys = 3, [f"{number:04}.bin" for number in range(4000)]
    store = Store.new(serve(root, ttl=f"{ttl}s"), root)
    for key in keys:
        (root / store.name / key).write_text(key)
    store.proxy.admin("POST", "/warm", {"bucket": store.name, "prefix": ""}).ok()
    keys.sort(reverse=order == "descending")
    if order == "shuffled":
        random.Random(0).shuffle(keys)
    time.sleep(ttl)

    asked, began = store.proxy.metric("awning_origin_requests_total"), time.monotonic()
    frames = store.proxy.post("/batch", {"bucket": store.name, "keys": keys}).ok().body
    # On a machine so slow that they expire again meanwhile, they must be revalidated again.
    rounds = 1 + (time.monotonic() - began) // ttl
    assert re.findall(r"\d{4}\.bin", frames.decode("latin-1")) == keys
    asked = store.proxy.metric("awning_origin_requests_total") - asked
    assert 0 < asked <= rounds * len(keys) / 100


@pytest.mark.parametrize("may_list", [True, False])
def test_revalidation_at_an_s3_origin_fetches_only_what_changed(
    faulty_store, faulty, minio, may_list
):
    store = faulty_store(ttl="1s")
    objects = {f"x+y z/{number}": noise(100, number) for number in range(200)}
    minio.fill(store.name, objects)
    if not may_list:
        faulty.inject(Refuse(403, "AccessDenied"), "GET", "")
    read_all(store, objects)
    objects["x+y z/150"] = store.plant("x+y z/150", noise(100, "changed"))
    store.erase("x+y z/160")
    time.sleep(1.1)

    fetched, began = store.proxy.fetched_bytes(), time.monotonic()
    responses = read_all(store, objects)
    assert responses.pop("x+y z/160").status == 404
    assert [key for key, response in responses.items() if response.body != objects[key]] == []
    assert store.proxy.fetched_bytes() - fetched == 100
    assert faulty.seen("GET", "")
    # A refused listing is tried three times in 200 reads, and that count restarts every half TTL.
    assert may_list or len(faulty.seen("GET", "")) <= 3 * (1 + 2 * (time.monotonic() - began))


def test_entries_within_their_ttl_are_served_while_the_origin_is_down(faulty_store, faulty):
    store = faulty_store(ttl="2h", origin_timeout=SHORT_TIMEOUT)
    objects = {str(size): store.cache(str(size), noise(size)) for size in SIZES}
    listing = store.listing()
    faulty.stop()
    for key, data in objects.items():
        assert store.get(key).body == store.get(key, query=VIA_S3S).body == data
    assert store.listing() == listing
    assert store.get("uncached").status == 503


@pytest.mark.parametrize(("serve_stale", "status"), [(None, 503), ("100ms", 503), ("1h", 200)])
@pytest.mark.parametrize("outage", [FaultyOrigin.stop, lambda origin: origin.inject(Refuse())])
def test_older_entries_are_served_only_by_choice(faulty_store, faulty, serve_stale, status, outage):
    store = faulty_store(ttl="100ms", origin_timeout=SHORT_TIMEOUT, serve_stale=serve_stale)
    store.cache("k", b"data")
    outage(faulty)
    time.sleep(0.3)
    response = store.get("k")
    assert (response.status, response.body == b"data") == (status, status == 200)


@pytest.mark.parametrize(("status", "code"), [(404, "NoSuchKey"), (403, "AccessDenied")])
def test_a_stale_entry_does_not_overrule_an_origin_that_answers(faulty_store, faulty, status, code):
    store = faulty_store(ttl="0", serve_stale="1h")
    store.cache("k", b"data")
    faulty.inject(Refuse(status, code))
    assert store.get("k").error == (status, code)


def test_invalidate_forgets_one_prefix_of_one_bucket(store):
    other = Store.new(store.proxy, store.origin)
    sizes = {"a/small": 1000, "a/large": 3 * MIB, "ab": 1000}
    for bucket in (store, other):
        for key, size in sizes.items():
            bucket.cache(key, noise(size, "old"))
            bucket.plant(key, noise(size, "new"))
    store.listing()
    store.plant("a/added", b"")

    done = store.proxy.cli("invalidate", f"s3://{store.name}/a/", "--json")
    assert json.loads(done.stdout)["invalidated"] >= 2
    for key, size in sizes.items():
        assert store.get(key).body == noise(size, "new" if key.startswith("a/") else "old")
        assert other.get(key).body == noise(size, "old")
    assert "a/added" in store.listing()


def test_warm_loads_a_prefix(store):
    objects = {f"a/{size}": store.plant(f"a/{size}", noise(size)) for size in [0, *SIZES]}
    store.plant("b", b"data")
    report = json.loads(store.proxy.cli("warm", f"s3://{store.name}/a/", "--json").stdout)
    assert (report["objects"], report["bytes"], report["failed"]) == (3, sum(SIZES), 0)

    fetches = store.proxy.fetches()
    assert {key: store.get(key).body for key in objects} == objects
    assert store.proxy.fetches() == fetches
    assert store.get("b").source == "miss"


def test_warm_shows_its_progress_on_a_terminal(faulty_store, faulty, minio):
    store = faulty_store()
    minio.fill(store.name, {str(number): b"data" for number in range(37)})
    faulty.inject(Delay(1), "GET", "36")
    screen, terminal = pty.openpty()
    command = [BINARY, "warm", f"s3://{store.name}", "--admin", store.proxy.admin_url]
    with subprocess.Popen(command, env=clean_env({"TERM": "xterm"}), stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert (process.returncode, b"\r" in shown, b"37" in shown) == (0, True, True)


def test_warm_reports_what_it_could_not_load(faulty_store, faulty, minio):
    store = faulty_store()
    minio.fill(store.name, {"good": b"data", "bad": b"data"})
    faulty.inject(Refuse(403, "AccessDenied"), "GET", "bad")
    done = store.proxy.cli("warm", f"s3://{store.name}", "--json")
    assert (done.returncode, json.loads(done.stdout)["failed"]) == (1, 1)

    done = store.proxy.cli("warm", "s3://no-such-bucket")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)


@pytest.mark.parametrize("route", ["/invalidate", "/warm"])
@pytest.mark.parametrize(
    "body", [{}, [], {"bucket": 7}, {"bucket": "data", "prefx": "a/"}], ids=str
)
def test_a_malformed_request_to_the_admin_port_is_400(directory_proxy, route, body):
    assert directory_proxy.admin("POST", route, body).error == (400, "InvalidRequest")
