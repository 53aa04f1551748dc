"""The order that the proxy chooses: each part's plans, interleaved and dealt to the ranks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ._batching import Batching, Cut
from ._feed import Feed, Lap, plans_per_epoch
from ._interleaving import Interleaving
from ._layout import Layout, Part, pick
from ._order import Cursor, Draws, Position
from ._ranks import Ranks
from ._run import Run

Laps = list[list[Lap]]
"""An epoch's plan: the laps of each part."""


class ProxyOrder:
    """An `Order`.

    The proxy deals a single part to the ranks. Several parts it sees as if one rank read each,
    since the draws of a part do not fall to the ranks in turn.
    """

    def __init__(self, layout: Layout, settings: Mapping[str, Any]) -> None:
        self._layout = layout
        self._settings = settings
        self._is_single = len(layout.parts) == 1

    def settings(self) -> Sequence[Mapping[str, Any]]:
        by_part = []
        for number, part in enumerate(self._layout.parts):
            # Parts of one length would otherwise get the same shuffle.
            own = {**self._settings, "seed": self._settings["seed"] ^ (number << 32)}
            if "epochs" in own:
                own["epochs"] *= max(1, plans_per_epoch(self._layout.quotas[number], len(part)))
            by_part.append(own)
        return by_part

    def interleaving(self) -> list[int] | None:
        return None if self._is_single else [self._settings["seed"], *self._layout.quotas]

    def count(self, batching: Batching, ranks: Ranks) -> int:
        return batching.count(self._layout.total, ranks)

    def prepare(self, start: Position, ranks: Ranks) -> Position:
        return start

    def settle(self, run: Run, start: Position, ranks: Ranks, places: Any) -> Laps:
        for number, feed in enumerate(self._feeds(run, start, ranks)):
            feed.settle(start.plan and start.plan[number], places if self._is_single else None)
        return self.fetch(run, start, ranks)

    def fetch(self, run: Run, start: Position, ranks: Ranks) -> Laps:
        feeds = enumerate(self._feeds(run, start, ranks))
        return [feed.fetch(start.plan and start.plan[number]) for number, feed in feeds]

    def digests(self, plan: Laps) -> list[str | None]:
        return [lap.digest for laps in plan for lap in laps]

    def total(self, plan: Laps) -> int:
        return self._layout.total

    def goes_on(self, plan: Laps) -> bool:
        return False

    def cuts(self, start: Position, batching: Batching, ranks: Ranks) -> Iterator[Cut]:
        return batching.cuts(start.consumed, self._layout.total, ranks)

    def share(self, run: Run, start: Position, ranks: Ranks) -> Iterator[Draws]:
        feeds = zip(self._layout.parts, self._feeds(run, start, ranks), start.plan, strict=True)
        shares = [_as_indices(part, it.share(laps)) for part, it, laps in feeds]
        if self._is_single:
            yield from shares[0]
            return
        first = ranks.rank
        for ids, weights in self._merger(start).merge([*map(Cursor, shares)], start.consumed):
            yield Draws(ids[first :: ranks.world], weights[first :: ranks.world])
            first = (first - len(ids)) % ranks.world

    def consumed_after(self, start: Position, ranks: Ranks, own: int) -> int:
        return start.consumed + own * ranks.world

    def follow(self, run: Run, start: Position, consumed: int, ranks: Ranks) -> None:
        feeds, taken = self._feeds(run, start, ranks), self._taken(start, consumed)
        for feed, laps, count in zip(feeds, start.plan, taken, strict=True):
            feed.follow(laps, count)

    def save(self, plan: Laps | None) -> dict[str, Any] | None:
        if plan is None:
            return None
        laps = [[lap.to_state() for lap in laps] for laps in plan]
        return {"laps": laps, "interleaving": self.interleaving()}

    def restore(self, saved: Mapping[str, Any] | None) -> Laps | None:
        if saved and "indices" in saved:
            raise ValueError("the checkpoint stands in an epoch of a sampler= or shuffle=False")
        if saved is None or "laps" not in saved:
            return None
        if saved["interleaving"] != self.interleaving():
            raise ValueError("a Mix's weights and the seed cannot change within an epoch")
        return [[Lap.from_state(lap) for lap in laps] for laps in saved["laps"]]

    def _merger(self, start: Position) -> Interleaving:
        return Interleaving(self._layout.quotas, self._settings["seed"], start.epoch)

    def _taken(self, start: Position, consumed: int) -> list[int]:
        return [consumed] if self._is_single else self._merger(start).taken(consumed)

    def _feeds(self, run: Run, start: Position, ranks: Ranks) -> list[Feed]:
        readers = ranks if self._is_single else Ranks(0, 1)
        parts = zip(run.jobs, self._layout.quotas, self._taken(start, start.consumed), strict=True)
        return [Feed(job, quota, start.epoch, taken, readers) for job, quota, taken in parts]


def _as_indices(part: Part, runs: Iterator[Draws]) -> Iterator[Draws]:
    return (Draws(pick(part.indices, ids), weights) for ids, weights in runs)
