"""The caller's own order, which the proxy is told of so that it can prefetch along it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import torch

from ._batching import Batching, Cut
from ._drawing import Bookmark, Drawing, Drawn
from ._errors import AwningError
from ._layout import Layout, Numbers, as_numbers
from ._log import logger
from ._order import PLAN_IS_GONE, Draws, Position
from ._random import RandomState
from ._ranks import Ranks
from ._run import Run

# How many draws the proxy is told of at a time.
_PIECE = 1 << 18


@dataclass(frozen=True)
class Listed:
    """An epoch's indices for all ranks: step after step, and within a step rank after rank.

    `number` is what the proxy calls the plan of the first piece. `sizes` has each batch's size, by
    step and rank. Without it the ranks take the draws in turn. Where this is only a stretch of the
    epoch, `bookmarks` says where each rank's sampler goes on.
    """

    indices: Numbers
    number: int
    sizes: torch.Tensor | None = None
    batch_size: int | None = None
    bookmarks: tuple[Bookmark, ...] = ()

    def before(self, step: int) -> int:
        assert self.sizes is not None
        return int(self.sizes[:step].sum())

    def steps_in(self, consumed: int) -> int:
        assert self.sizes is not None
        return int((self.sizes.sum(1).cumsum(0) <= consumed).sum()) if consumed else 0


class OwnOrder:
    """An `Order`.

    Args:
        batches: Gives this rank's batches of indices. With `None` the order is the dataset's.
        batch_size: Their size, if they are cut from a sampler's indices.
    """

    def __init__(
        self, layout: Layout, batches: Iterable[Sequence[int]] | None, batch_size: int | None
    ) -> None:
        self._layout = layout
        self._batches = batches
        self._batch_size = batch_size
        self._drawing = None if batches is None else Drawing(batches, batch_size)
        self._next_number = 0
        self._random: list[RandomState] = []  # By rank, after the latest order was drawn.
        self._is_restored = False

    def settings(self) -> Sequence[Mapping[str, Any]]:
        return [{"sampling": "uniform"}] * len(self._layout.parts)

    def interleaving(self) -> None:
        return None

    def count(self, batching: Batching, ranks: Ranks) -> int:
        if self._batches is None:
            return batching.count(self._layout.total, ranks)
        return len(self._batches)  # type: ignore[arg-type]

    def prepare(self, start: Position, ranks: Ranks) -> Position:
        plan: Listed | None = start.plan
        if plan is None:
            return replace(start, plan=self._begin_epoch(start.epoch, ranks))
        if plan.sizes is None:
            return start
        world = plan.sizes.shape[1]
        if (world, plan.batch_size) == (ranks.world, self._batch_size):
            if plan.bookmarks and start.consumed == len(plan.indices):
                return Position(start.epoch, 0, self._next_stretch(plan, ranks))
            return start
        if self._batch_size is None or plan.bookmarks:
            raise ValueError(
                f"the checkpoint stands in an epoch of batches for {world} ranks. A batch_sampler, "
                "or a sampler that is endless or very long, must go on with as many ranks and "
                "the same batch size"
            )
        return replace(start, plan=replace(plan, sizes=None))

    def settle(self, run: Run, start: Position, ranks: Ranks, places: Any) -> Listed:
        self._install(run, start, start.consumed)
        return self.fetch(run, start, ranks)

    def fetch(self, run: Run, start: Position, ranks: Ranks) -> Listed:
        plan: Listed = start.plan
        return plan

    def digests(self, plan: object) -> list[str | None]:
        return []

    def total(self, plan: Listed) -> int:
        return len(plan.indices)

    def goes_on(self, plan: Listed) -> bool:
        return bool(plan.bookmarks)

    def cuts(self, start: Position, batching: Batching, ranks: Ranks) -> Iterator[Cut]:
        plan: Listed = start.plan
        if plan.sizes is None:
            return batching.cuts(start.consumed, len(plan.indices), ranks)
        ends = plan.sizes.sum(1).cumsum(0).tolist()
        own = plan.sizes[:, ranks.rank].tolist()
        steps = [step for step in range(plan.steps_in(start.consumed), len(own)) if own[step]]
        return (Cut(own[step], ends[step], step == steps[-1]) for step in steps)

    def share(self, run: Run, start: Position, ranks: Ranks) -> Iterator[Draws]:
        plan: Listed = start.plan
        owners = None
        if plan.sizes is not None:
            owners = torch.repeat_interleave(plan.sizes.flatten()) % ranks.world
        for piece in range(start.consumed // _PIECE * _PIECE, len(plan.indices), _PIECE):
            first, stop = max(piece, start.consumed), piece + _PIECE
            if first > start.consumed and ranks.rank == 0:
                self.follow(run, start, first, ranks)
            ids = _tensor(plan.indices[first:stop])
            if owners is None:
                ids = ids[(start.consumed + ranks.rank - first) % ranks.world :: ranks.world]
            else:
                ids = ids[owners[first:stop] == ranks.rank]
            yield Draws(ids, torch.ones(len(ids)))

    def consumed_after(self, start: Position, ranks: Ranks, own: int) -> int:
        plan: Listed = start.plan
        if plan.sizes is None:
            return start.consumed + own * ranks.world
        return plan.before(plan.steps_in(start.consumed) + own)

    def follow(self, run: Run, start: Position, consumed: int, ranks: Ranks) -> None:
        try:
            self._install(run, start, consumed)
        except AwningError as error:
            if error.code not in PLAN_IS_GONE:
                raise
            logger.warning("some of this epoch goes without prefetch: %s", error)

    def save(self, plan: Listed | None) -> dict[str, Any] | None:
        saved: dict[str, Any] = {"random": list(self._random), "next_number": self._next_number}
        if plan is None:
            return saved if self._random else None
        return saved | {
            "indices": None if self._drawing is None else plan.indices,
            "number": plan.number,
            "sizes": plan.sizes,
            "batch_size": plan.batch_size,
            "bookmarks": [list(bookmark) for bookmark in plan.bookmarks],
        }

    def restore(self, saved: Mapping[str, Any] | None) -> Listed | None:
        saved = saved or {"random": [], "next_number": 0}
        if "random" not in saved:
            raise ValueError("the checkpoint stands in an epoch whose order the proxy chose")
        if "indices" in saved and (saved["indices"] is None) != (self._drawing is None):
            raise ValueError("a sampler= cannot be added or taken away within an epoch")
        self._random = [_on_cpu(state) for state in saved["random"]]
        self._next_number = saved["next_number"]
        self._is_restored = True
        if "indices" not in saved:
            return None
        if self._drawing is None:
            return Listed(range(self._layout.total), saved["number"])
        self._drawing.forget()
        sizes = None if saved["sizes"] is None else saved["sizes"].cpu()
        marks = tuple(Bookmark(steps, _on_cpu(state)) for steps, state in saved["bookmarks"])
        return Listed(saved["indices"].cpu(), saved["number"], sizes, saved["batch_size"], marks)

    def _begin_epoch(self, epoch: int, ranks: Ranks) -> Listed:
        if self._drawing is None:
            return Listed(range(self._layout.total), epoch * _pieces(self._layout.total))
        state = self._random[ranks.rank] if len(self._random) == ranks.world else None
        self._next_number = max(self._next_number, epoch)
        return self._share_out(self._drawing.begin(state, self._is_restored, ranks.world), ranks)

    def _next_stretch(self, plan: Listed, ranks: Ranks) -> Listed:
        assert self._drawing is not None
        bookmark, state = plan.bookmarks[ranks.rank], self._random[ranks.rank]
        return self._share_out(self._drawing.go_on(bookmark, state, ranks.world), ranks)

    def _share_out(self, drawn: Drawn, ranks: Ranks) -> Listed:
        """Every rank learns every rank's order, so that one rank's checkpoint serves all."""
        self._is_restored = False
        listed = list(chain.from_iterable(drawn.batches))
        own = _tensor(as_numbers(listed, self._layout.total, "the sampler"))
        own_sizes = torch.tensor(list(map(len, drawn.batches)), dtype=torch.long)
        mine = (own, own_sizes, drawn.random, drawn.bookmark, drawn.goes_on)
        gathered = ranks.gather(mine) if ranks.world > 1 else {0: mine}
        by_rank = (gathered[rank] for rank in range(ranks.world))
        indices, sizes, states, bookmarks, go_on = zip(*by_rank, strict=True)
        if ranks.rank == 1 and not self._random and torch.equal(indices[0], indices[1]):
            logger.warning(
                "ranks 0 and 1 draw the same samples, since a sampler's order is not split. "
                "Give each rank's sampler another seed, or use a DistributedSampler"
            )
        self._random = list(states)
        steps = torch.cat([torch.repeat_interleave(it) for it in sizes])
        by_step = torch.cat(indices)[steps.argsort(stable=True)]
        number = self._next_number
        self._next_number += _pieces(len(by_step))
        table = torch.nn.utils.rnn.pad_sequence(list(sizes))
        return Listed(by_step, number, table, self._batch_size, bookmarks if any(go_on) else ())

    def _install(self, run: Run, start: Position, consumed: int) -> None:
        """Tell each job of its draws in the piece that holds draw `consumed`."""
        plan: Listed = start.plan
        piece, done = divmod(consumed, _PIECE)
        indices = _tensor(plan.indices[piece * _PIECE : (piece + 1) * _PIECE])
        for part, job in zip(self._layout.parts, run.jobs, strict=True):
            places, ids = part.find(indices)
            read = int((places < done).sum())
            if read < len(ids):
                fields = {"epoch": plan.number + piece, "ids": ids.tolist(), "start": read}
                job._plan(fields | {"count": 1, "from": read})


def _tensor(numbers: Numbers) -> torch.Tensor:
    if isinstance(numbers, range):
        return torch.arange(numbers.start, max(numbers.start, numbers.stop))
    return numbers


def _pieces(draws: int) -> int:
    return -(-draws // _PIECE)


def _on_cpu(state: RandomState) -> RandomState:
    return [it.cpu() for it in state]
