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
        self.is_partial = False  # A policy left samples out of the latest epoch.
        self.repeats = ""  # Describes the latest epoch's.

    def add(self, plan: list[list[Lap]]) -> str:
        """Count an epoch in, and describe it."""
        layout = self._layout
        policies = " and ".join(sorted({lap.policy for laps in plan for lap in laps}))
        drawn, distinct = torch.zeros_like(self.seen), 0.0
        for part, laps, quota in zip(layout.parts, plan, layout.quotas, strict=True):
            distinct += min(quota, len(part)) * max((lap.distinct for lap in laps), default=0)
            for number, lap in enumerate(laps):
                if lap.draws and len(drawn):
                    drawn[pick(part.indices, lap.draws.ids[: quota - number * len(part)])] = True
        self.is_partial = any(lap.distinct < 1 for laps in plan for lap in laps)
        now = (int(drawn.sum()) if len(drawn) else distinct) / layout.total
        why = f"by {policies} to save fetches" if self.is_partial else "to hold the shares of a Mix"
        self.repeats = f"{1 - now:.1%} repeats, made {why}" if now < 1 else "no repeats"
        summary = f"{policies} draws {now:.1%} of {layout.total:,} samples"
        if not len(drawn):
            return summary
        self.seen |= drawn
        return f"{summary}; {int(self.seen.sum()) / layout.total:.1%} so far"
