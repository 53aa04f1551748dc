"""Reads of unchanged objects whose TTL has passed."""

import itertools
import random
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

from comparison.rounds import ratios, spread
from made_up import BUCKET, read_ids, read_keys, read_whole
from samples import Job, chunks
from shard_parts.tables import begin, row

from harness import Proxy
from harness.cloud import Counts, MadeUp, Origin, cloud_origin

SIZE = 800
FOLDERS = 10
THREADS = 32
# A trainer's minibatch, the seconds that it computes on one, and how many TTLs it is watched for.
BATCH, STEP, TTLS = 64, 0.05, 4

Objects = Mapping[str, MadeUp]
Reader = Callable[[Proxy, Objects, Sequence[str]], None]


@dataclass(frozen=True)
class Pass:
    seconds: float
    cost: Counts


def bucket_of(count: int) -> Objects:
    keys = (f"train/{number % FOLDERS}/{number:07}.bin" for number in range(count))
    return {key: MadeUp(key, SIZE) for key in keys}


def flag_of(ttl: float) -> str:
    return f"{ttl * 1000:.0f}ms"


def some_of(objects: Objects, count: int) -> list[str]:
    return random.Random(0).sample(list(objects), count)


def in_batches(proxy: Proxy, objects: Objects, keys: Sequence[str]) -> None:
    read_keys(proxy, objects, keys, 256)


def in_threads(proxy: Proxy, objects: Objects, keys: Sequence[str]) -> None:
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda key: read_whole(proxy, objects[key]), keys))


def one_pass(
    origin: Origin, proxy: Proxy, reader: Reader, objects: Objects, keys: Sequence[str]
) -> Pass:
    before, began = origin.counts(), time.monotonic()
    reader(proxy, objects, keys)
    seconds = time.monotonic() - began
    return Pass(seconds, origin.settled_counts() - before)


def few(count: int, read: int, ttl: float, rounds: int) -> None:
    objects = bucket_of(count)
    keys = some_of(objects, read)
    figures = ["Cold, s", "Expired, s", "Ratio (range)", "Requests, expired", "Listings among them"]
    begin(f"{read:,} of {count:,} objects", ["Reader"], figures)
    readers = {"`/batch` of 256": in_batches, f"GETs from {THREADS} threads": in_threads}
    with cloud_origin(objects) as origin:
        for name, reader in readers.items():
            cold, expired = [], []
            for _ in range(rounds):
                with Proxy(origin, ttl=flag_of(ttl)) as proxy:
                    cold.append(one_pass(origin, proxy, reader, objects, keys))
                    time.sleep(ttl)
                    expired.append(one_pass(origin, proxy, reader, objects, keys))
            first, second = ([it.seconds for it in passes] for passes in (cold, expired))
            dearest = max((it.cost for it in expired), key=lambda cost: cost.requests)
            times = f"{median(first):.2f}", f"{median(second):.2f}", spread(ratios(second, first))
            row(name, *times, f"{dearest.requests:,}", f"{dearest.listings:,}")


def whole_bucket(count: int, ttl: float) -> None:
    objects = bucket_of(count)
    orders = {
        "Cold, in random order": some_of(objects, count),
        "Expired, in random order": some_of(objects, count),
        "Expired, ascending by key": sorted(objects),
        "Expired, descending": sorted(objects, reverse=True),
    }
    begin(f"All of {count:,} objects", ["Pass"], ["Seconds", "Requests", "Listings among them"])

    with cloud_origin(objects) as origin, Proxy(origin, memory="1GiB", ttl=flag_of(ttl)) as proxy:
        for name, keys in orders.items():
            if name.startswith("Expired"):
                time.sleep(ttl)
            done = one_pass(origin, proxy, in_batches, objects, keys)
            row(name, f"{done.seconds:.1f}", f"{done.cost.requests:,}", f"{done.cost.listings:,}")


def waits_for_batches(job: Job, objects: Objects, seconds: float) -> list[float]:
    """Trains from epoch 1 on, for at least this long."""
    waits, epochs, end = [], itertools.count(1), time.monotonic() + seconds
    while time.monotonic() < end:
        for ids in chunks(job.ids(next(epochs)), BATCH):
            began = time.monotonic()
            read_ids(job, objects, ids, BATCH)
            waits.append(time.monotonic() - began)
            time.sleep(STEP)
    return waits


def running_job(count: int, samples: int, ttl: float) -> None:
    objects = bucket_of(count)
    figures = ["Batches", "Median wait, ms", "Longest wait, ms", "Requests"]
    begin(f"A job on {samples:,} cached samples", ["`--ttl`"], figures)
    with cloud_origin(objects) as origin:
        for flag in ("forever", flag_of(ttl)):
            with Proxy(origin, ttl=flag) as proxy:
                job = Job(proxy.s3, BUCKET, keys=some_of(objects, samples), sampling="uniform")
                read_ids(job, objects, job.ids(0), BATCH)
                before = origin.counts()
                waits = [1000 * wait for wait in waits_for_batches(job, objects, TTLS * ttl)]
                requests = (origin.counts() - before).requests
            row(
                f"`{flag}`",
                len(waits),
                f"{median(waits):.1f}",
                f"{max(waits):.1f}",
                f"{requests:,}",
            )
