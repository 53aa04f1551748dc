"""Runs beside those of a baseline with the same seeds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import mean, stdev

from .results import Result, Results
from .runs import MATRIX, PERPLEXITY, SUBJECTS, Setting


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    """The standard error."""

    @staticmethod
    def of(values: Sequence[float]) -> "Estimate":
        return Estimate(mean(values), stdev(values) / math.sqrt(len(values)))

    def __format__(self, precision: str) -> str:
        return f"{self.mean:{precision}} ± {self.error:{precision}}"


@dataclass(frozen=True)
class Comparison:
    variant: str
    seeds: Sequence[Result]
    fetches: float
    """As a share of the baseline's."""
    cost: Estimate
    """The points lost, or the percent by which perplexity rose."""
    added_loss: Estimate


def compare(results: Results, setting: Setting, baseline: str = "keep") -> Iterator[Comparison]:
    """The variants that have run with every seed."""
    others = results.seeds(setting, baseline)
    for variant in MATRIX[setting]:
        if not (others and (seeds := results.seeds(setting, variant))):
            continue
        pairs = list(zip(seeds, others, strict=True))
        if SUBJECTS[setting.task].measure == PERPLEXITY:
            costs = [100 * (own.score / other.score - 1) for own, other in pairs]
        else:
            costs = [other.score - own.score for own, other in pairs]
        fetches = mean(own.fetches / other.fetches for own, other in pairs)
        losses = [own.loss - other.loss for own, other in pairs]
        yield Comparison(variant, seeds, fetches, Estimate.of(costs), Estimate.of(losses))
