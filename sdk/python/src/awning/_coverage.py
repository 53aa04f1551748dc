"""Which samples a run has drawn so far, for the lines that each epoch logs."""

import torch

from ._feed import Lap
from ._layout import Layout, pick


class Coverage:
    """It keeps a flag for each sample, unless a part is too large for its plans to be listed."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        is_listed = all(part.index._scored for part in layout.parts)
        self.seen = torch.zeros(layout.total if is_listed else 0, dtype=torch.bool)
        self._plan: list[list[Lap]] = []  # The latest epoch's.
        self._listed_share: float | None = None

    @property
    def is_partial(self) -> bool:
        """Whether a policy has left samples out of the latest epoch."""
        return any(lap.distinct < 1 for lap in self._laps)

    @property
    def repeats(self) -> str:
        """Describes the latest epoch's."""
        if not self._plan:
            return ""
        if self._share == 1:
            return "no repeats"
        if not self.is_partial:
            why = "to hold the shares of a Mix"
        elif self._is_paced:
            why = f"by {self._policies} because the origin could not keep up"
        else:
            why = f"by {self._policies} to save fetches"
        return f"{1 - self._share:.1%} repeats, made {why}"

    def add(self, plan: list[list[Lap]]) -> str:
        """Count an epoch in, and describe it."""
        layout, self._plan, self._listed_share = self._layout, plan, None
        if self._is_paced:
            return f"{self._policies} draws from {layout.total:,} samples as the pass goes on"
        drawn = torch.zeros_like(self.seen)
        if not len(drawn):
            return f"{self._policies} draws {self._share:.1%} of {layout.total:,} samples"
        for part, laps, quota in zip(layout.parts, plan, layout.quotas, strict=True):
            for number, lap in enumerate(laps):
                if lap.draws:
                    drawn[pick(part.indices, lap.draws.ids[: quota - number * len(part)])] = True
        self._listed_share = int(drawn.sum()) / layout.total
        self.seen |= drawn
        summary = f"{self._policies} draws {self._share:.1%} of {layout.total:,} samples"
        return f"{summary}; {int(self.seen.sum()) / layout.total:.1%} so far"

    @property
    def _laps(self) -> list[Lap]:
        return [lap for laps in self._plan for lap in laps]

    @property
    def _policies(self) -> str:
        return " and ".join(sorted({lap.policy for lap in self._laps}))

    @property
    def _is_paced(self) -> bool:
        return any(lap.handed for lap in self._laps)

    @property
    def _share(self) -> float:
        """Of the samples that the latest epoch draws."""
        if self._listed_share is not None:
            return self._listed_share
        parts = zip(self._layout.parts, self._plan, self._layout.quotas, strict=True)
        distinct = sum(
            min(quota, len(part)) * max((lap.distinct for lap in laps), default=0)
            for part, laps, quota in parts
        )
        return distinct / self._layout.total
