"""Clients that know nothing of Awning: they shuffle for themselves and report no losses."""

import pytest
from reader import Reader
from samples import body_of, lay_out, numbered, write

SIZE = 2000
KEYS = numbered(2400)


@pytest.mark.parametrize("partitions", [1, 2])
def test_shade_holds_a_dataset_and_then_follows_to_another(serve, root, partitions):
    other_keys = numbered(len(KEYS), "other/")
    # The bucket's name decides each key's partition, so a fixed one makes every run the same.
    bucket = write(root, "data", {key: body_of(key, SIZE) for key in KEYS + other_keys})
    proxy = serve(root, memory="1MiB", partitions=partitions)
    with Reader(proxy) as reader:
        first = [reader.epoch(bucket, KEYS, SIZE) for _ in range(4)]
        cached = proxy.metric("awning_cache_objects")
        second = [reader.epoch(bucket, other_keys, SIZE) for _ in range(4)]
    assert len(KEYS) / 6 < cached < len(KEYS) / 4
    assert first[0] == 0
    assert min(first[1:]) >= 0.9 * cached, (cached, first)
    assert min(second[2:]) >= 0.9 * cached, (cached, second)
    assert proxy.metric("awning_policy_faults_total") == 0


def test_keep_hits_the_cached_fraction_and_lru_far_less(serve, root):
    bucket = lay_out(root, KEYS, SIZE)
    shares = {}
    for policy in ("keep", "lru"):
        proxy = serve(root, memory="1MiB", policy=policy)
        with Reader(proxy) as reader:
            hits = [reader.epoch(bucket, KEYS, SIZE) for _ in range(2)]
        shares[policy] = hits[1] / proxy.metric("awning_cache_objects")
    assert shares["keep"] >= 0.99
    assert shares["lru"] < 0.25
