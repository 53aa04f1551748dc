"""A policy in Python: it caches the samples with the highest losses, and draws them more often.

componentize-py finds each class by the name of its interface in sdk/wit/policy.wit, and generates
the `wit_world` package during the build.
"""

import functools
import math
import random
import traceback
from collections import OrderedDict
from collections.abc import Callable
from typing import ClassVar, ParamSpec, TypeVar

from wit_world.exports.about import Description, Kind, Parameter
from wit_world.imports import log

P = ParamSpec("P")
R = TypeVar("R")

UNSCORED = 0.5
LEVELS = 16


def logged(method: Callable[P, R]) -> Callable[P, R]:
    """There is no standard error, so an exception reaches the user only through the log."""

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return method(*args, **kwargs)
        except Exception as error:
            # Anything that looks for the source file would trap.
            frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
            log.write(log.Level.ERROR, f"{error!r} in {frame.f_code.co_name}, line {line}")
            raise

    return call


def known(score: float) -> float:
    return UNSCORED if math.isnan(score) else score


def level(score: float) -> int:
    return round(known(score) * (LEVELS - 1))


class About:
    def describe(self) -> Description:
        boost = "How many times as often the hardest sample is drawn as the easiest"
        return Description(
            name="hardest",
            summary="Caches the samples with the highest losses, and draws them more often",
            parameters=[Parameter("boost", boost, Kind.NUMBER, default=3, min=1, max=100)],
        )


# Each call gets a new object, so the state lives in the classes.
class Eviction:
    """Evicts from the lowest level of score, and there the entry that was read longest ago."""

    # For each level, the sizes of its entries.
    queues: ClassVar[list[OrderedDict[int, int]]] = [OrderedDict() for _ in range(LEVELS)]
    queue_of: ClassVar[dict[int, OrderedDict[int, int]]] = {}

    @logged
    def open(self, parameters: list[tuple[str, float]], seed: int, capacity: int) -> None:
        pass

    def insert(self, entry: int, size: int, score: float) -> None:
        queue = self.queue_of[entry] = self.queues[level(score)]
        queue[entry] = size

    @logged
    def restore(
        self, ids: list[int], keys: list[int], sizes: list[int], scores: list[float], *_: list[int]
    ) -> None:
        for entry, size, score in zip(ids, sizes, scores, strict=True):
            self.insert(entry, size, score)

    @logged
    def offer(
        self, entry: int, key: int, size: int, score: float, uses: int, next_use: int, need: int
    ) -> list[int] | None:
        if need > 0 and not any(self.queues[: level(score) + 1]):
            return None
        victims = []
        while need > 0:
            victim, freed = next(filter(None, self.queues)).popitem(last=False)
            del self.queue_of[victim]
            victims.append(victim)
            need -= freed
        self.insert(entry, size, score)
        return victims

    @logged
    def hit(self, ids: list[int]) -> None:
        for entry in ids:
            self.queue_of[entry].move_to_end(entry)

    @logged
    def remove(self, ids: list[int]) -> None:
        for entry in ids:
            del self.queue_of.pop(entry)[entry]

    @logged
    def update(self, ids: list[int], scores: list[float], *_: list[int]) -> None:
        for entry, score in zip(ids, scores, strict=True):
            self.insert(entry, self.queue_of[entry].pop(entry), score)


class Sampling:
    """Draws by score, and weights each loss so that the gradient stays unbiased."""

    boost: ClassVar[float]
    seed: ClassVar[int]
    odds: ClassVar[list[float]]
    draws: ClassVar[list[int]]

    @logged
    def open(self, parameters: list[tuple[str, float]], seed: int, samples: int, _: int) -> None:
        Sampling.boost, Sampling.seed = dict(parameters)["boost"], seed
        Sampling.odds = [1.0] * samples

    @logged
    def report(self, ids: list[int], losses: list[float], lengths: list[int]) -> list[float]:
        return [1 - math.exp(-max(loss, 0)) for loss in losses]

    @logged
    def load(self, first: int, losses: list[float], scores: list[float], *_: object) -> None:
        odds = [1 + (self.boost - 1) * known(score) for score in scores]
        self.odds[first : first + len(odds)] = odds

    @logged
    def plan(self, epoch: int, fit: int, batch: int) -> tuple[int, int]:
        rng, size = random.Random(self.seed << 32 | epoch), len(self.odds)
        Sampling.draws = rng.choices(range(size), self.odds, k=size)
        return size, 0

    @logged
    def take(self, first: int, count: int) -> tuple[list[int], list[float]]:
        ids = self.draws[first : first + count]
        return ids, [1 / self.odds[sample] for sample in ids]
