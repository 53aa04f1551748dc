"""`/locate` and `/release`: where samples lie, for how long, and who may ask."""

import stat
import time

import pytest
from samples import Job, body_of, lay_out, numbered, shard, unique, write
from xxhash import xxh3_64_hexdigest

from harness import KIB, MIB, Keys, wait_until
from harness.disk import (
    locate,
    places,
    read_extent,
    read_place,
    release,
    restart_cleanly,
    wait_for_disk,
    warm,
)
from harness.store import Store, noise

DENIED = (403, "AccessDenied")
CONFIG = """
[[keys]]
access_key = "whole"
secret_key = "whole-secret"

[[keys]]
access_key = "limited"
secret_key = "limited-secret"
buckets = ["data"]
"""


@pytest.fixture
def tier(tmp_path):
    return {"disk_dir": tmp_path / "disk", "disk": "16MiB", "direct_reads": True, "ttl": "forever"}


def churn(proxy, root):
    """Sends twice a tier of 1 MiB through it."""
    before = proxy.metric("awning_evictions_total", tier="disk")
    warm(proxy, lay_out(root, numbered(100), 20 * KIB))
    wait_until(lambda: proxy.metric("awning_evictions_total", tier="disk") >= before + 50)


def test_a_place_is_aligned_extents_with_checksums(serve, root, tier):
    store = Store.new(serve(root, **tier), root)
    sizes = [0, 1, 4097, MIB, 2 * MIB + 9]
    bodies = {str(size): store.cache(str(size), noise(size)) for size in sizes}
    store.plant("uncached", b"uncached")
    restart_cleanly(store.proxy)
    located = locate(store.proxy, store.name, ["uncached", *bodies, "absent"])
    uncached, *found, absent = located["samples"]
    assert (uncached, absent, located["seconds"]) == (None, None, 30)
    assert [place["length"] for place in found] == sizes
    assert list(map(read_place, found)) == list(bodies.values())
    assert [extent["length"] for extent in found[-1]["extents"]] == [MIB, MIB, 9]
    for extent in (extent for place in found for extent in place["extents"]):
        assert extent["offset"] % 4096 == 0
        assert extent["checksum"] == xxh3_64_hexdigest(read_extent(extent))
    assert (store.proxy.metric("awning_reads_total", source="disk"), store.proxy.fetches()) == (
        5,
        0,
    )
    assert (release(store.proxy, located), release(store.proxy, located)) == (True, False)


def test_a_tar_sample_is_located_by_id(serve, root, tier):
    members = {f"{number}.bin": noise(3000, number) for number in range(4)}
    proxy = serve(root, **tier)
    job = Job(proxy.s3, write(root, unique("data"), {"0.tar": shard(members)}), format="tar")
    # The scan cached the samples as one group. A job that locates gets each as an entry of its own.
    wait_until(lambda: proxy.metric("awning_cache_objects", tier="memory"), "the group")
    assert job.post("/locate", ids=[0]).ok().json()["samples"] == [None]
    bodies = job.read([3, 1])
    wait_for_disk(proxy, 4)
    assert list(map(read_place, job.post("/locate", ids=[3, 1]).ok().json()["samples"])) == bodies
    assert job.post("/locate", ids=[4]).error == (400, "InvalidRequest")
    assert job.post("/locate", ids=[1], fingerprint="0").error == (409, "FingerprintMismatch")


def test_a_lease_holds_the_space_through_a_write_and_evictions(serve, root, tier):
    store = Store.new(serve(root, **tier | {"disk": "1MiB", "policy": "lru"}), root)
    bodies = [store.cache(key, noise(20 * KIB, key)) for key in ("written", "evicted")]
    wait_for_disk(store.proxy, 2)
    located = locate(store.proxy, store.name, ["written", "evicted"])
    store.put("written", b"new").ok()
    assert places(store.proxy, store.name, ["written"]) == [None]
    churn(store.proxy, root)
    assert list(map(read_place, located["samples"])) == bodies
    assert release(store.proxy, located)
    churn(store.proxy, root)
    assert read_place(located["samples"][0]) != bodies[0]


def test_a_lease_that_lapsed_frees_the_space_and_says_so(serve, root, tier):
    flags = tier | {"disk": "1MiB", "policy": "lru", "lease_time": "1s"}
    store = Store.new(serve(root, **flags), root)
    body = store.cache("key", noise(20 * KIB))
    wait_for_disk(store.proxy, 1)
    located = locate(store.proxy, store.name, ["key"])
    time.sleep(1.1)
    wait_until(lambda: churn(store.proxy, root) or read_place(located["samples"][0]) != body)
    assert (located["seconds"], release(store.proxy, located)) == (1, False)


def test_no_lease_outlives_a_restart(serve, root, tier):
    store = Store.new(serve(root, **tier), root)
    store.cache("key", b"body")
    restart_cleanly(store.proxy)
    old = locate(store.proxy, store.name, ["key"])
    store.proxy.restart()
    new = locate(store.proxy, store.name, ["key"])
    assert (release(store.proxy, old), release(store.proxy, new)) == (False, True)


def test_a_stale_sample_is_not_located(serve, root, tier):
    store = Store.new(serve(root, **tier | {"ttl": "0"}), root)
    store.cache("key", b"old")
    wait_for_disk(store.proxy, 1)
    store.plant("key", b"new")
    (place,) = places(store.proxy, store.name, ["key"])
    assert place is None or read_place(place) == b"new"


def test_leases_are_bounded(serve, root, tier):
    proxy = serve(root, lease_time="1h", **tier)
    bucket = write(root, "data", {"key": body_of("key")})
    warm(proxy, bucket)
    wait_for_disk(proxy, 1)
    leases = [locate(proxy, bucket, ["key"]) for _ in range(1024)]
    assert proxy.post("/locate", {"bucket": bucket, "keys": ["key"]}).error == (503, "SlowDown")
    assert release(proxy, leases[0])
    assert places(proxy, bucket, ["key"]) == leases[0]["samples"]


def test_direct_reads_are_off_unless_asked_for_and_so_is_the_groups_access(serve, root, tier):
    store = Store.new(serve(root, **tier | {"direct_reads": False}), root)
    store.cache("key", b"body")
    wait_for_disk(store.proxy, 1)
    refused = store.proxy.post("/locate", {"bucket": store.name, "keys": ["key"]})
    assert (refused.error, b"--direct-reads" in refused.body) == (DENIED, True)
    modes = [stat.S_IMODE((tier["disk_dir"] / "segment-0").stat().st_mode)]
    for is_on in (True, False):
        restart_cleanly(store.proxy, direct_reads=is_on)
        modes.append(stat.S_IMODE((tier["disk_dir"] / "segment-0").stat().st_mode))
    assert modes == [0o600, 0o640, 0o600]


def test_only_a_key_for_every_bucket_may_locate(serve, root, tmp_path, tier):
    (config := tmp_path / "awning.toml").write_text(CONFIG)
    request = {"bucket": write(root, "data", {"key": b"body"}), "keys": ["key"]}
    s3 = serve(root, config=config, **tier).s3
    lease = s3.using(Keys("whole", "whole-secret")).post("/locate", request).ok().json()["lease"]
    assert s3.using(Keys("limited", "limited-secret")).post("/locate", request).error == DENIED
    assert s3.post("/locate", request).error == DENIED
    assert s3.post("/release", {"lease": lease}).error == DENIED


@pytest.mark.parametrize("body", [{}, {"lease": 7}, {"lease": "0", "extra": 1}], ids=str)
def test_a_malformed_release_is_400(serve, root, tier, body):
    assert serve(root, **tier).post("/release", body).error == (400, "InvalidRequest")
