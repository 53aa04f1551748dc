"""What plans do for the cache: prefetch, eviction by planned use, and shared fetches."""

import pytest
from samples import Job, body_of, chunks, lay_out, numbered, reads, shard, write

from harness import KIB, wait_until

N, SIZE = 5000, 4 * KIB
WINDOW = 2048  # The most draws that a job is fetched ahead.
TENTH = "2200KiB"  # Of the samples, with what the cache adds to each.


@pytest.fixture(scope="module")
def bucket(origin):
    return lay_out(origin, numbered(N), SIZE)


def settled_fetches(proxy, least):
    """The count of fetches, once it has reached `least` and twelve looks in a row agree."""
    wait_until(lambda: proxy.fetches() >= least, f"{least} fetches")
    counts = []

    def steady():
        counts.append(proxy.fetches())
        return len(counts) >= 12 and counts[-12] == counts[-1]

    wait_until(steady, "prefetch to pause")
    return counts[-1]


def test_a_prefetched_read_is_never_a_hit_but_the_next_one_is(serve, origin, bucket):
    proxy = serve(origin)
    job = Job(proxy.s3, bucket, keys=numbered(16))
    opener, first, *rest = job.ids(0)
    job.read([opener])
    wait_until(lambda: proxy.fetches() == 16, "prefetch")
    assert sum(reads(proxy).values()) == 1
    for source in ("prefetched", "hit"):
        reply = proxy.s3.get(bucket, job.keys[first])
        assert (reply.source, reply.body) == (source, body_of(job.keys[first], SIZE))
        job.read(rest)
    assert reads(proxy) == {"hit": 15, "prefetched": 15, "miss": 1}
    assert proxy.fetches() == 16


def test_a_job_without_a_plan_fetches_nothing(serve, origin, bucket):
    proxy = serve(origin)
    Job(proxy.s3, bucket).read([7])
    assert settled_fetches(proxy, 1) == 1


@pytest.mark.parametrize("reader", ["batch", "get"])
def test_prefetch_is_bounded_displaces_nothing_and_follows_the_reader(
    serve, origin, bucket, reader
):
    proxy = serve(origin, memory=TENTH)
    job = Job(proxy.s3, bucket, sampling="uniform")
    ids = job.ids(0)
    job.read(ids[:1])
    assert settled_fetches(proxy, 1) <= 1 + WINDOW
    assert proxy.metric("awning_cache_objects") == 1
    for batch in chunks(ids[1:800], 16):
        if reader == "batch":
            job.read(batch)
        else:
            for at in batch:
                proxy.s3.get(bucket, job.keys[at]).ok()
    assert settled_fetches(proxy, 2 + WINDOW) <= 800 + WINDOW
    before = reads(proxy)["prefetched"]
    job.read(ids[800:816])
    assert reads(proxy)["prefetched"] == before + 16


def test_prefetch_starts_where_an_installed_plan_resumes(serve, origin, bucket):
    proxy = serve(origin, memory=TENTH)
    job = Job(proxy.s3, bucket)
    ids = job.ids(2, ids=list(range(N)), start=3000)
    job.read(ids[:1])
    settled_fetches(proxy, 100)
    job.read(ids[1:17])
    assert reads(proxy) == {"hit": 0, "prefetched": 16, "miss": 1}
    assert proxy.s3.get(bucket, job.keys[0]).source == "miss"


@pytest.mark.parametrize("policy", ["shade", "lru", "keep"])
def test_prefetch_wastes_no_fetch_on_ranks_that_drift_apart(serve, origin, bucket, policy):
    proxy = serve(origin, memory=TENTH, policy=policy)
    job = Job(proxy.s3, bucket, sampling="uniform")
    fast, slow = (list(chunks(job.ids(0, rank=rank, world=2), 25)) for rank in (0, 1))
    for step in range(len(fast) + 4):
        for batch in fast[step : step + 1] + slow[max(0, step - 4) : max(0, step - 3)]:
            job.read(batch)
    assert proxy.fetches() <= N * 1.02
    assert reads(proxy)["hit"] == 0
    assert proxy.metric("awning_cache_bytes") <= proxy.metric("awning_cache_capacity_bytes")


def test_a_missing_sample_does_not_hold_prefetch_up(serve, origin, bucket):
    proxy = serve(origin)
    job = Job(proxy.s3, bucket, keys=["absent", *numbered(9)])
    job.plan(0, ids=[1, 0, *range(2, 10)])
    job.read([1])
    assert settled_fetches(proxy, 10) == 10
    job.read(list(range(2, 10)))
    assert reads(proxy)["prefetched"] == 8


def test_carousel_pinned_under_the_default_policy_fetches_a_quarter(serve, origin, bucket):
    proxy = serve(origin, memory=TENTH)
    job = Job(proxy.s3, bucket, sampling="carousel")
    seen = {at for epoch in range(5) for at in job.train(epoch, SIZE)}
    assert proxy.admin("GET", "/policy").json()["name"] == "shade"
    assert seen == set(range(N))
    assert proxy.fetches() <= 0.3 * 5 * N
    counts = reads(proxy)
    assert sum(counts.values()) == 5 * N
    assert counts["hit"] <= 5 * N - N  # Every sample came from the origin at least once.
    assert counts["miss"] + counts["prefetched"] == pytest.approx(proxy.fetches(), rel=0.02)


def test_carousel_works_on_tar_samples(serve, root):
    keys = numbered(N)
    members = [{f"{key}.bin": body_of(key, 3500) for key in part} for part in chunks(keys, 1000)]
    bucket = write(root, "data", {f"{at}.tar": shard(part) for at, part in enumerate(members)})
    proxy = serve(root, memory=TENTH)
    job = Job(proxy.s3, bucket, format="tar", sampling="carousel")
    for epoch in range(2):
        for batch in chunks(job.ids(epoch), 32):
            bodies = [sample[512:4012] for sample in job.read(batch)]
            assert bodies == [body_of(keys[at], 3500) for at in batch]
    assert reads(proxy)["hit"] >= 0.7 * 2 * N


@pytest.mark.parametrize(("sampling", "alone"), [("uniform", N), ("carousel", N / 4)])
def test_two_jobs_in_step_share_their_fetches(serve, origin, bucket, sampling, alone):
    proxy = serve(origin, memory=TENTH)
    jobs = [Job(proxy.s3, bucket, sampling=sampling) for _ in range(2)]
    for batches in zip(*(chunks(job.ids(0), 32) for job in jobs), strict=True):
        for job, batch in zip(jobs, batches, strict=True):
            job.step(batch, SIZE)
    assert proxy.fetches() <= 1.3 * alone


def test_a_second_job_finds_the_bytes_that_the_first_cached(serve, origin, bucket):
    proxy = serve(origin)
    for keys in (numbered(200), numbered(200)[::-1]):
        Job(proxy.s3, bucket, keys=keys).train(0, SIZE)
    assert proxy.fetches() == 200
    assert reads(proxy)["hit"] == 200
