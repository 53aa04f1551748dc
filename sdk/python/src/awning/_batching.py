"""How an epoch's draws are cut into steps.

Rank r takes draws r, r + world, and so on. All ranks cut at the same draws, so that they take
equally many steps and have consumed a prefix of the plan after each.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ._ranks import Ranks


class Cut(NamedTuple):
    """One step, as one rank sees it."""

    own: int
    """How many draws this rank takes. With none, it takes a filler."""
    consumed: int
    """How many draws of the epoch all ranks have taken after it."""
    last: bool


@dataclass(frozen=True)
class Batching:
    """Deals draws to the ranks in turn, without ever listing a long epoch's steps."""

    size: int
    drop_last: bool = False
    pad: bool = True

    def count(self, total: int, ranks: Ranks) -> int:
        """How many steps this rank takes of a whole epoch."""
        full, rest = self._split(0, total, ranks)
        return len(full) + len(rest)

    def cuts(self, start: int, total: int, ranks: Ranks) -> Iterator[Cut]:
        full, rest = self._split(start, total, ranks)
        for first in full:
            yield Cut(self.size, first + full.step, last=False)
        for step in rest:
            yield Cut(len(step[ranks.rank :: ranks.world]), step.stop, step is rest[-1])

    def _split(self, start: int, total: int, ranks: Ranks) -> tuple[range, list[range]]:
        """Where the steps begin that are surely full, and the last few steps."""
        stride = ranks.world * self.size
        full = range(start, total - 2 * stride, stride)
        rest = steps(start + len(full) * stride, total, ranks.world, self.size, self.drop_last)
        return full, [step for step in rest if self.pad or len(step) > ranks.rank]


def steps(start: int, total: int, world: int, batch_size: int, drop_last: bool) -> list[range]:
    """The draws of each step, for all ranks together, from draw `start` on."""
    stride = world * batch_size
    if drop_last:
        return [range(at, at + stride) for at in range(start, total - stride + 1, stride)]
    cuts = [*range(start, total, stride), total]
    if len(cuts) > 2 and total - cuts[-2] < world and batch_size > 1:
        # The last step would leave a rank without a sample, so each brings one from the step
        # before. Otherwise it would take a filler, and validation would count that twice.
        cuts[-2] -= world
    return [range(first, end) for first, end in pairwise(cuts)]
