"""What it costs to renew expired objects, and who waits for it."""

import random
import time

import pytest
from made_up import BUCKET, made_up, read_ids, read_keys
from samples import Job
from sharded import dataset

from harness import FaultyOrigin, Hold, Refuse, wait_until
from harness.cloud import Limits, MadeUp


def is_listing(request):
    return "list-type" in request.query


def shuffled(keys):
    return random.Random(0).sample(list(keys), len(keys))


@pytest.mark.parametrize("batch", [1, 250])
def test_no_read_needs_a_listing_to_be_answered(cloud, serve, batch):
    objects, hold = made_up(250, 100), Hold()
    with FaultyOrigin(cloud(objects)) as origin:
        origin.inject(hold, when=is_listing)
        proxy = serve(origin, ttl="500ms", origin_timeout="10m")
        read_keys(proxy, objects, list(objects), 50)
        time.sleep(0.6)
        fetched = proxy.fetched_bytes()
        read_keys(proxy, objects, shuffled(objects), batch)
        hold.release.set()
        assert proxy.fetched_bytes() == fetched
        assert {len(origin.seen("GET", key)) for key in objects} == {2}


def test_a_few_objects_of_a_large_bucket_cost_what_a_cold_pass_does(cloud, serve):
    objects = made_up(50_000, 100)
    keys = shuffled(objects)[:1000]
    origin = cloud(objects, Limits(first_byte=0.03, listing_page=0.15))
    proxy = serve(origin, ttl="2s")
    read_keys(proxy, objects, keys, 250)
    time.sleep(2.1)
    cold = origin.counts()
    origin.peaks()
    read_keys(proxy, objects, keys, 250)
    expired = origin.counts() - cold
    assert expired.bytes == 0
    assert expired.requests <= 1.05 * cold.requests
    assert origin.peaks().requests >= 100


def test_a_bucket_that_is_all_read_is_renewed_by_its_listing(cloud, serve):
    ttl, objects = 4, made_up(20_000, 10)
    origin = cloud(objects, Limits(listing_page=0.15))
    proxy = serve(origin, ttl=f"{ttl}s")
    read_keys(proxy, objects, list(objects), 2000)
    time.sleep(ttl)
    before, began = origin.counts(), time.monotonic()
    read_keys(proxy, objects, shuffled(objects), 256)
    # On a machine so slow that they expire again meanwhile, they must be revalidated again.
    rounds = 1 + (time.monotonic() - began) // ttl
    cost = origin.counts() - before
    assert (cost.bytes, cost.listings >= 20) == (0, True)
    assert cost.requests <= rounds * 600


def test_a_change_shows_in_a_flood_of_stale_reads(cloud, serve):
    objects = made_up(3000, 10)
    origin = cloud(objects)
    proxy = serve(origin, ttl="1s")
    read_keys(proxy, objects, list(objects), 1000)
    for key in shuffled(objects)[::100]:
        objects[key] = MadeUp(f"changed {key}", 10)
        origin.put(key, objects[key].read(0, 10))
    time.sleep(1.1)
    before = origin.counts()
    read_keys(proxy, objects, shuffled(objects), 256)
    assert (origin.counts() - before).bytes == 30 * 10


@pytest.mark.parametrize("size", [100, 1_100_000])
def test_planned_samples_are_renewed_before_they_are_read(cloud, serve, size):
    samples = made_up(12, size)
    with FaultyOrigin(cloud(samples)) as origin:
        proxy = serve(origin, ttl="1s")
        job = Job(proxy.s3, BUCKET, sampling="uniform")
        origin.inject(Refuse(403, "AccessDenied"), when=is_listing)
        read_ids(job, samples, job.ids(0), 12)
        time.sleep(1.1)
        earlier, fetched = len(origin.seen()), proxy.fetched_bytes()
        first, *rest = job.ids(1)
        read_ids(job, samples, [first], 1)
        wait_until(lambda: {r.key for r in origin.seen()[earlier:]} >= set(samples), "renewals", 20)
        read_ids(job, samples, rest, 12)
        assert proxy.fetched_bytes() == fetched


def test_the_versions_of_planned_shards_are_renewed_before_they_are_read(cloud, serve):
    data = dataset("tokens", files=3, each=20)
    with FaultyOrigin(cloud(data.objects)) as origin:
        proxy = serve(origin, ttl="1s")
        job = data.job(proxy, sampling="uniform")
        origin.inject(Refuse(403, "AccessDenied"), when=is_listing)
        data.epoch(job, 0)
        time.sleep(1.1)
        earlier, fetched = len(origin.seen()), proxy.fetched_bytes()
        first, *rest = job.ids(1)
        data.check(job, [first])
        shards = set(data.objects)
        wait_until(lambda: {r.key for r in origin.seen()[earlier:]} >= shards, "renewals", 20)
        data.check(job, rest)
        assert proxy.fetched_bytes() == fetched
