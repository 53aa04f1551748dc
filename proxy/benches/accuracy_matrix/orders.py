"""The draws of each epoch, with their weights."""

from collections.abc import Iterator, Sequence

import numpy as np

import awning

from .runs import REPEATS, Run

Draws = tuple[Sequence[int], Sequence[float]]


def total_draws(run: Run, samples: int) -> int:
    return samples * run.setting.epochs // (REPEATS if run.variant == "short" else 1)


def planned(job: awning.Job, run: Run) -> Iterator[Draws]:
    for epoch, start in enumerate(range(0, total := total_draws(run, len(job)), len(job))):
        plan = job.plan(epoch)
        yield plan.ids[: total - start], plan.weights[: total - start]


def echoed(job: awning.Job, run: Run) -> Iterator[Draws]:
    """Data echoing (Choi et al., 2019): shuffled passes, each sample repeated and shuffled again.

    The second shuffle spans half of the cache, which is as far as LRU keeps every repeat a hit.
    """
    rng, samples, epochs = np.random.default_rng(run.seed), len(job), run.setting.epochs
    passes = np.concatenate([rng.permutation(samples) for _ in range(epochs)])
    places = np.arange(samples * epochs) // REPEATS
    times = places + rng.random(len(places)) * samples * run.setting.cache / 200
    for ids in np.split(passes[places[times.argsort()]], epochs):
        yield ids.tolist(), [1.0] * samples
