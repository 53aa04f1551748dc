"""What jobs that do nothing cost the proxy."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median

from comparison.rounds import ratios, spread, turns
from made_up import BUCKET, made_up
from samples import Job, chunks
from shard_parts.tables import begin, row
from sharded import KeylessJob

from harness import KIB, MIB, Proxy
from harness.cloud import cloud_origin
from harness.usage import cpu_seconds, resident

ROUNDS = 7
GETS = 2000


def microseconds(proxy: Proxy, work: Callable[[], int]) -> float:
    """The proxy's CPU for each of the things that `work` counts, with what keepers do after it."""
    before = cpu_seconds(proxy.process.pid)
    count = work()
    time.sleep(0.1)
    return 1e6 * (cpu_seconds(proxy.process.pid) - before) / count


def costs(proxy: Proxy, job: Job, epoch: int) -> dict[str, float]:
    ids: list[int] = []

    def plan() -> int:
        ids.extend(job.ids(epoch))
        return 1

    def get() -> int:
        return len([proxy.s3.get(BUCKET, job.keys[at]).ok() for at in ids[:GETS]])

    def batch() -> int:
        return sum(len(job.read(some)) for some in chunks(ids, 256))

    return {
        "A plan": microseconds(proxy, plan),
        "A GET's hit": microseconds(proxy, get),
        "A hit in `/batch`": microseconds(proxy, batch),
    }


def beside_idle_jobs(count: int, samples: int, pause: float) -> None:
    """Each idle job has the same samples, and was killed after one step."""
    with ExitStack() as stack:
        origin = stack.enter_context(cloud_origin(made_up(samples, 4 * KIB)))
        proxies = [stack.enter_context(Proxy(origin, job_memory="4GiB")) for _ in range(2)]
        jobs = [Job(proxy.s3, BUCKET) for proxy in proxies]
        for job in jobs:
            for some in chunks(job.ids(0), 256):
                job.read(some)
        for seed in range(count):
            idle = KeylessJob(proxies[1].s3, BUCKET, samples_of=jobs[1].name, seed=seed)
            ids = idle.ids(0, count=32)
            idle.read(ids)
            idle.report(ids, [at / samples for at in ids])
        time.sleep(pause)
        for job in jobs:
            job.read([0])
        time.sleep(2)
        results: list[list[dict[str, float]]] = [[], []]
        for which in turns([0, 1], ROUNDS):
            results[which].append(costs(proxies[which], jobs[which], len(results[which]) + 1))
    figures = ["Alone, µs", "Beside them, µs", "Ratio (range)"]
    begin(f"CPU beside {count} idle jobs", ["For"], figures)
    for name in results[0][0]:
        alone, beside = ([each[name] for each in rounds] for rounds in results)
        row(name, f"{median(alone):,.1f}", f"{median(beside):,.1f}", spread(ratios(beside, alone)))


def short_runs(count: int, samples: int) -> None:
    """Each run does what a script with a loader does: find its dataset, take a step, and close."""
    begin(f"Short runs of {samples:,} samples", ["After"], ["Resident MiB", "Jobs", "Listings"])
    objects = made_up(samples, 4 * KIB)
    with (
        cloud_origin(objects) as origin,
        Proxy(origin, memory="8MiB", job_memory="128MiB") as proxy,
    ):
        for run in range(1, count + 1):
            holder = KeylessJob(proxy.s3, BUCKET, job=f"dataset:{run}", sampling="uniform")
            job = KeylessJob(proxy.s3, BUCKET, samples_of=holder.name, seed=run)
            job.read(job.ids(0, count=32))
            job.post("/close").ok()
            if run in (1, count // 10, count // 2, count):
                memory, jobs = resident(proxy.process.pid) // MIB, len(proxy.status()["jobs"])
                row(f"{run:,}", memory, jobs, origin.counts().listings)
