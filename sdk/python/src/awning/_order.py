"""What a schedule needs of an order, whether the proxy chooses it or the caller."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch

from ._batching import Batching, Cut
from ._ranks import Ranks
from ._run import Run

PLAN_IS_GONE = ("PlanConflict", "PlanDropped")


class Draws(NamedTuple):
    ids: torch.Tensor
    weights: torch.Tensor


@dataclass(frozen=True)
class Position:
    """`consumed` draws into an epoch. Ranks in step have consumed a prefix of the epoch.

    `plan` belongs to the order. It is `None` before the epoch has been planned, and after its end.
    """

    epoch: int
    consumed: int = 0
    plan: Any = None

    @property
    def finished(self) -> bool:
        return self.consumed > 0 and self.plan is None


class Order(Protocol):
    """The methods stand in the order in which a pass calls them."""

    def settings(self) -> Sequence[Mapping[str, Any]]:
        """For each part, the fields of `/job` that say how to sample."""

    def interleaving(self) -> list[int] | None:
        """What decides which part each draw comes from. Ranks must agree in it."""

    def count(self, batching: Batching, ranks: Ranks) -> int:
        """How many steps this rank takes of a whole epoch."""

    def prepare(self, start: Position, ranks: Ranks) -> Position:
        """`start` with what is known of its plan without the proxy. All ranks call it together."""

    def settle(self, run: Run, start: Position, ranks: Ranks, places: Any) -> Any:
        """Have the proxy hold the plan, and return it. The first rank calls this."""

    def fetch(self, run: Run, start: Position, ranks: Ranks) -> Any:
        """The plan that the first rank has settled. The other ranks call this."""

    def digests(self, plan: Any) -> list[str | None]:
        """What must be the same on every rank, where it is known."""

    def total(self, plan: Any) -> int:
        """How many draws the epoch has, for all ranks together."""

    def goes_on(self, plan: Any) -> bool:
        """Whether the plan is only a stretch of its epoch. `prepare` then gives the next."""

    def cuts(self, start: Position, batching: Batching, ranks: Ranks) -> Iterator[Cut]:
        """This rank's steps from `start` on."""

    def share(self, run: Run, start: Position, ranks: Ranks) -> Iterator[Draws]:
        """This rank's draws from `start` on, as indices, in runs of any length."""

    def consumed_after(self, start: Position, ranks: Ranks, own: int) -> int:
        """Where the epoch stands once each rank has taken `own` draws, one to a step."""

    def follow(self, run: Run, start: Position, consumed: int, ranks: Ranks) -> None:
        """Give the proxy the plan again, and say how far the pass has come, for prefetch."""

    def save(self, plan: Any) -> dict[str, Any] | None:
        """What a checkpoint must hold of `plan`, and of the order itself."""

    def restore(self, saved: Mapping[str, Any] | None) -> Any:
        """The plan that `save` was given."""


class Cursor:
    """Takes draws by the count, from runs of any length."""

    def __init__(self, runs: Iterator[Draws]) -> None:
        self._runs = runs
        self._run = Draws(torch.empty(0, dtype=torch.long), torch.empty(0))
        self._length = self._at = 0

    def take(self, count: int) -> Draws:
        first = self._at
        self._at += count
        if self._at <= self._length:
            ids, weights = self._run
            return Draws(ids.narrow_copy(0, first, count), weights.narrow_copy(0, first, count))
        return self._take_across_runs(first)

    def _take_across_runs(self, first: int) -> Draws:
        ids, weights = [self._run.ids[first:]], [self._run.weights[first:]]
        while (missing := self._at - self._length) > 0:
            self._run, self._at = next(self._runs), missing
            self._length = len(self._run.ids)
            ids.append(self._run.ids[:missing])
            weights.append(self._run.weights[:missing])
        return Draws(torch.cat(ids), torch.cat(weights))
