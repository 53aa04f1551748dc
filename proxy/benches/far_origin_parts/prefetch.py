"""One reader that computes nothing, on loose samples behind a long round trip."""

import time
from dataclasses import replace

from made_up import BUCKET, made_up, read_ids
from samples import Job
from shard_parts.tables import begin, row

from harness import KIB, MIB, Proxy
from harness.cloud import CLOUD, cloud_origin


def run(first_byte: float, small: int, large: int) -> None:
    figures = ["Epoch", "Read in a round trip", "Fetched in a round trip", "Most requests at once"]
    begin(f"Behind a first byte of {first_byte:g} s", ["Samples", "`--memory`"], figures)
    # At the default counts the first dataset fits in the cache, so it has one epoch of fetches.
    train(first_byte, small, 4 * KIB, "2GiB", batch=256, epochs=1)
    train(first_byte, small, 110 * KIB, "2GiB", batch=256, epochs=2)
    train(first_byte, large, 3 * MIB, "64MiB", batch=1, epochs=3)


def train(first_byte: float, count: int, size: int, memory: str, batch: int, epochs: int) -> None:
    samples = made_up(count, size)
    name = f"{count:,} of " + (f"{size // KIB} KiB" if size < MIB else f"{size // MIB} MiB")
    limits = replace(CLOUD, first_byte=first_byte)
    with cloud_origin(samples, limits) as origin, Proxy(origin, memory=memory) as proxy:
        job = Job(proxy.s3, BUCKET, sampling="uniform")
        for epoch in range(epochs):
            before, began = origin.counts(), time.monotonic()
            read_ids(job, samples, job.ids(epoch), batch)
            trips = (time.monotonic() - began) / first_byte
            fetched = (origin.counts() - before).bytes / size
            rates = (f"{amount / trips:,.1f}" for amount in (count, fetched))
            row(name, memory, epoch + 1, *rates, f"{origin.peaks().requests:,}")
