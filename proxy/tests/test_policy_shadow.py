"""A shadow predicts the hit ratio of a candidate, and changes nothing."""

import random

import pytest
from policy_modules import (
    BUILD_TIMEOUT,
    EVICTION_FAULTS,
    LATE_MEMORY,
    policy_of,
    reason,
    upload_rogue,
)
from reader import Reader
from samples import chunks, frames, lay_out, numbered, reads

from harness import wait_until

pytestmark = pytest.mark.timeout(BUILD_TIMEOUT)

SIZE = 2000


def zipf(keys, count, seed):
    weights = [1 / rank for rank in range(1, len(keys) + 1)]
    return random.Random(seed).choices(keys, weights, k=count)


def hit_ratio(proxy, bucket, trace):
    with Reader(proxy) as reader:
        return sum(reader.read(bucket, key, SIZE) for key in trace) / len(trace)


def shadow_after(proxy, count):
    wait_until(lambda: proxy.status()["shadow"]["reads"] >= count, "the shadow to catch up")
    return proxy.status()["shadow"]


@pytest.mark.parametrize("candidate", ["lru", "lfu"])
def test_a_candidate_then_gets_the_hit_ratio_that_its_shadow_showed(serve, root, candidate):
    keys = numbered(700)
    bucket, proxy = lay_out(root, keys, SIZE), serve(root, memory="256KiB", policy="keep")
    # `keep` fills with the least popular objects, so it hits far less than the candidate would.
    hit_ratio(proxy, bucket, keys[-150:])
    trace = zipf(keys, 2500, seed=1)
    assert "no reads yet" in proxy.cli("policy", "shadow", candidate).stdout
    kept = hit_ratio(proxy, bucket, trace)
    shadow = shadow_after(proxy, len(trace))
    assert (shadow["name"], shadow["reads"], shadow["sample_rate"]) == (candidate, len(trace), 1)
    assert shadow["active_hit_ratio"] == pytest.approx(kept)
    assert shadow["hit_ratio"] > kept + 0.4
    assert proxy.metric("awning_shadow_hit_ratio", role="shadow") == shadow["hit_ratio"]
    assert proxy.metric("awning_shadow_hit_ratio", role="active") == shadow["active_hit_ratio"]
    assert f" would hit {shadow['hit_ratio']:.1%}" in proxy.cli("status").stdout
    assert (policy_of(proxy)["name"], proxy.metric("awning_evictions_total")) == ("keep", 0)

    proxy.set_policy(candidate)
    assert hit_ratio(proxy, bucket, trace) == pytest.approx(shadow["hit_ratio"], abs=0.02)


def test_on_a_large_cache_a_sample_of_the_keys_gives_the_same_ratio(serve, root):
    keys, rng = numbered(70_000), random.Random(2)
    bucket = lay_out(root, [])
    (root / bucket / "train").mkdir()
    for linked in chunks(keys, 1000):
        (root / bucket / linked[0]).write_bytes(b"x")
        for key in linked[1:]:
            (root / bucket / key).hardlink_to(root / bucket / linked[0])
    proxy = serve(root, memory="8MiB", policy="lru", partitions=2)

    def read(trace):
        for batch in chunks(trace, 500):
            found = frames(proxy.post("/batch", {"bucket": bucket, "keys": batch}))
            assert {frame.status for frame in found} == {200}

    read(keys[:55_000])
    assert 32_768 < proxy.metric("awning_cache_objects") < 55_000
    shadow = proxy.admin("PUT", "/policy/shadow", {"name": "lru"}).ok().json()
    assert shadow["sample_rate"] == 0.5
    before = reads(proxy)["hit"]
    read(rng.choices(keys, k=30_000))
    shadow = shadow_after(proxy, 14_400)
    assert shadow["reads"] < 15_600
    assert shadow["hit_ratio"] == pytest.approx((reads(proxy)["hit"] - before) / 30_000, abs=0.02)


def test_a_swap_restarts_the_counts(serve, root):
    keys = numbered(20)
    bucket, proxy = lay_out(root, keys, SIZE), serve(root, policy="lru")
    proxy.admin("PUT", "/policy/shadow", {"name": "lfu"}).ok()
    hit_ratio(proxy, bucket, keys)
    assert shadow_after(proxy, 20)["active_hit_ratio"] == 0
    proxy.set_policy("lfu")
    wait_until(lambda: proxy.status()["shadow"]["reads"] == 0, "the counts to restart")
    hit_ratio(proxy, bucket, keys)
    assert shadow_after(proxy, 20)["active_hit_ratio"] == 1


def test_a_shadow_sees_writes(serve, root):
    keys = numbered(20)
    bucket, proxy = lay_out(root, keys, SIZE), serve(root, policy="lru")
    hit_ratio(proxy, bucket, keys)
    proxy.admin("PUT", "/policy/shadow", {"name": "lru"}).ok()
    for key in keys[:5]:
        proxy.s3.put(bucket, key, (root / bucket / key).read_bytes()).ok()
    really = hit_ratio(proxy, bucket, keys)
    assert shadow_after(proxy, len(keys))["hit_ratio"] == really


def test_a_shadow_sees_invalidations(serve, root):
    keys = numbered(20)
    bucket, proxy = lay_out(root, keys, SIZE), serve(root, policy="lru")
    hit_ratio(proxy, bucket, keys)
    proxy.admin("PUT", "/policy/shadow", {"name": "lru"}).ok()
    proxy.invalidate(bucket, "train/00001")
    assert hit_ratio(proxy, bucket, keys) == 0.5
    assert shadow_after(proxy, len(keys))["hit_ratio"] == 0.5


def test_stopping_a_shadow_leaves_no_trace(serve, root):
    proxy = serve(root)
    assert proxy.cli("policy", "shadow", "s3fifo", "--param", "small=0.2").returncode == 0
    assert proxy.status()["shadow"]["params"]["small"] == 0.2
    assert proxy.cli("policy", "shadow", "--stop").stdout == "No shadow is running.\n"
    assert proxy.status()["shadow"] is None
    assert "awning_shadow_hit_ratio" not in proxy.metrics().samples
    assert proxy.metric("awning_policy_swaps_total") == 0


def test_a_shadow_that_fails_says_why_and_harms_nothing(serve, root):
    keys, fault = numbered(600), EVICTION_FAULTS["panic"]
    bucket, proxy = lay_out(root, keys, SIZE), serve(root, memory=LATE_MEMORY, policy="lru")
    assert fault.reason in reason(upload_rogue(proxy, fault.number, route="/shadow"))
    assert proxy.status()["shadow"] is None
    upload_rogue(proxy, fault.number, late=True, route="/shadow").ok()
    hit_ratio(proxy, bucket, keys)
    assert fault.reason in wait_until(lambda: proxy.status()["shadow"].get("fault"), "its fault")
    assert fault.reason in proxy.cli("status").stdout
    assert "awning_shadow_hit_ratio" not in proxy.metrics().samples
    assert (policy_of(proxy)["name"], policy_of(proxy)["state"]) == ("lru", "active")
    assert proxy.metric("awning_policy_faults_total") == 0
