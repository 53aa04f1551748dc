"""Which part each draw of an epoch comes from.

The epoch is cut into blocks. Each block holds the parts in their shares, in a shuffled order. All
of it follows from the quotas and a seed, so any place in the epoch is found without a list.
"""

import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence

import torch

from ._order import Cursor, Draws

_SMALLEST_BLOCK, _LARGEST_BLOCK = 64, 16_384
_BLOCKS = 1024


class Interleaving:
    def __init__(self, quotas: Sequence[int], seed: int, epoch: int) -> None:
        self._quotas = quotas
        self._seed = f"{seed} {epoch}"
        total = sum(quotas)
        block = max(_SMALLEST_BLOCK * len(quotas), min(_LARGEST_BLOCK, total // _BLOCKS))
        self._blocks = -(-total // block)

    def taken(self, consumed: int) -> list[int]:
        """How many of the first `consumed` draws each part gives."""
        block, before = self._block_of(consumed)
        if block == self._blocks:
            return before
        parts = self._parts_of(block)[: consumed - sum(before)]
        within = parts.bincount(minlength=len(before)).tolist()
        return [a + b for a, b in zip(before, within, strict=True)]

    def merge(self, feeds: Sequence[Cursor], start: int) -> Iterator[Draws]:
        """The draws from `start` on, given each part's own from there."""
        first, before = self._block_of(start)
        for block in range(first, self._blocks):
            parts = self._parts_of(block)[start - sum(before) if block == first else 0 :]
            counts = parts.bincount(minlength=len(feeds)).tolist()
            runs = [feed.take(count) for feed, count in zip(feeds, counts, strict=True) if count]
            if runs:
                places = parts.argsort(stable=True).argsort()
                ids, weights = (torch.cat(column)[places] for column in zip(*runs, strict=True))
                yield Draws(ids, weights)

    def _before(self, block: int) -> list[int]:
        return [quota * block // self._blocks for quota in self._quotas]

    def _block_of(self, draw: int) -> tuple[int, list[int]]:
        blocks = range(self._blocks + 1)
        block = bisect_right(blocks, draw, key=lambda it: sum(self._before(it))) - 1
        return block, self._before(block)

    def _parts_of(self, block: int) -> torch.Tensor:
        counts = torch.tensor(self._before(block + 1)) - torch.tensor(self._before(block))
        parts = torch.repeat_interleave(counts)
        seed = random.Random(f"{self._seed} {block}").getrandbits(63)
        return parts[torch.randperm(len(parts), generator=torch.Generator().manual_seed(seed))]
