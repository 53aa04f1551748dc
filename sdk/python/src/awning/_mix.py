"""Datasets in set shares."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, SupportsIndex


class Mix:
    """Several datasets, of which each gets a set share of the draws under `awning.DataLoader`.

    It is as long as its parts together, and is indexed like their concatenation. Each epoch holds
    the shares to within one draw, and a part that runs out is shuffled again and repeated.

    Args:
        parts: Pairs of a dataset and its weight. The weights need not add up to 1.
    """

    def __init__(self, parts: Iterable[tuple[Any, float]]) -> None:
        pairs = list(parts)
        if not pairs or not all(isinstance(it, tuple | list) and len(it) == 2 for it in pairs):
            raise ValueError("Mix needs a list of pairs, such as [(books, 0.7), (code, 0.3)]")
        self.datasets = [dataset for dataset, _ in pairs]
        self.weights = [float(weight) for _, weight in pairs]
        for number, (dataset, weight) in enumerate(zip(self.datasets, self.weights, strict=True)):
            if not 0 < weight < math.inf:
                raise ValueError(f"part {number} has the weight {weight}; it must be above 0")
            if len(dataset) == 0:
                raise ValueError(f"part {number} has no samples to fill its share with")
        self._starts = list(accumulate(map(len, self.datasets), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Any:
        at = range(len(self))[index]
        number = bisect_right(self._starts, at) - 1
        return self.datasets[number][at - self._starts[number]]

    def __repr__(self) -> str:
        return f"awning.Mix({list(zip(self.datasets, self.weights, strict=True))})"
