"""A swap keeps connections, cached bytes and scores, and no read notices it."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import pytest
from reader import Reader
from samples import Job, chunks, lay_out, numbered

from harness import MIB, Keys, wait_until

SIZE = 2000
SWAPS = 100
POLICIES = ["lru", "keep", "carousel", "s3fifo", "lfu", "shade"]
READERS = 4
CLIENT = Keys("client-access", "client-secret-key")


def swap_under_load(proxy, bucket, keys):
    """Swaps while readers read, with reads between every two swaps. Returns (reads, hits)."""
    done, reads, hits = threading.Event(), [0] * READERS, [0] * READERS

    def read_until_done(number):
        with Reader(proxy, seed=number) as reader:
            while not done.is_set():
                hits[number] += reader.read(bucket, reader.rng.choice(keys), SIZE)
                reads[number] += 1

    def all_have_read_since(before):
        for reader in readers:
            if reader.done():
                reader.result()
        return all(now >= then + 10 for now, then in zip(reads, before, strict=True))

    with ThreadPoolExecutor(READERS) as pool:
        readers = [pool.submit(read_until_done, number) for number in range(READERS)]
        try:
            for policy in itertools.islice(itertools.cycle(POLICIES), SWAPS):
                assert proxy.set_policy(policy)["name"] == policy
                wait_until(lambda before=tuple(reads): all_have_read_since(before), "reads")
        finally:
            done.set()
    for reader in readers:
        reader.result()
    assert proxy.metric("awning_policy_swaps_total") == SWAPS
    assert proxy.metric("awning_policy_faults_total") == 0
    return sum(reads), sum(hits)


def test_data_that_fits_is_never_fetched_again_in_a_hundred_swaps(serve, root):
    keys = numbered(300)
    bucket = lay_out(root, keys, SIZE)
    proxy = serve(root, memory="2MiB", partitions=2, keys=CLIENT)
    with Reader(proxy) as reader:
        reader.epoch(bucket, keys, SIZE)
    reads, hits = swap_under_load(proxy, bucket, keys)
    assert hits == reads
    assert proxy.fetches() == len(keys)


@pytest.mark.parametrize("partitions", [1, 2])
def test_a_full_cache_stays_full_and_right_in_a_hundred_swaps(serve, root, partitions):
    keys = numbered(900)
    bucket = lay_out(root, keys, SIZE)
    proxy = serve(root, memory="1MiB", partitions=partitions, keys=CLIENT)
    with Reader(proxy) as reader:
        reader.epoch(bucket, keys, SIZE)
    cached = proxy.metric("awning_cache_objects")
    reads, hits = swap_under_load(proxy, bucket, keys)
    # On independent random reads, every policy hits the cached fraction.
    assert hits / reads > 0.9 * cached / len(keys)
    assert proxy.metric("awning_cache_objects") > 0.95 * cached
    assert proxy.metric("awning_cache_bytes") <= MIB
    assert proxy.metric("awning_evictions_total") > 0


def report_that_high_ids_are_hard(job):
    """In minibatches that each span the ids, since losses are ranked within a minibatch."""
    count = len(job.keys)
    for ids in chunks(sorted(range(count), key=lambda at: at % 20), count // 20):
        job.report(ids, [at / count for at in ids])


def test_scores_still_steer_sampling_after_a_swap_and_back(serve, root):
    keys = numbered(2000)
    proxy = serve(root, memory="1MiB")
    # Too large for the cache, and never read, so that only scores can tilt the plan.
    job = Job(proxy.s3, lay_out(root, keys, 4 * SIZE), prefix="train/")
    report_that_high_ids_are_hard(job)
    for policy in ("lru", "keep", "shade"):
        proxy.set_policy(policy)
    plan = job.plan(1)
    assert plan["policy"] == "shade"
    # Scores move the mean id by 4.5% of the ids. Its standard error is 0.65%.
    assert mean(plan["ids"]) > 0.52 * len(keys)


def test_scores_still_steer_eviction_after_a_swap_and_back(serve, root):
    keys = numbered(2000)
    bucket = lay_out(root, keys, SIZE)
    proxy = serve(root, memory="1MiB")
    report_that_high_ids_are_hard(Job(proxy.s3, bucket, prefix="train/"))
    hard = keys[-200:]
    with Reader(proxy) as reader:
        # The first time, scores must let uncached samples in; the second, hold cached ones.
        for epochs in (3, 1):
            for policy in ("lru", "shade"):
                proxy.set_policy(policy)
            for _ in range(epochs):
                reader.epoch(bucket, keys, SIZE)
            # The cache holds under a quarter of the data, so chance would hit that many.
            assert reader.epoch(bucket, hard, SIZE) >= 0.9 * len(hard)
