"""Takes this rank's batches from the caller's sampler.

An epoch is drawn whole before its first batch. One that is very long, or of unknown length, is
drawn a *stretch* at a time, so a sampler may be endless.
"""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, islice
from typing import Any, NamedTuple

from ._random import RandomState, capture, drawing_from

_MOST_DRAWN_WHOLE = 1 << 24
# A stretch has about this many draws, for all ranks together.
_STRETCH = 1 << 18
# A `batch_sampler` does not say how large its batches are.
_USUAL_BATCH = 64


class Bookmark(NamedTuple):
    """A place in an epoch: `steps` batches on from when the random state was `random`."""

    steps: int
    random: RandomState


class Drawn(NamedTuple):
    batches: list[list[int]]
    random: RandomState
    """The random state after them."""
    bookmark: Bookmark
    goes_on: bool


class Drawing:
    def __init__(self, batches: Iterable[Sequence[int]], batch_size: int | None) -> None:
        self._batches = batches
        self._batch_size = batch_size or _USUAL_BATCH
        self._rest: Iterator[Sequence[int]] | None = None
        self._ahead: list[Sequence[int]] = []  # The batch that showed that the epoch goes on.
        self._steps = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rest": None}

    def forget(self) -> None:
        """Have `go_on` find its place again, as it must after a checkpoint was loaded."""
        self._rest = None

    def begin(self, random: RandomState | None, is_restored: bool, world: int) -> Drawn:
        """The first stretch of an epoch, drawn from `random` or else from the present state."""
        with drawing_from(self._batches, random, is_restored):
            start = capture(self._batches)
            self._open(0)
            return self._take(start, world)

    def go_on(self, bookmark: Bookmark, random: RandomState, world: int) -> Drawn:
        """The stretch after `bookmark`, where the random state was `random`."""
        if self._rest is not None and self._steps == bookmark.steps:
            with drawing_from(self._batches, random, is_restored=False):
                return self._take(bookmark.random, world)
        with drawing_from(self._batches, bookmark.random, is_restored=True):
            self._open(bookmark.steps)
            return self._take(bookmark.random, world)

    def _open(self, steps: int) -> None:
        self._rest = islice(self._batches, steps, None)
        self._ahead = []
        self._steps = steps

    def _take(self, start: RandomState, world: int) -> Drawn:
        assert self._rest is not None
        most = None if self._is_short() else -(-_STRETCH // (self._batch_size * world))
        batches = [list(batch) for batch in islice(chain(self._ahead, self._rest), most)]
        self._steps += len(batches)
        self._ahead = [list(batch) for batch in islice(self._rest, 1)]
        bookmark = Bookmark(self._steps, start)
        return Drawn(batches, capture(self._batches), bookmark, bool(self._ahead))

    def _is_short(self) -> bool:
        # PyTorch's `BatchSampler` has a `__len__` even where its sampler has none.
        sampler = getattr(self._batches, "sampler", self._batches)
        if not isinstance(self._batches, Sized) or not isinstance(sampler, Sized):
            return False
        return len(self._batches) * self._batch_size <= _MOST_DRAWN_WHOLE
