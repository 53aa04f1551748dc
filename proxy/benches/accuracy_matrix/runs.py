"""The runs of the matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, field

SEEDS = (0, 1, 2)
REPEATS = 4
"""Draws for each fetch under `carousel`'s defaults, which the two baselines match."""


@dataclass(frozen=True)
class Subject:
    """How a task is shown."""

    title: str
    measure: str


PERPLEXITY = "Perplexity"
SUBJECTS = {
    "fashion": Subject("Fashion-MNIST", "Accuracy"),
    "noisy": Subject("Fashion-MNIST with wrong labels", "Accuracy"),
    "cifar": Subject("CIFAR-100", "Accuracy"),
    "language": Subject("A language model", PERPLEXITY),
    "tail": Subject("Long-tailed classes", "Mean recall"),
}


@dataclass(frozen=True)
class Variant:
    """A way to order and cache the reads. `policy` is the proxy's, and `sampling` the job's."""

    title: str
    policy: str
    sampling: str
    params: Mapping[str, float] = field(default_factory=dict)


VARIANTS = {
    "keep": Variant("Uniform", "keep", "uniform"),
    "lru": Variant("Uniform under `lru`", "lru", "uniform"),
    "shade": Variant("`shade`", "shade", "policy"),
    "carousel": Variant("`carousel`", "shade", "carousel"),
    "window": Variant("`carousel`, `focus=0`", "shade", "carousel", {"focus": 0}),
    "echo": Variant("Data echoing", "lru", "uniform"),
    "short": Variant("Uniform, a quarter of the steps", "keep", "uniform"),
}


@dataclass(frozen=True)
class Setting:
    task: str
    cache: int = 10
    """The share of the samples that the cache holds, in percent."""
    epochs: int = 10


@dataclass(frozen=True)
class Run:
    setting: Setting
    variant: str
    seed: int

    @property
    def name(self) -> str:
        it = self.setting
        return f"{it.task}-{it.cache}%-{it.epochs}epochs-{self.variant}-seed{self.seed}"


MATRIX = {
    **{Setting(task): [name for name in VARIANTS if name != "lru"] for task in SUBJECTS},
    Setting("fashion", cache=20): ["keep", "lru", "shade"],
    Setting("fashion", cache=1, epochs=50): ["keep", "carousel"],
}


def matrix() -> list[Run]:
    return [Run(it, name, seed) for it, names in MATRIX.items() for name in names for seed in SEEDS]
