"""Jobs that share a proxy: none harms another, and those on one dataset fetch once between them."""

import itertools
import json
import random
from collections import Counter

import pytest
from made_up import BUCKET, made_up
from samples import Job, chunks, unique
from sharded import KeylessJob, dataset
from test_benchmarks import benchmark
from test_shard_benchmarks import tables

from harness import KIB, Keys, wait_until

SOURCES = ["hit", "disk", "peer", "prefetched", "miss"]


def steps(data, job, batch):
    """Reads one minibatch, and checks it, for each item that is taken."""
    for epoch in itertools.count():
        ids = job.ids(epoch)
        if job.definition["sampling"] == "stream":
            assert sorted(ids) == list(range(len(data.samples)))
        for some in chunks(ids, batch):
            data.check(job, some, batch, report=True)
            yield some


def take_turns(runs, rounds):
    for _ in range(rounds):
        for run in runs:
            next(run)


def names(proxy):
    return [job["job"] for job in proxy.status()["jobs"]]


@pytest.mark.parametrize("kind", ["objects", "tokens"])
def test_stream_runs_that_start_apart_fetch_once_between_them(cloud, serve, kind):
    data = dataset(kind, each=800)
    proxy = serve(cloud(data.objects), memory=data.size // 10)
    runs, orders = [], set()
    for seed in range(4):
        job = data.job(proxy, sampling="stream", seed=seed)
        orders.add(tuple(job.ids(0)))
        runs.append(steps(data, job, len(data.samples) // 200))
        take_turns(runs, 50)
    before = proxy.fetched_bytes()
    take_turns(runs, 300)
    assert proxy.fetched_bytes() - before <= 1.5 * 1.35 * data.size
    assert len(orders) == 4


def test_a_killed_run_gives_up_the_cache_and_takes_it_again_when_it_reads(cloud, serve):
    samples = made_up(4000, 8 * KIB)
    proxy = serve(cloud(samples), memory=400 * 8 * KIB)
    killed, later = (Job(proxy.s3, BUCKET, sampling="carousel", seed=seed) for seed in (1, 2))

    def fetched(job, ids):
        before = proxy.fetches()
        for some in chunks(ids, 16):
            job.read(some)
            job.report(some, [1.0] * len(some))
        return (proxy.fetches() - before) / len(ids)

    plan = killed.ids(0)
    fetched(killed, plan[:1000])
    wait_until(lambda: killed.post("/stats").json()["state"] == "idle", "silence", timeout=30)
    fetched(later, later.ids(0))
    assert fetched(later, later.ids(1)) <= 0.32
    later.post("/close").ok()
    assert fetched(killed, plan[1000:]) <= 0.45


@pytest.mark.parametrize("is_one_job", [False, True])
def test_passes_that_were_broken_off_leave_the_next_job_its_prefetch(cloud, serve, is_one_job):
    proxy = serve(cloud(made_up(2000, 100 * KIB)))
    broken = Job(proxy.s3, BUCKET, sampling="uniform")
    for epoch in range(3):
        broken.read(broken.ids(epoch)[:8])
        if not is_one_job:
            broken.post("/close").ok()
            broken = Job(proxy.s3, BUCKET, sampling="uniform")
    broken.ids(3)
    job = Job(proxy.s3, BUCKET, sampling="uniform", seed=3)
    for some in chunks(job.ids(0)[:400], 8):
        job.read(some)
    assert job.post("/stats").json()["reads"]["miss"] <= 40


def test_closed_jobs_give_way_at_once_and_running_ones_do_not(cloud, serve):
    proxy = serve(cloud(made_up(10, 100)), max_jobs=3)
    running, *closed = (Job(proxy.s3, BUCKET) for _ in range(3))
    assert running.send(job="fourth").error == (413, "TooLarge")
    for job in closed:
        job.post("/close").ok()
    running.send(job="fourth").ok()
    assert set(names(proxy)) == {running.name, closed[1].name, "fourth"}


def test_only_the_jobs_that_closed_last_are_kept_and_no_plain_read_opens_one(cloud, serve):
    proxy, jobs = serve(cloud(made_up(10, 100))), []
    for _ in range(70):
        jobs.append(Job(proxy.s3, BUCKET, sampling="uniform"))
        first = jobs[-1].ids(0)[0]
        jobs[-1].post("/close").ok()
        proxy.s3.get(BUCKET, jobs[-1].keys[first]).ok()
    assert names(proxy) == [job.name for job in reversed(jobs[-65:])]
    assert {job["state"] for job in proxy.status()["jobs"]} == {"closed"}


def test_one_keys_jobs_cannot_take_all_the_room_from_another(cloud, serve, tmp_path):
    greedy, modest = Keys("greedy", "greedy-secret"), Keys("modest", "modest-secret")
    entry = '[[keys]]\naccess_key = "{0.access}"\nsecret_key = "{0.secret}"\n'
    (tmp_path / "awning.toml").write_text(entry.format(greedy) + entry.format(modest))
    proxy = serve(cloud(made_up(10, 100)), max_jobs=4, config=tmp_path / "awning.toml")
    theirs = [Job(proxy.s3.using(greedy), BUCKET) for _ in range(4)]
    ours = [Job(proxy.s3.using(modest), BUCKET) for _ in range(2)]
    assert set(names(proxy)) == {job.name for job in theirs[2:] + ours}
    for job in (theirs[-1], ours[-1]):
        assert job.send(job="third").error == (413, "TooLarge")


def test_runs_share_a_listing_until_a_write_could_change_it(serve, tmp_path):
    folder = tmp_path / BUCKET / "set"
    folder.mkdir(parents=True)
    (folder / "a").write_text("a")
    proxy = serve(tmp_path, ttl="1h")

    def samples(name):
        return KeylessJob(proxy.s3, BUCKET, job=name, prefix="set/").reply["samples"]

    assert samples("dataset:1") == 1
    (folder / "b").write_text("b")
    proxy.s3.put(BUCKET, "checkpoint", b"weights").ok()
    assert (samples("dataset:2"), samples("plain")) == (1, 2)
    proxy.s3.put(BUCKET, "set/c", b"c").ok()
    assert samples("dataset:3") == 3
    assert names(proxy) == ["plain"]


@pytest.mark.parametrize("seed", range(2))
def test_the_jobs_counts_add_up_to_the_proxys(cloud, serve, tmp_path, seed):
    rng, data, log = random.Random(seed), dataset("tokens"), tmp_path / "access.log"
    proxy = serve(cloud(data.objects), memory=data.size // 10, access_log=log)
    live, drawn = {}, Counter()
    for _ in range(300):
        if not live or rng.random() < 0.05:
            sampling = rng.choice(["stream", "carousel", "uniform", "policy"])
            job = data.job(proxy, sampling=sampling, seed=rng.randrange(100))
            live[job] = steps(data, job, 32)
        job = rng.choice(list(live))
        drawn[job.name] += len(next(live[job]))
        if rng.random() < 0.04:
            del live[job]
            if rng.random() < 0.5:
                job.post("/close").ok()

    def adds_up():
        jobs, metrics = proxy.status()["jobs"], proxy.metrics()
        ours = [sum(job[field] for job in jobs) for field in ("origin_bytes", "origin_requests")]
        ours += [sum(job["reads"][source] for job in jobs) for source in SOURCES]
        labelled = [metrics.total(f"awning_job_origin_{it}_total") for it in ("bytes", "requests")]
        labelled += [metrics.total("awning_job_reads_total", source=it) for it in SOURCES]
        whole = [
            metrics.total(f"awning_origin_{it}_total", op="GetObject")
            for it in ("bytes", "requests")
        ]
        whole += [metrics.total("awning_reads_total", source=it) for it in SOURCES]
        return ours == labelled == whole

    wait_until(adds_up, "the prefetches to end, with equal counts")
    assert {job["job"]: sum(job["reads"].values()) for job in proxy.status()["jobs"]} == drawn
    proxy.stop()
    lines = map(json.loads, log.read_text().splitlines())
    assert Counter(line["job"] for line in lines if line["op"] == "BatchItem") == drawn


def test_the_job_command_lists_shows_and_deletes(cloud, serve):
    proxy = serve(cloud(made_up(10, 100)))
    job = Job(proxy.s3, BUCKET, job=unique("a/b c?"))
    job.read([3, 4])
    job.report([3, 4], [0.5, 2.5])
    header, line = proxy.cli("job", "list").stdout.splitlines()
    assert header.split()[:2] == ["JOB", "STATE"]
    assert line.removeprefix(job.name).split()[1:6] == ["shade", "-", "2", "0.0%", "200"]
    assert json.loads(proxy.cli("job", "show", job.name, "--json").stdout)["origin_requests"] == 2
    assert job.keys[4] in proxy.cli("job", "show", job.name).stdout
    assert proxy.cli("job", "delete", job.name).returncode == 0
    again = proxy.cli("job", "delete", job.name)
    assert (again.returncode, "no job is named" in again.stderr) == (1, True)
    assert proxy.cli("job", "list").stdout == "No jobs.\n"


def test_the_benchmark_prints_each_part():
    sizes = ["--samples", 512, "--epoch", 0.8, "--pause", 0, "--runs", 2, "--formats", "tokens"]
    crowds = ["--idle", 3, "--short", 10, "--short-samples", 100]
    killed, speeds, sweep, idle, short = tables(benchmark("many_jobs", *sizes, *crowds))
    assert [len(table) for table in (killed, speeds, sweep, idle)] == [1, 2, 2, 3]
    assert [row[3] for row in short] == ["1"] * 3
