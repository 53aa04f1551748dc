"""What jobs fetch when others have used the cache, or use it too."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from shard_parts.tables import begin, row

from .runs import BATCH, PREFIXES, SAMPLE, Data, Trainer


def after_a_kill(datasets: Sequence[Data], epoch: float, pause: float) -> None:
    begin("`carousel` after a killed run", ["Format"], ["First epoch", "Second epoch"])
    for data in datasets:
        with data.served() as (_, proxy):
            killed = Trainer(data.job(proxy, sampling="carousel", seed=1), epoch / 2)
            killed.train(steps=data.samples // BATCH // 2)
            time.sleep(pause)
            trainer = Trainer(data.job(proxy, sampling="carousel", seed=2), epoch / 2)
            trainer.train(steps=2 * data.samples // BATCH)
        row(data.kind, *(f"{share:.3f}" for share in trainer.fetched))


def at_two_speeds(datasets: Sequence[Data], epoch: float) -> None:
    """The first epoch of each stands apart, since one of them planned it alone."""
    figures = ["The slow one, first epoch", "Later", "The fast one, first epoch", "Later"]
    begin("Two `carousel` jobs", ["Format", "Datasets"], figures)
    for data in datasets:
        for prefixes in (PREFIXES[:1] * 2, PREFIXES):
            with data.served() as (_, proxy), ThreadPoolExecutor(2) as pool:
                slow, fast = (
                    Trainer(data.job(proxy, prefix, sampling="carousel", seed=speed), epoch / speed)
                    for prefix, speed in zip(prefixes, (1, 4), strict=True)
                )
                steps = 3 * data.samples // BATCH
                both = (
                    pool.submit(slow.train, steps=steps),
                    pool.submit(fast.train, steps=4 * steps),
                )
                for each in both:
                    each.result()
            shares = (part for it in (slow, fast) for part in (it.fetched[:1], it.fetched[1:]))
            row(data.kind, len(set(prefixes)), *(f"{mean(part):.3f}" for part in shares))


def of_a_sweep(datasets: Sequence[Data], epoch: float, counts: Sequence[int]) -> None:
    begin("A sweep of `stream` runs", ["Format", "Runs"], ["Fetched in an epoch", "Over one run"])
    for data in datasets:
        alone = sweep(data, epoch, 1)
        row(data.kind, 1, f"{alone:.2f}", "")
        for count in counts:
            together = sweep(data, epoch, count)
            row(data.kind, count, f"{together:.2f}", f"{together / alone:.2f}")


def sweep(data: Data, epoch: float, count: int) -> float:
    """The runs start evenly through one epoch, and the next two are measured."""
    with data.served() as (origin, proxy), ThreadPoolExecutor(count) as pool:
        jobs = [data.job(proxy, sampling="stream", seed=seed) for seed in range(count)]
        trainers, running = [Trainer(job, epoch) for job in jobs], []
        until = time.monotonic() + 3 * epoch
        for trainer in trainers:
            running.append(pool.submit(trainer.train, until))
            time.sleep(epoch / count)
        before, drawn = origin.counts(), mean(trainer.draws for trainer in trainers)
        for each in running:
            each.result()
        read = (mean(trainer.draws for trainer in trainers) - drawn) * SAMPLE
        return (origin.counts() - before).bytes / read
