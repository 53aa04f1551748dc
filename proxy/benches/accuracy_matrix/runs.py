"""The runs of the matrix, most telling first."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product

SEEDS = (0, 1, 2)
CACHES = (10, 20, 1)
LABELS = ("clean", "noisy")
LEAN_SHARE = 0.15


@dataclass(frozen=True)
class Variant:
    """A way to order and cache the reads. `sampling` is the job's; None means a fixed subset."""

    title: str
    policy: str
    sampling: str | None
    uses_losses: bool = False


# A job picks carousel for itself, so the proxy keeps its default policy.
VARIANTS = {
    "lru": Variant("Uniform, `lru`", "lru", "uniform"),
    "keep": Variant("Uniform, `keep`", "keep", "uniform"),
    "shade": Variant("`shade`", "shade", "policy", uses_losses=True),
    "carousel": Variant("`carousel`", "shade", "carousel", uses_losses=True),
    "lean": Variant("`carousel`, lean", "shade", "carousel", uses_losses=True),
    "window": Variant("`carousel`, `focus=0`", "shade", "carousel"),
    "subset": Variant("A fixed subset", "keep", None),
}


@dataclass(frozen=True)
class Run:
    variant: str
    cache: int
    """The share of the images that the cache holds, in percent."""
    epochs: int = 10
    model: str = "perceptron"
    labels: str = "clean"
    seed: int = 0

    @property
    def name(self) -> str:
        reads = f"{self.variant}-{self.cache}%-{self.epochs}epochs"
        return f"{reads}-{self.model}-{self.labels}-seed{self.seed}"

    @property
    def params(self) -> dict[str, float]:
        if self.variant == "window":
            return {"focus": 0}
        if self.variant == "lean":
            # An epoch under `keep` fetches every image that is not cached.
            keep_fetch = (1 + (self.epochs - 1) * (1 - self.cache / 100)) / self.epochs
            return {"fetch": math.floor(round(LEAN_SHARE * keep_fetch * 1000, 6)) / 1000}
        return {}

    def reads_like(self, other: "Run") -> bool:
        """Whether both can learn from one pass of reads."""
        if VARIANTS[self.variant].uses_losses:
            return self == other
        return self == replace(other, model=self.model, labels=self.labels)


def block(
    variants: Iterable[str],
    cache: int,
    epochs: int = 10,
    model: str = "perceptron",
    labels: Iterable[str] = LABELS,
) -> list[Run]:
    cells = product(variants, labels, SEEDS)
    return [Run(variant, cache, epochs, model, kind, seed) for variant, kind, seed in cells]


def matrix() -> list[Run]:
    # Two epochs must fetch half the images each, so a lean carousel is no different there.
    short = [variant for variant in VARIANTS if variant != "lean"]
    runs = block(["shade", "keep", "lru"], 20, labels=["clean"])
    runs += block(["carousel", "lean", "keep", "window", "shade", "subset", "lru"], 10)
    runs += block(["keep", "carousel", "lean", "shade"], 10, model="cnn")
    runs += block(short, 10, epochs=2)
    for cache in CACHES:
        runs += block(VARIANTS, cache)
    for cache in CACHES:
        runs += block(short, cache, epochs=2)
    return list(dict.fromkeys(runs))
