"""The caller's own order, which the proxy is told of so that it can prefetch along it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import torch

from ._batching import Batching, Cut
from ._errors import AwningError
from ._layout import Layout, Numbers, as_numbers
from ._log import logger
from ._order import PLAN_IS_GONE, Draws, Position
from ._random import RandomState, capture, drawing_from
from ._ranks import Ranks
from ._run import Run

# How many draws the proxy is told of at a time.
_PIECE = 1 << 18
# A sampler that states no length and goes on past this is taken to be endless.
_MOST_UNSTATED = 1 << 24


@dataclass(frozen=True)
class Listed:
    """An epoch's indices for all ranks: step after step, and within a step rank after rank.

    `sizes` has each batch's size, by step and rank. Without it the ranks take the draws in turn.
    """

    indices: Numbers
    sizes: torch.Tensor | None = None
    batch_size: int | None = None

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
        self._random: list[RandomState] = []  # By rank, after the latest order was drawn.
        self._is_restored = False

    def settings(self) -> Sequence[Mapping[str, Any]]:
        return [{"sampling": "uniform"}] * len(self._layout.parts)

    def count(self, batching: Batching, ranks: Ranks) -> int:
        if self._batches is None:
            return batching.count(self._layout.total, ranks)
        return len(self._batches)  # type: ignore[arg-type]

    def prepare(self, start: Position, ranks: Ranks) -> Listed:
        plan: Listed | None = start.plan
        if plan is None:
            return Listed(range(self._layout.total)) if self._batches is None else self._draw(ranks)
        if plan.sizes is None:
            return plan
        if (plan.sizes.shape[1], plan.batch_size) == (ranks.world, self._batch_size):
            return plan
        if self._batch_size is None:
            raise ValueError(
                f"the checkpoint stands in an epoch of batches for {plan.sizes.shape[1]} ranks, "
                f"which a batch_sampler cannot go on with on {ranks.world}"
            )
        return replace(plan, sizes=None)

    def settle(self, run: Run, start: Position, ranks: Ranks, places: Any) -> Listed:
        self._install(run, start, start.consumed)
        return self.fetch(run, start, ranks)

    def fetch(self, run: Run, start: Position, ranks: Ranks) -> Listed:
        plan: Listed = start.plan
        return plan

    def total(self, plan: Listed) -> int:
        return len(plan.indices)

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
        saved: dict[str, Any] = {"random": list(self._random)}
        if plan is None:
            return saved if self._random else None
        indices = None if self._batches is None else plan.indices
        return saved | {"indices": indices, "sizes": plan.sizes, "batch_size": plan.batch_size}

    def restore(self, saved: Mapping[str, Any] | None) -> Listed | None:
        saved = saved or {"random": []}
        if "random" not in saved:
            raise ValueError("the checkpoint stands in an epoch whose order the proxy chose")
        if "indices" in saved and (saved["indices"] is None) != (self._batches is None):
            raise ValueError("a sampler= cannot be added or taken away within an epoch")
        self._random = [[state.cpu() for state in rank] for rank in saved["random"]]
        self._is_restored = True
        if "indices" not in saved:
            return None
        if saved["indices"] is None:
            return Listed(range(self._layout.total))
        sizes = None if saved["sizes"] is None else saved["sizes"].cpu()
        return Listed(saved["indices"].cpu(), sizes, saved["batch_size"])

    def _draw(self, ranks: Ranks) -> Listed:
        """Every rank learns every rank's order, so that one rank's checkpoint serves all."""
        state = self._random[ranks.rank] if len(self._random) == ranks.world else None
        with drawing_from(self._batches, state, self._is_restored):
            batches = self._list_batches()
            after = capture(self._batches)
        self._is_restored = False
        own = as_numbers(list(chain.from_iterable(batches)), self._layout.total, "the sampler")
        mine = (_tensor(own), torch.tensor(list(map(len, batches)), dtype=torch.long), after)
        gathered = ranks.gather(mine) if ranks.world > 1 else {0: mine}
        indices, sizes, states = zip(*(gathered[rank] for rank in range(ranks.world)), strict=True)
        if ranks.rank == 1 and not self._random and torch.equal(indices[0], indices[1]):
            logger.warning(
                "ranks 0 and 1 draw the same samples, since a sampler's order is not split. "
                "Give each rank's sampler another seed, or use a DistributedSampler"
            )
        self._random = list(states)
        steps = torch.cat([torch.repeat_interleave(it) for it in sizes])
        by_step = torch.cat(indices)[steps.argsort(stable=True)]
        return Listed(by_step, torch.nn.utils.rnn.pad_sequence(list(sizes)), self._batch_size)

    def _list_batches(self) -> list[list[int]]:
        assert self._batches is not None
        is_sized = isinstance(getattr(self._batches, "sampler", self._batches), Sized)
        batches, draws = [], 0
        for batch in self._batches:
            batches.append(list(batch))
            draws += len(batches[-1])
            if draws > _MOST_UNSTATED and not is_sized:
                raise ValueError(
                    f"the sampler has no length and gave over {_MOST_UNSTATED:,} indices. Each "
                    "epoch's order is drawn before its first batch, so an epoch must end"
                )
        return batches

    def _install(self, run: Run, start: Position, consumed: int) -> None:
        """Tell each job of its draws in the piece that holds draw `consumed`."""
        plan: Listed = start.plan
        piece, done = divmod(consumed, _PIECE)
        number = start.epoch * -(-len(plan.indices) // _PIECE) + piece
        indices = _tensor(plan.indices[piece * _PIECE : (piece + 1) * _PIECE])
        for part, job in zip(self._layout.parts, run.jobs, strict=True):
            places, ids = part.find(indices)
            read = int((places < done).sum())
            if read < len(ids):
                fields = {"epoch": number, "ids": ids.tolist(), "start": read}
                job._plan(fields | {"count": 1, "from": read})


def _tensor(numbers: Numbers) -> torch.Tensor:
    if isinstance(numbers, range):
        return torch.arange(numbers.start, max(numbers.start, numbers.stop))
    return numbers
