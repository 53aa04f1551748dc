"""`--memory` is a hard limit, shared out among partitions that never hold an object twice."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from reader import Reader
from samples import body_of, lay_out, numbered, write

from harness import KIB, MIB


def by_partition(proxy, name):
    return {labels["partition"]: value for labels, value in proxy.metrics().samples[name]}


@pytest.mark.parametrize("partitions", [1, 2, 5])
def test_partitions_share_the_budget_and_the_objects(serve, root, partitions):
    keys = numbered(1000)
    bucket = lay_out(root, keys)
    proxy = serve(root, memory="10MiB", partitions=partitions)
    # New connections may land on any partition's workers.
    for hits in [0] + [len(keys)] * 2:
        with Reader(proxy) as reader:
            assert reader.epoch(bucket, keys, 64) == hits
    assert len(proxy.status()["partitions"]) == partitions
    capacities = by_partition(proxy, "awning_cache_capacity_bytes")
    assert list(capacities.values()) == [10 * MIB / partitions] * partitions
    objects = by_partition(proxy, "awning_cache_objects").values()
    assert sum(objects) == proxy.fetches() == len(keys)
    assert min(objects) > 0.7 * len(keys) / partitions
    assert proxy.metric("awning_numa_reads_total") >= 2 * len(keys)


def test_keys_and_headers_count_against_the_budget(serve, root):
    keys = numbered(3000, "k" * 200 + "/")
    bucket = lay_out(root, keys, size=1)
    proxy = serve(root, memory="256KiB", policy="lru")
    with Reader(proxy) as reader:
        reader.epoch(bucket, keys, 1)
    assert 100 < proxy.metric("awning_cache_objects") < 256 * KIB / len(keys[0])
    assert proxy.metric("awning_cache_bytes") <= 256 * KIB


@pytest.mark.parametrize("policy", ["shade", "lru", "keep"])
def test_the_budget_holds_while_readers_churn_objects_of_many_sizes(serve, root, policy):
    rng = random.Random(0)
    sizes = {key: int(2 ** rng.uniform(4, 21.5)) for key in numbered(300)}
    bucket = write(root, "data", {key: body_of(key, size) for key, size in sizes.items()})
    proxy = serve(root, memory="8MiB", partitions=2, policy=policy)
    assert sum(sizes.values()) > 5 * 8 * MIB

    def read_all(seed):
        with Reader(proxy, seed) as reader:
            for count, key in enumerate(reader.rng.sample(list(sizes), len(sizes))):
                reader.read(bucket, key, sizes[key])
                if count % 20 == 0:
                    assert max(by_partition(proxy, "awning_cache_bytes").values()) <= 4 * MIB

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read_all, range(4)))
    assert 2 * MIB < proxy.metric("awning_cache_bytes") <= 8 * MIB
    assert proxy.metric("awning_policy_faults_total") == 0


def test_the_process_grows_by_little_more_than_the_budget(serve, root):
    keys, size = numbered(1000), 200 * KIB
    bucket = lay_out(root, keys, size)
    proxy = serve(root, memory="16MiB", policy="lru")
    before = proxy.resident_peak()
    with Reader(proxy) as reader:
        for _ in range(2):
            reader.epoch(bucket, keys, size)
    assert proxy.metric("awning_cache_bytes") > 12 * MIB
    assert proxy.resident_peak() - before < 32 * MIB


def test_memory_that_held_small_objects_goes_to_large_ones(serve, root):
    small, large = numbered(3000, "small/"), numbered(10, "large/")
    objects = {key: body_of(key, KIB) for key in small}
    bucket = write(root, "data", objects | {key: body_of(key, 150 * KIB) for key in large})
    proxy = serve(root, memory="2MiB", partitions=1, policy="lru")
    with Reader(proxy) as reader:
        reader.epoch(bucket, small, KIB)
        # Scattered hits make the order of eviction differ from the order in memory.
        reader.epoch(bucket, small[::2], KIB)
        hits = [reader.epoch(bucket, large, 150 * KIB) for _ in range(3)]
    assert hits[-1] == len(large), hits


def test_an_object_larger_than_the_cache_streams_through(serve, root):
    size = 20 * MIB + 1  # More than is kept for readers who follow each other.
    bucket = lay_out(root, ["large"], size)
    proxy = serve(root, memory="1MiB")
    with Reader(proxy) as reader:
        assert [reader.read(bucket, "large", size) for _ in range(2)] == [False, False]
    assert proxy.metric("awning_cache_bytes") <= MIB
