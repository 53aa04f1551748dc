"""Fetching by group: what `stream`, `shade` and `carousel` ask of the origin on sharded data."""

from itertools import pairwise
from statistics import mean

import pytest
from samples import Job, chunks, frames, lay_out, numbered, reads, write
from sharded import BUCKET, SHARDED, dataset, large_samples, refusal

from harness import MIB, Cut, FaultyOrigin, Refuse, wait_until
from harness.cloud import Limits
from harness.cluster import pooled
from harness.disk import restart_cleanly

EVERY_KIND = [*SHARDED, "objects"]


def every(data):
    return list(range(len(data.samples)))


def group_aim(memory):
    return min(8 * MIB, memory / 256)


def with_empty_cache(serve, origin, data, memory, **fields):
    """A proxy and a job. The index is made beforehand, so that no scan warms the cache."""
    proxy = serve(origin, memory=memory)
    data.index(origin)
    return proxy, data.job(proxy, **fields)


def cost(origin, action, *arguments, **options):
    """What the origin was asked for meanwhile, and what the action returned."""
    before = origin.counts()
    result = action(*arguments, **options)
    return origin.counts() - before, result


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_an_epoch_gives_each_sample_once_and_fetches_each_byte_at_most_once(serve, cloud, kind):
    data = dataset(kind)
    origin, memory = cloud(data.objects), data.size // 10
    _, job = with_empty_cache(serve, origin, data, memory, sampling="stream")
    orders = []
    for epoch, most in enumerate([1.03, 0.96, 0.96]):
        fetched, ids = cost(origin, data.epoch, job, epoch, batch=16)
        assert sorted(ids) == every(data)
        assert ids not in orders
        assert fetched.bytes / data.size <= most
        if kind in ("tar", "tokens"):
            assert fetched.bytes / fetched.requests >= 0.7 * group_aim(memory)
        orders.append(ids)
    assert set(job.plan(2)["weights"]) == {1}


@pytest.mark.parametrize("kind", SHARDED)
def test_batches_mix_many_shards_and_the_seed_changes_the_order(serve, cloud, kind):
    data = dataset(kind)
    proxy = serve(cloud(data.objects), memory=data.size // 10)
    one, other = (data.job(proxy, sampling="stream", seed=seed) for seed in (1, 2))
    ids = one.ids(0)
    files = [key.partition("#")[0] for key in one.keys]
    assert mean(len({files[at] for at in batch}) for batch in chunks(ids, 64)) > 8
    assert sum(later == earlier + 1 for earlier, later in pairwise(ids)) < len(ids) / 20
    assert other.ids(0) != ids


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_data_that_fits_the_cache_is_fetched_once_for_all_epochs_and_jobs(serve, cloud, kind):
    data = dataset(kind, files=4)
    origin = cloud(data.objects)
    proxy = serve(origin)
    data.epoch(data.job(proxy, sampling="stream"), 0)
    for sampling in ("stream", "uniform", "carousel"):
        job = data.job(proxy, sampling=sampling)
        assert cost(origin, data.epoch, job, 0)[0].bytes == 0


@pytest.mark.parametrize("kind", SHARDED)
def test_ranks_in_step_share_each_fetch(serve, cloud, kind):
    data = dataset(kind)
    origin = cloud(data.objects)
    _, job = with_empty_cache(serve, origin, data, data.size // 10, sampling="stream")
    before = origin.counts()
    shares = [job.ids(0, rank=rank, world=4) for rank in range(4)]
    assert sorted(at for share in shares for at in share) == every(data)
    for step in zip(*(chunks(share, 16) for share in shares), strict=True):
        for minibatch in step:
            data.check(job, minibatch)
    assert (origin.counts() - before).bytes / data.size <= 1.03


@pytest.mark.parametrize("kind", SHARDED)
def test_without_reports_the_default_policy_reads_as_cheaply_as_stream(serve, cloud, kind):
    data = dataset(kind)
    origin, memory = cloud(data.objects), data.size // 10
    _, job = with_empty_cache(serve, origin, data, memory)
    for epoch, most in enumerate([1.03, 0.96]):
        fetched, _ = cost(origin, data.epoch, job, epoch)
        assert fetched.bytes / data.size <= most
        assert fetched.bytes / fetched.requests >= 0.7 * group_aim(memory)


def test_shade_fetches_by_group_and_draws_hard_samples_more_often(serve, cloud):
    data = dataset("tar")
    origin, memory = cloud(data.objects), data.size // 10
    _, job = with_empty_cache(serve, origin, data, memory, sampling="shade")
    data.epoch(job, 0, report=True)
    fetched, ids = cost(origin, data.epoch, job, 1, report=True)
    assert fetched.bytes < 0.96 * data.size
    assert fetched.bytes / fetched.requests >= 0.7 * group_aim(memory)
    assert mean(ids) > 0.52 * len(ids)


@pytest.mark.parametrize("kind", [*SHARDED, "large samples"])
def test_carousel_fetches_about_a_quarter_over_four_epochs(serve, cloud, kind):
    data, batch = (large_samples(120), 2) if kind == "large samples" else (dataset(kind), 32)
    origin = cloud(data.objects)
    _, job = with_empty_cache(serve, origin, data, data.size // 10, sampling="carousel", epochs=4)
    before = origin.counts()
    drawn = {at for epoch in range(4) for at in data.epoch(job, epoch, batch, report=True)}
    assert (origin.counts() - before).bytes / data.size / 4 <= 0.35
    assert sorted(drawn) == every(data)


@pytest.mark.parametrize("kind", SHARDED)
def test_uniform_plans_depend_on_the_seed_and_not_on_the_format(serve, root, kind):
    data, proxy = dataset(kind, files=2, each=50), serve(root)
    loose = Job(proxy.s3, lay_out(root, numbered(100)), sampling="uniform", seed=7)
    job = data.job(proxy, write(root, BUCKET, data.objects), sampling="uniform", seed=7)
    assert data.epoch(job, 3) == loose.ids(3)


def test_large_samples_are_prefetched_scored_and_kept(serve, cloud):
    data = large_samples(20)
    origin = cloud(data.objects)
    proxy, job = with_empty_cache(serve, origin, data, 128 * MIB, sampling="stream")
    before, ids = origin.counts(), job.ids(0)
    data.check(job, ids[:1])
    wait_until(lambda: (origin.counts() - before).bytes > len(data.samples[ids[0]]), "prefetch")
    data.check(job, ids[1:], batch=2, report=True)
    assert (origin.counts() - before).bytes <= data.size
    assert reads(proxy)["prefetched"] > 0
    assert proxy.admin("GET", f"/jobs/{job.name}").ok().json()["scored"] == 19
    assert cost(origin, data.epoch, job, 1, batch=2)[0].bytes == 0


@pytest.mark.parametrize("kind", SHARDED)
def test_a_cache_smaller_than_a_batch_still_gives_every_sample(serve, cloud, kind):
    data = dataset(kind, files=3, each=60)
    job = data.job(serve(cloud(data.objects), memory="32KiB"), sampling="stream")
    assert sorted(data.epoch(job, 0)) == every(data)


@pytest.mark.parametrize("kind", [*SHARDED, "large samples"])
def test_the_disk_tier_keeps_what_memory_cannot_across_a_restart(serve, cloud, tmp_path, kind):
    data = large_samples(20) if kind == "large samples" else dataset(kind, files=10)
    origin = cloud(data.objects)
    folders = {"disk_dir": tmp_path / "disk", "state_dir": tmp_path / "state"}
    proxy = serve(origin, memory=data.size // 3, disk="128MiB", ttl="forever", **folders)
    job, batch = data.job(proxy, sampling="stream"), 1 if kind == "large samples" else 32
    data.epoch(job, 0, batch)
    restart_cleanly(proxy)
    fetched, ids = cost(origin, data.epoch, job, 1, batch)
    assert sorted(ids) == every(data)
    # A write to disk is given up if the queue is full, as it may be on a busy machine.
    assert fetched.bytes < 0.25 * data.size
    assert proxy.metric("awning_reads_total") == len(ids)


@pytest.mark.parametrize("kind", [*SHARDED, "large samples"])
def test_a_cluster_fetches_a_group_once_for_all_its_nodes(cloud, tmp_path, kind):
    data = large_samples(20) if kind == "large samples" else dataset(kind, files=4)
    origin = cloud(data.objects)
    data.index(origin)
    with pooled(origin, tmp_path, 2, memory="128MiB") as cluster:
        name = data.job(cluster.nodes[0], sampling="stream").name
        ranks = [data.job(node, sampling="stream", job=name) for node in cluster.nodes]
        for epoch, most in enumerate([1.03, 0]):
            before = origin.counts()
            shares = [job.ids(epoch, rank=rank, world=2) for rank, job in enumerate(ranks)]
            assert sorted(shares[0] + shares[1]) == every(data)
            for step in zip(*(chunks(share, 8) for share in shares), strict=True):
                for job, minibatch in zip(ranks, step, strict=True):
                    data.check(job, minibatch)
            assert (origin.counts() - before).bytes / data.size <= most


@pytest.mark.parametrize("kind", SHARDED)
def test_a_group_that_is_cut_off_or_throttled_is_fetched_again(serve, cloud, kind):
    data = dataset(kind, files=4)
    origin = cloud(data.objects)
    with FaultyOrigin(origin) as faulty:
        data.index(origin)
        job = data.job(serve(faulty), sampling="stream")
        faulty.inject(Cut(5000), "GET", times=2)
        faulty.inject(Refuse(), "GET", times=2)
        assert sorted(data.epoch(job, 0)) == every(data)
        assert [rule.times for rule in faulty.rules] == [0, 0]


def test_an_origin_that_limits_each_prefix_slows_an_epoch_and_fails_no_sample(serve, cloud):
    data = dataset("tokens", files=2, each=100)
    origin = cloud(data.objects, Limits(prefix_reads=20))
    job = data.job(serve(origin, memory="1MiB"), sampling="stream")
    assert sorted(data.epoch(job, 0)) == every(data)
    assert origin.counts().slowdowns > 0


@pytest.mark.parametrize("kind", SHARDED)
def test_a_shard_rewritten_in_mid_epoch_fails_its_own_samples_only(serve, cloud, kind):
    data, rewritten = dataset(kind, files=10), dataset(kind, files=1, seed=1)
    origin = cloud(data.objects)
    _, job = with_empty_cache(serve, origin, data, data.size // 10, sampling="stream")
    ids = job.ids(0)
    data.check(job, ids[:100])
    origin.put(*next(iter(rewritten.objects.items())))
    found = [
        frame for part in chunks(ids[100:], 64) for frame in frames(job.post("/batch", ids=part))
    ]
    failed = [frame for frame in found if frame.status != 200]
    assert {frame.status for frame in failed} == {409}
    assert {job.keys[frame.id].partition("#")[0] for frame in failed} == set(rewritten.objects)
    assert all(frame.body == data.samples[frame.id] for frame in found if frame.status == 200)


def test_a_swap_of_the_policy_in_mid_epoch_loses_no_sample(serve, cloud):
    data = dataset("tokens", files=10)
    proxy = serve(cloud(data.objects), memory=data.size // 10, policy="stream")
    job = data.job(proxy)
    plan = job.plan(0)
    assert (plan["policy"], sorted(plan["ids"])) == ("stream", every(data))
    for name, part in zip(
        ["lru", "carousel", "shade", "stream"], chunks(plan["ids"], 1000), strict=True
    ):
        proxy.set_policy(name)
        data.check(job, part)
    assert job.plan(0) == plan


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_subset_draws_only_its_own_samples_and_shares_its_parents_cache(serve, cloud, kind):
    data = dataset(kind, files=4)
    origin = cloud(data.objects)
    proxy = serve(origin)
    parent = data.job(proxy, sampling="stream")
    data.epoch(parent, 0)
    before = origin.counts()
    ranges = [[3, 4], [10, 150], [170, 200]]
    chosen = [at for start, stop in ranges for at in range(start, stop)]
    part = Job(proxy.s3, BUCKET, samples_of=parent.name, subset=ranges, sampling="stream")
    assert part.keys == [parent.keys[at] for at in chosen]
    assert part.fingerprint != parent.fingerprint
    ids = part.ids(0)
    assert sorted(ids) == list(range(len(chosen)))
    assert part.read(ids) == [data.samples[chosen[at]] for at in ids]
    inner = Job(proxy.s3, BUCKET, samples_of=part.name, subset=[[0, 2]])
    assert inner.read([0, 1]) == [data.samples[3], data.samples[10]]
    assert (origin.counts() - before).bytes == 0


@pytest.mark.parametrize(
    "ranges", [[], [[5, 5]], [[6, 5]], [[0, 5], [4, 8]], [[5, 8], [0, 2]], [[0, 101]], [[-1, 2]]]
)
def test_a_subset_that_is_not_ascending_ranges_of_the_parent_is_refused(proxy, origin, ranges):
    data = dataset("tokens", files=2, each=50)
    parent = data.job(proxy, write(origin, BUCKET, data.objects))
    refusal(proxy, BUCKET, samples_of=parent.name, subset=ranges)


def test_a_job_counts_its_reads_and_fetches_and_can_be_closed(serve, cloud):
    data = dataset("tokens", files=4)
    origin = cloud(data.objects)
    proxy = serve(origin)
    job = data.job(proxy, sampling="stream")
    fetched, ids = cost(origin, data.epoch, job, 0)
    stats = job.post("/stats").ok().json()
    assert stats["state"] == "active"
    assert (stats["origin_bytes"], stats["origin_requests"]) == (fetched.bytes, fetched.requests)
    assert stats["reads"]["prefetched"] + stats["reads"]["miss"] == len(ids)
    assert stats["wait_seconds"] > 0
    job.post("/close").ok()
    assert proxy.admin("GET", f"/jobs/{job.name}").ok().json()["state"] == "closed"
    data.epoch(job, 1)
    later = job.post("/stats").ok().json()
    assert (later["state"], later["reads"]["hit"]) == ("active", len(ids))
    for route in ("/stats", "/close"):
        assert proxy.post(route, {"job": "absent"}).error == (404, "UnknownJob")
