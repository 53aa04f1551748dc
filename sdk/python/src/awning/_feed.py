"""One part's draws in an epoch, from the plans of its job.

A part that has more draws than samples goes round in *laps*, each with a plan. Every plan of an
epoch is frozen before the epoch's first draw, so ranks agree and a checkpoint can hold them all.
Of a paced plan only the order is, and a checkpoint also holds what has been handed out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ._errors import AwningError
from ._job import Job
from ._log import logger
from ._order import PLAN_IS_GONE, Draws
from ._paced import HandedOut, pieces
from ._plan import Plan
from ._ranks import Ranks

# The proxy keeps three plans of a job. Further laps take them again, in turn.
_MOST_PLANS = 3
# How many of a rank's draws come in one piece, where a plan is too long to hold.
_PIECE = 1 << 18
# Shorter laps pass too quickly for prefetch to follow them.
_SHORTEST_FOLLOWED = 64


@dataclass(frozen=True)
class Lap:
    """A frozen plan: in the proxy's compact form, or with its draws listed, or both."""

    policy: str
    planned_distinct: float
    saved: str | None = None
    draws: Draws | None = None
    handed: HandedOut | None = None
    """Given if the plan is paced. It grows as the pass goes on."""
    digest: str | None = None
    """Of its order, unless it came from a checkpoint."""

    @property
    def distinct(self) -> float:
        return self.handed.distinct if self.handed else self.planned_distinct

    def to_state(self) -> dict[str, Any]:
        state = {"policy": self.policy, "distinct": self.distinct, "saved": self.saved}
        if self.handed:
            return state | {"stretches": self.handed.stretches}
        if self.saved is None and self.draws:
            return state | {"ids": self.draws.ids, "weights": self.draws.weights}
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Lap":
        draws = None
        if "ids" in state:
            draws = Draws(state["ids"].cpu().long(), state["weights"].cpu())
        distinct = state.get("distinct", 1.0)
        handed = HandedOut(state["stretches"], distinct) if "stretches" in state else None
        return cls(state["policy"], distinct, state.get("saved"), draws, handed)


def plans_per_epoch(quota: int, size: int) -> int:
    return min(_MOST_PLANS, -(-quota // size))


class Feed:
    """Hands out the `quota` draws of one epoch, from draw `start` on, dealt to `ranks`."""

    def __init__(self, job: Job, quota: int, epoch: int, start: int, ranks: Ranks) -> None:
        self._job = job
        self._quota = quota
        self._plans = plans_per_epoch(quota, len(job))
        self._first_number = epoch * self._plans
        self._start = start
        self._ranks = ranks

    def settle(self, laps: Sequence[Lap] | None, places: Any) -> None:
        """Have the proxy make the epoch's plans, or take `laps` as them."""
        for lap in range(self._plans):
            at = self._start % len(self._job) if self._plans == 1 else 0
            self._request(lap, laps[lap] if laps else None, at, places=places)

    def fetch(self, laps: Sequence[Lap] | None) -> list[Lap]:
        return [self._fetch(lap, laps[lap] if laps else None) for lap in range(self._plans)]

    def follow(self, laps: Sequence[Lap], consumed: int) -> None:
        """Give the proxy the plan that holds draw `consumed`, and have it prefetch from there."""
        if consumed >= self._quota:
            return
        lap, at = divmod(consumed, len(self._job))
        try:
            self._request(lap, laps[lap % self._plans], at)
        except AwningError as error:
            if error.code not in PLAN_IS_GONE:
                raise
            logger.warning("the rest of this epoch goes without prefetch: %s", error)

    def share(self, laps: Sequence[Lap]) -> Iterator[Draws]:
        """This rank's draws, as ids. The proxy hears of each lap as it begins."""
        size, world = len(self._job), self._ranks.world
        lap, at = divmod(self._start, size)
        while lap * size < self._quota:
            plan = laps[lap % self._plans]
            if plan.handed and plan.saved:
                if self._plans > 1 and size >= _SHORTEST_FOLLOWED:
                    self.follow(laps, lap * size + at)
                yield from pieces(self._job, plan.saved, plan.handed, self._fields(lap, None, at))
            elif plan.draws is None:
                for first in range(at, size, _PIECE * world):
                    yield _tensors(self._piece(lap, plan, first, _PIECE))
            else:
                if self._plans > 1 and size >= _SHORTEST_FOLLOWED:
                    self.follow(laps, lap * size + at)
                own = slice(at + self._ranks.rank, None, world)
                yield Draws(plan.draws.ids[own], plan.draws.weights[own])
            lap, at = lap + 1, 0

    def _fetch(self, lap: int, known: Lap | None) -> Lap:
        job, number = self._job, self._number(lap)
        if known and (known.draws or known.handed or not job._scored):
            return known
        saved = {} if known else job._save_plan(number)
        if "stretches" in saved:
            handed = HandedOut(saved["stretches"])
            return Lap(saved["policy"], 1.0, saved["plan"], None, handed, saved.get("digest"))
        if job._scored:
            plan = job.plan(number)
            draws = _tensors(plan)
        else:
            at = self._start % len(job) if self._plans == 1 else 0
            plan, draws = self._piece(lap, None, at, 1), None
        if known:
            return replace(known, draws=draws)
        return Lap(plan.policy, plan.distinct, saved.get("plan"), draws, None, saved.get("digest"))

    def _request(self, lap: int, known: Lap | None, at: int, places: Any = None) -> None:
        if not self._job._scored:
            self._piece(lap, known, at, 1, places)
            return
        fields = self._fields(lap, known, at, places)
        if self._job._has_pieces:
            fields |= {"count": 1, "from": at}  # Without `from`, it could be taken for a look.
        if known and known.saved is None and known.draws:
            fields["ids"] = known.draws.ids.tolist()
            if not bool((known.draws.weights == 1).all()):
                fields["weights"] = known.draws.weights.tolist()
        try:
            self._job._plan(fields)
        except AwningError as error:
            if error.code != "TooLarge" or not (known and known.draws):
                raise
            logger.warning("the rest of this epoch may go without prefetch: %s", error)

    def _piece(self, lap: int, known: Lap | None, at: int, count: int, places: Any = None) -> Plan:
        """Each request carries the plan, so a proxy that has lost it cannot make up another."""
        began = min(at, max(0, self._start - lap * len(self._job)))
        fields = self._fields(lap, known, at, places)
        return self._job._plan(fields | {"count": count, "from": began})

    def _fields(self, lap: int, known: Lap | None, at: int, places: Any = None) -> dict[str, Any]:
        fields: dict[str, Any] = {"epoch": self._number(lap), "start": at}
        fields |= {"rank": self._ranks.rank, "world": self._ranks.world}
        if known and known.saved:
            fields["plan"] = known.saved
            if known.handed:
                fields["stretches"] = known.handed.stretches
        elif places and not known:
            fields["places"] = places
        return fields

    def _number(self, lap: int) -> int:
        """What the proxy knows this lap's plan as: its `epoch`."""
        return self._first_number + lap % self._plans


def _tensors(plan: Plan) -> Draws:
    if not plan.ids:
        return Draws(torch.empty(0, dtype=torch.long), torch.empty(0))
    # Ids have no sign, and PyTorch has few operations on such types.
    ids = torch.frombuffer(plan.ids, dtype=torch.int32).long() & 0xFFFF_FFFF
    return Draws(ids, torch.frombuffer(plan.weights, dtype=torch.float32).clone())
