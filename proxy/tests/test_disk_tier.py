"""The disk tier in good health: what it serves, what it keeps over a restart, and what it drops."""

import threading
import time
from contextlib import closing

import pytest
from samples import Job, body_of, frames, lay_out, numbered, shard, unique, write

from harness import KIB, MIB, Hold, Stall, wait_until
from harness.disk import (
    disk_errors,
    on_disk,
    places,
    read_place,
    restart_cleanly,
    wait_for_disk,
    warm,
)
from harness.store import VIA_S3S, Store, noise

SIZE = 20 * KIB
# Four times what 1 MiB of memory holds.
KEYS = numbered(200)


@pytest.fixture
def tier(tmp_path):
    return {"disk_dir": tmp_path / "disk", "disk": "64MiB", "ttl": "forever"}


def sources(proxy, bucket, keys, size=SIZE):
    """Reads and checks each key, and says where each came from."""
    responses = [proxy.s3.get(bucket, key).ok() for key in keys]
    assert [
        key for key, r in zip(keys, responses, strict=True) if r.body != body_of(key, size)
    ] == []
    return [response.source for response in responses]


def test_what_memory_cannot_hold_is_fetched_only_once(serve, root, tier):
    bucket, proxy = lay_out(root, KEYS, SIZE), serve(root, memory="1MiB", policy="lru", **tier)
    warm(proxy, bucket)
    wait_for_disk(proxy, len(KEYS))
    found = sources(proxy, bucket, KEYS)
    assert (proxy.fetches(), disk_errors(proxy)) == (len(KEYS), 0)
    assert found.count("disk") >= 150
    assert proxy.metric("awning_reads_total", source="disk") == found.count("disk")
    assert proxy.metric("awning_read_bytes_total", source="disk") == found.count("disk") * SIZE
    assert sources(proxy, bucket, KEYS[-1:]) == ["hit"]

    (disk,) = (each for each in proxy.status()["tiers"] if each["tier"] == "disk")
    assert (disk["objects"], disk["capacity"]) == (len(KEYS), 64 * MIB)
    assert disk["bytes"] == proxy.metric("awning_cache_bytes", tier="disk") >= len(KEYS) * SIZE
    assert len(list(tier["disk_dir"].iterdir())) < 10


def test_objects_of_every_size_come_back_with_their_headers(new_store, tier):
    store = new_store(**tier)
    headers = {"content-type": "image/x-test", "x-amz-meta-label": "cat"}
    sizes = (0, 1, 4095, 4096, 4097, MIB, MIB + 1, 3 * MIB + 5)
    for size in sizes:
        store.put(f"é {size}", noise(size), headers).ok()
    before = {size: store.get(f"é {size}").ok() for size in sizes}
    for query in ("", VIA_S3S):
        restart_cleanly(store.proxy)
        for size, first in before.items():
            again = store.get(f"é {size}", query=query).ok()
            # The index alone answers for an empty object.
            assert again.source == ("disk" if size else "hit"), size
            assert again.body == noise(size)
            for name in (*headers, "etag", "last-modified", "content-length"):
                assert again.headers[name] == first.headers[name]
        assert store.proxy.metric("awning_origin_requests_total") == 0


def test_ranges_heads_and_conditions_are_answered_from_disk(serve, root, tier):
    store = Store.new(serve(root, **tier), root)
    names = ("range", "head", "unchanged")
    bodies = {name: store.cache(name, noise(9000, name)) for name in names}
    large, etag = store.cache("large", noise(3 * MIB)), store.head("unchanged").etag
    restart_cleanly(store.proxy)
    assert store.get("range", {"range": "bytes=4000-4999"}).body == bodies["range"][4000:5000]
    assert store.head("head").headers["content-length"] == "9000"
    assert store.get("unchanged", {"if-none-match": etag}).status == 304
    across = store.get("large", {"range": f"bytes={2 * MIB - 5}-{2 * MIB + 4}"})
    assert (across.source, across.body) == ("disk", large[2 * MIB - 5 : 2 * MIB + 5])
    assert store.proxy.metric("awning_origin_requests_total") == 0


def test_batches_and_tar_samples_are_served_from_disk(serve, root, tmp_path, tier):
    members = {f"{number:03}.bin": noise(3000, number) for number in range(20)}
    shards = write(root, unique("data"), {"0.tar": shard(members)})
    bucket, proxy = lay_out(root, KEYS[:20]), serve(root, state_dir=tmp_path / "state", **tier)
    job, batch = Job(proxy.s3, shards, format="tar"), {"bucket": bucket, "keys": KEYS[:20]}
    before = job.read(list(range(20))), frames(proxy.post("/batch", batch))
    restart_cleanly(proxy)
    assert (job.read(list(range(20))), frames(proxy.post("/batch", batch))) == before
    assert (proxy.fetches(), proxy.metric("awning_reads_total", source="disk")) == (0, 40)


def test_a_full_tier_evicts_by_the_policy_in_force_and_keeps_to_its_budget(serve, root, tier):
    bucket = lay_out(root, KEYS, SIZE)
    proxy = serve(root, **tier | {"disk": "2MiB", "memory": "1MiB", "policy": "keep"})
    warm(proxy, bucket)
    wait_for_disk(proxy, 80)
    held = on_disk(proxy)
    assert proxy.metric("awning_evictions_total", tier="disk") == 0

    proxy.set_policy("lru")
    assert on_disk(proxy) >= held
    fresh = lay_out(root, KEYS, SIZE)
    warm(proxy, fresh)
    wait_until(lambda: proxy.metric("awning_evictions_total", tier="disk") >= held, "evictions")
    assert proxy.metric("awning_policy_faults_total") == 0
    assert proxy.metric("awning_cache_bytes", tier="disk") <= 2 * MIB
    assert sum(path.stat().st_size for path in tier["disk_dir"].glob("segment-*")) <= 2 * MIB
    restart_cleanly(proxy, policy="keep")
    assert "disk" not in sources(proxy, bucket, KEYS)


def test_swaps_lose_nothing_on_disk(serve, root, tier):
    bucket, proxy = lay_out(root, KEYS, SIZE), serve(root, memory="1MiB", **tier)
    warm(proxy, bucket)
    wait_for_disk(proxy, len(KEYS))
    for name in ("lru", "carousel", "s3fifo", "lfu", "keep", "shade"):
        proxy.set_policy(name)
        assert "miss" not in sources(proxy, bucket, KEYS[::3])
    assert (on_disk(proxy), proxy.metric("awning_policy_faults_total")) == (len(KEYS), 0)


def test_a_large_block_finds_room_among_small_objects(serve, root, tier):
    proxy = serve(root, **tier | {"disk": "4MiB", "policy": "lru"}, direct_reads=True)
    bucket = lay_out(root, numbered(300), SIZE)
    warm(proxy, bucket)
    wait_until(lambda: places(proxy, bucket, numbered(300)[-1:])[0], "the last write")
    # The least recently used are now every other one, so evicting them leaves only small holes.
    places(proxy, bucket, numbered(300)[::2])
    write(root, bucket, {"large": body_of("large", MIB)})
    warm(proxy, bucket, "large")
    place = wait_until(lambda: places(proxy, bucket, ["large"])[0], "the block on disk")
    assert (read_place(place) == body_of("large", MIB), on_disk(proxy) > 50) == (True, True)


def test_several_drives_share_the_load_and_one_may_be_lost(serve, root, tmp_path, tier):
    folders = [tmp_path / f"drive-{number}" for number in range(2)]
    bucket = lay_out(root, KEYS, SIZE)
    proxy = serve(root, **tier | {"disk_dir": f"{folders[0]},{folders[1]}", "disk": "48MiB"})
    warm(proxy, bucket)
    restart_cleanly(proxy, disk_dir=folders)
    drives = proxy.status()["drives"]
    assert [(d["path"], d["capacity"]) for d in drives] == [(str(f), 24 * MIB) for f in folders]
    held = [proxy.metric("awning_cache_objects", tier="disk", partition=n) for n in range(2)]
    assert (held, sum(held)) == ([drive["objects"] for drive in drives], len(KEYS))
    assert min(held) > 50
    assert set(sources(proxy, bucket, KEYS)) == {"disk"}

    restart_cleanly(proxy, disk_dir=folders[0])
    assert sources(proxy, bucket, KEYS).count("disk") == held[0]


@pytest.mark.parametrize("between", [[1, 0], [0], [1], [0, 1, 2]], ids=str)
def test_a_write_made_with_other_drives_is_not_undone_by_the_old_ones(
    serve, root, tmp_path, tier, between
):
    folders = [tmp_path / f"drive-{number}" for number in range(3)]
    store = Store.new(serve(root, **tier | {"disk_dir": folders[:2]}), root)
    for key in KEYS[:20]:
        store.cache(key, b"old")
    restart_cleanly(store.proxy, disk_dir=[folders[number] for number in between])
    for key in KEYS[:20]:
        store.put(key, b"new").ok()
    restart_cleanly(store.proxy, disk_dir=folders[:2])
    assert {store.get(key).body for key in KEYS[:20]} == {b"new"}


def test_a_smaller_budget_at_the_next_start_is_kept(serve, root, tier):
    bucket, proxy = lay_out(root, KEYS, SIZE), serve(root, **tier)
    warm(proxy, bucket)
    restart_cleanly(proxy, disk="2MiB", policy="keep")
    assert sum(path.stat().st_size for path in tier["disk_dir"].glob("segment-*")) <= 2 * MIB
    assert 0 < sources(proxy, bucket, KEYS).count("disk") <= 2 * MIB // SIZE


def test_a_clean_shutdown_saves_what_only_memory_held(serve, root, tier):
    bucket, proxy = lay_out(root, KEYS, SIZE), serve(root, disk_write_rate="64KiB", **tier)
    assert set(sources(proxy, bucket, KEYS)) == {"miss"}
    assert on_disk(proxy) < len(KEYS)
    restart_cleanly(proxy)
    assert on_disk(proxy) == len(KEYS)
    assert (set(sources(proxy, bucket, KEYS)), proxy.fetches()) == ({"disk"}, 0)


def test_a_start_reads_the_index_and_not_the_data(serve, root, tier):
    bucket, proxy = lay_out(root, KEYS[:48], MIB), serve(root, **tier)
    warm(proxy, bucket)
    restart_cleanly(proxy)
    with open(f"/proc/{proxy.process.pid}/io") as counters:
        read = int(counters.readline().removeprefix("rchar:"))
    assert (on_disk(proxy) >= 48, read < 8 * MIB) == (True, True)


@pytest.mark.parametrize("size", [100, 2 * MIB + 1])
def test_nothing_changed_through_the_proxy_comes_back_after_a_kill(new_store, tier, size):
    store = new_store(**tier)
    keys = ("put", "delete", "many", "copy", "parts", "folder/a", "kept")
    old = {key: store.cache(key, noise(size, key)) for key in keys}
    restart_cleanly(store.proxy)
    store.put("put", b"new").ok()
    store.delete("delete").ok()
    store.delete_many(["many"]).ok()
    store.copy("put", "copy").ok()
    store.put_in_parts("parts", [b"new"]).ok()
    store.plant("folder/a", b"new")
    store.proxy.invalidate(store.name, "folder/")
    for _ in range(2):
        store.proxy.restart()
        assert {store.get(key).body for key in ("put", "copy", "parts", "folder/a")} == {b"new"}
        assert {store.get(key).status for key in ("delete", "many")} == {404}
        kept = store.get("kept")
        assert (kept.source, kept.body == old["kept"]) == ("disk", True)


def test_a_write_that_the_origin_took_as_the_proxy_died_is_seen(faulty_store, faulty, tier):
    store = faulty_store(**tier)
    store.cache("key", b"old")
    restart_cleanly(store.proxy)
    faulty.inject(hold := Hold(), "PUT", times=1)
    with closing(store.s3.connect()) as writer:
        writer.request("PUT", store.path("key"), b"new")
        assert hold.reached.wait(60)
        store.proxy.restart()
    hold.release.set()
    assert store.get("key").body == b"new"


def test_a_version_read_during_a_write_does_not_outlive_a_kill(faulty_store, faulty, tier):
    store = faulty_store(**tier)
    store.plant("key", b"old")
    store.plant("later", b"later")
    arrived, read, committed = (threading.Event() for _ in range(3))

    def commit_late_and_never_answer(exchange):
        arrived.set()
        read.wait(60)
        exchange.fetch()
        committed.set()
        Stall()(exchange)

    faulty.inject(commit_late_and_never_answer, "PUT", times=1)
    with closing(store.s3.connect()) as writer:
        writer.request("PUT", store.path("key"), b"new")
        assert arrived.wait(60)
        assert store.get("key").body == b"old"
        # Writes to disk keep their order, and a write through the proxy syncs the index.
        store.get("later").ok()
        wait_for_disk(store.proxy, 1)
        store.put("later", b"synced").ok()
        read.set()
        assert committed.wait(60)
        store.proxy.restart()
    assert store.get("key").body == b"new"


def test_the_ttl_keeps_running_while_the_proxy_is_down(serve, root, tier):
    store = Store.new(serve(root, **tier | {"ttl": "1h"}), root)
    store.cache("changed", b"old")
    store.cache("same", b"same")
    store.cache("within", b"old")
    restart_cleanly(store.proxy)
    store.plant("changed", b"new")
    store.plant("within", b"new")
    assert store.get("within").body == b"old"
    store.proxy.stop()
    time.sleep(1.1)
    restart_cleanly(store.proxy, ttl="1s")
    assert store.get("changed").body == b"new"
    same = store.get("same")
    assert (same.body, same.source) == (b"same", "disk")


def test_plans_count_samples_on_disk_as_cached(serve, root, tier):
    keys = numbered(400)
    bucket, proxy = lay_out(root, keys, SIZE), serve(root, **tier | {"disk": "2MiB"})
    warm(proxy, bucket, "train/0000")
    restart_cleanly(proxy, memory="1MiB")
    job = Job(proxy.s3, bucket, sampling="shade", params={"repeats": 4})
    assert (on_disk(proxy) > 80, proxy.metric("awning_cache_objects", tier="memory")) == (True, 0)
    job.report(list(range(400)), [1.0] * 400)
    # A quarter of the samples are on disk, and the policy puts the cached draws first.
    assert max(job.ids(1)[:150]) < 100


def test_data_that_fits_on_disk_is_not_thinned_by_repeats(serve, root, tier):
    bucket, proxy = lay_out(root, KEYS, SIZE), serve(root, memory="1MiB", **tier)
    job = Job(proxy.s3, bucket, sampling="carousel")
    job.train(0, SIZE)
    warm(proxy, bucket)
    wait_for_disk(proxy, len(KEYS))
    fetches = proxy.fetches()
    assert sorted(job.train(1, SIZE)) == list(range(len(KEYS)))
    assert proxy.fetches() == fetches
