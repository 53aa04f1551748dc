"""`auto` through the training routes: when it repeats, and what stays frozen."""

import time
from collections import Counter
from dataclasses import replace

import pytest

from harness import KIB
from harness.cloud import INSTANT, MadeUp
from harness.cluster import Cluster
from harness.valkey import Valkey

SAMPLES, SIZE, PIECE = 4000, 4 * KIB, 200
MEMORY = SAMPLES * SIZE // 5
# A reader that never computes would take far more than these 500 samples a second.
THIN = replace(INSTANT, link=500 * SIZE)
OBJECTS = {f"{at:04}": MadeUp(str(at), SIZE) for at in range(SAMPLES)}
SHARDS = {f"{at}.bin": MadeUp(str(at), SAMPLES * SIZE // 4) for at in range(4)}
TOKENS = {"format": "tokens", "length": SIZE // 2, "dtype": "uint16"}


def define(proxy, **fields):
    proxy.post("/job", {"job": "j", "bucket": "b", "sampling": "auto", **fields}).ok()


def plan(proxy, epoch=0, **fields):
    return proxy.post("/plan", {"job": "j", "epoch": epoch, **fields}).ok().json()


def read(proxy, epoch=0, until=SAMPLES, pause=0.0):
    drawn = []
    for start in range(0, until, PIECE):
        ids = plan(proxy, epoch, start=start, count=PIECE)["ids"]
        for at in range(0, PIECE, 50):
            proxy.post("/batch", {"job": "j", "ids": ids[at : at + 50]}).ok()
            time.sleep(pause)
        drawn += ids
    return drawn


def test_it_is_exact_while_the_origin_keeps_up(serve, cloud):
    proxy = serve(cloud(SHARDS), memory=MEMORY)
    define(proxy, **TOKENS)
    assert sorted(read(proxy, pause=0.03)) == list(range(SAMPLES))
    assert sorted(plan(proxy, 1)["ids"]) == list(range(SAMPLES))


@pytest.mark.parametrize(
    ("objects", "fields"), [(OBJECTS, {}), (SHARDS, TOKENS)], ids=["loose", "tokens"]
)
def test_behind_a_thin_link_it_repeats_from_the_cache_and_then_draws_what_it_left_out(
    serve, cloud, objects, fields
):
    proxy = serve(cloud(objects, THIN), memory=MEMORY)
    define(proxy, params={"max_repeats": 3}, **fields)
    drawn = read(proxy)
    first = Counter(drawn)
    assert max(first.values()) == 3
    assert len(first) < 0.8 * SAMPLES
    # The epoch ends with up to a cache of samples that were fetched and not drawn.
    assert proxy.fetched_bytes() < len(first) * SIZE + 1.25 * MEMORY
    assert plan(proxy)["ids"] == drawn
    assert proxy.status()["jobs"][0]["repeats"] == pytest.approx(1 - len(first) / SAMPLES)
    second = set(read(proxy, 1))
    assert len(second - set(first)) > 0.6 * min(len(second), SAMPLES - len(first))


def test_what_was_handed_out_outlasts_a_crash_with_or_without_state(serve, cloud, tmp_path):
    origin = cloud(OBJECTS, THIN)
    proxy = serve(origin, memory=MEMORY, state_dir=tmp_path)
    define(proxy)
    saved = plan(proxy, save=True)["plan"]
    drawn = read(proxy, until=3000)
    assert len(set(drawn)) < 3000
    ranks = [plan(proxy, rank=rank, world=3, count=1000) for rank in range(3)]
    assert [it["ids"] for it in ranks] == [drawn[rank::3] for rank in range(3)]
    proxy.restart()
    assert plan(proxy, count=3000)["ids"] == drawn

    other, known = serve(origin, memory=MEMORY), {"stretches": ranks[0]["stretches"]}
    define(other, seed=1)
    assert other.post("/plan", {"job": "j", "epoch": 0, **known}).status == 410
    damaged = other.post("/plan", {"job": "j", "epoch": 0, "plan": saved, "stretches": "AAAA"})
    assert damaged.status == 400
    whole = plan(other, plan=saved, **known)["ids"]
    assert whole[:3000] == drawn
    assert not set(whole[3000:]) & set(drawn)


def test_a_cluster_repeats_for_waits_on_any_node_and_keeps_the_plan_when_the_leader_dies(
    cloud, tmp_path
):
    origin = cloud(OBJECTS, THIN)
    with Valkey(tmp_path) as valkey, Cluster(origin, valkey.url, memory=MEMORY) as cluster:
        leader, other = cluster.grow(2)
        define(leader)
        drawn = read(other, until=3000)
        assert len(set(drawn)) < 3000
        drawn += plan(leader, start=3000, count=500)["ids"]
        assert plan(other, count=3500)["ids"] == drawn
        leader.stop()
        assert plan(other)["ids"][:3500] == drawn
