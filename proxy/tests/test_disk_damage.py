"""Damage on disk costs a miss and a metric. It never costs a wrong byte, or the process."""

import os
import random
import shutil

import pytest

from harness import KIB, MIB, wait_until
from harness.disk import (
    disk_errors,
    file_size_limit,
    flip_bit,
    on_disk,
    overwrite,
    places,
    restart_cleanly,
    wait_for_disk,
    warm,
)
from harness.store import Store, noise

OBJECTS = {f"small-{n}": noise(20 * KIB, n) for n in range(10)} | {"large": noise(3 * MIB + 7)}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "disk"


@pytest.fixture
def store(serve, root, folder):
    """`OBJECTS` on disk, and nothing in memory."""
    proxy = serve(root, disk_dir=folder, disk="16MiB", ttl="forever", direct_reads=True)
    store = Store.new(proxy, root)
    for key, body in OBJECTS.items():
        store.cache(key, body)
    restart_cleanly(proxy)
    return store


def not_from_disk(store, objects=OBJECTS):
    """Checks every object's bytes."""
    responses = {key: store.get(key).ok() for key in objects}
    assert [key for key in objects if responses[key].body != objects[key]] == []
    return [key for key in objects if responses[key].source != "disk"]


def assert_healed(store):
    restart_cleanly(store.proxy)
    assert (not_from_disk(store), store.proxy.fetches(), disk_errors(store.proxy)) == ([], 0, 0)


def flip(extent):
    flip_bit(extent["file"], extent["offset"] + extent["length"] - 1)


def tear(extent):
    overwrite(extent["file"], extent["offset"] + 4096, bytes(4096))


@pytest.mark.parametrize("damage", [flip, tear])
def test_a_damaged_extent_is_fetched_again(store, damage):
    small, large = places(store.proxy, store.name, ["small-3", "large"])
    damage(small["extents"][0])
    damage(large["extents"][1])
    assert "small-3" in not_from_disk(store)
    assert disk_errors(store.proxy, "checksum") == 2
    assert store.proxy.fetched_bytes() == 20 * KIB + MIB
    assert_healed(store)


def test_an_extent_that_holds_another_objects_bytes_is_not_served(store):
    (extent,) = places(store.proxy, store.name, ["small-3"])[0]["extents"]
    overwrite(extent["file"], extent["offset"], OBJECTS["small-4"])
    assert (not_from_disk(store), disk_errors(store.proxy, "checksum")) == (["small-3"], 1)


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
@pytest.mark.parametrize("size", [0, 100 * KIB + 1])
def test_a_truncated_segment_is_fetched_again(store, folder, running, size):
    if not running:
        store.proxy.stop()
    os.truncate(folder / "segment-0", size)
    if not running:
        store.proxy.restart()
    assert len(not_from_disk(store)) >= 5
    assert disk_errors(store.proxy) > 0
    assert_healed(store)


def test_a_segment_deleted_while_stopped_is_fetched_again(store, folder):
    store.proxy.stop()
    (folder / "segment-0").unlink()
    store.proxy.restart()
    assert (not_from_disk(store), disk_errors(store.proxy) > 0) == (list(OBJECTS), True)
    assert_healed(store)


@pytest.mark.parametrize("victim", ["segment-0", "index", ""])
def test_files_deleted_under_a_running_proxy_cost_no_byte(store, folder, victim):
    (folder / victim).unlink() if victim else shutil.rmtree(folder)
    not_from_disk(store)
    store.put("small-0", b"new").ok()
    for restart in (store.proxy.restart, lambda: restart_cleanly(store.proxy)):
        restart()
        not_from_disk(store, OBJECTS | {"small-0": b"new"})


def test_a_flipped_bit_anywhere_in_the_index_resurrects_nothing(store, folder, tmp_path):
    before = (folder / "index").stat().st_size
    store.put("small-0", b"new").ok()
    store.delete("small-1").ok()
    store.proxy.kill()
    shutil.copytree(folder, saved := tmp_path / "saved")
    after, rng = (folder / "index").stat().st_size, random.Random(0)
    assert after > before
    current = {key: OBJECTS[key] for key in ("small-2", "large")} | {"small-0": b"new"}
    for offset in [0, *rng.sample(range(before), 2), before, *rng.sample(range(before, after), 5)]:
        shutil.copytree(saved, folder, dirs_exist_ok=True)
        flip_bit(folder / "index", offset)
        store.proxy.restart()
        assert disk_errors(store.proxy, "index") > 0, offset
        # The distrust must outlast the start that found the damage.
        store.proxy.restart()
        not_from_disk(store, current)
        assert store.get("small-1").status == 404, offset
        store.proxy.kill()


@pytest.mark.parametrize("cut", ["in a record", "between records"])
def test_an_index_that_lost_its_last_invalidation_resurrects_nothing(store, folder, cut):
    before = (folder / "index").stat().st_size
    store.put("small-0", b"new").ok()
    store.proxy.kill()
    os.truncate(folder / "index", before + (5 if cut == "in a record" else 0))
    store.proxy.restart()
    # The others are revalidated, which costs no download.
    assert not_from_disk(store, OBJECTS | {"small-0": b"new"}) == ["small-0"]
    assert disk_errors(store.proxy, "index") > 0


@pytest.mark.parametrize("content", [b"", noise(5000)], ids=["empty", "noise"])
def test_an_unreadable_index_starts_an_empty_tier(store, folder, content):
    store.proxy.stop()
    (folder / "index").write_bytes(content)
    store.proxy.restart()
    assert (on_disk(store.proxy), disk_errors(store.proxy, "index") > 0) == (0, True)
    assert not_from_disk(store) == list(OBJECTS)
    assert_healed(store)


def test_reads_go_on_while_the_disk_is_full_and_it_is_used_again_afterwards(store):
    held, more = on_disk(store.proxy), {f"more-{n}": noise(30 * KIB, n) for n in range(10)}
    for key, body in more.items():
        store.plant(key, body)
    with file_size_limit(store.proxy, MIB):
        assert not_from_disk(store, OBJECTS | more) == list(more)
        wait_until(lambda: disk_errors(store.proxy, "write"), "a failed write")
        assert on_disk(store.proxy) == held
    store.plant("after", b"after")
    warm(store.proxy, store.name, "after")
    wait_for_disk(store.proxy, held + 1)


def test_a_write_that_cannot_be_recorded_resurrects_nothing(store):
    with file_size_limit(store.proxy, 0):
        store.delete("small-0").ok()
        assert (store.get("small-0").status, disk_errors(store.proxy, "index") > 0) == (404, True)
        store.proxy.kill()
    store.proxy.restart()
    assert store.get("small-0").status == 404
