"""A minibatch's handle, and the count of those that await a report."""

from collections.abc import Sequence
from typing import Any

import torch

from ._losses import check_losses, weighted_mean
from ._order import Draws, Position
from ._schedule import Schedule

Kept = torch.Tensor | Sequence[int] | Sequence[bool]


class Batch:
    """A minibatch that knows its samples. Made by `DataLoader.batches`.

    Attributes:
        data: What iterating over the loader would give.
        ids: The samples' indices in the dataset.
        weights: What `report` multiplies their losses by.
        filler: True if its one sample is there only to keep this rank in step. It weighs 0.
    """

    def __init__(
        self,
        schedule: Schedule,
        data: Any,
        draws: Draws,
        filler: bool,
        blanks: list[int],
        end: Position,
    ) -> None:
        self.data = data
        self.ids, self.weights = draws
        self.filler = filler
        self._schedule = schedule
        self._blanks = blanks
        self._end = end
        self._reported = False
        self._debts: _Debts | None = None

    @property
    def keys(self) -> list[str]:
        return self._schedule.layout.keys(self.ids.tolist())

    def __len__(self) -> int:
        return len(self.ids)

    def report(self, losses: torch.Tensor, kept: Kept | None = None) -> torch.Tensor:
        """Send these samples' losses in the background, and return their weighted mean.

        Where `collate_fn` drops samples, `kept` gives the places of the others in the batch, or a
        mask. It is not needed if just those were dropped that are `None` or hold it in a tuple.
        """
        ids, weights = self.ids, self.weights
        if kept is None and self._blanks and _length(losses) == len(self) - len(self._blanks):
            kept = [place for place in range(len(self)) if place not in self._blanks]
        if kept is not None:
            places = torch.as_tensor(kept, device="cpu") if len(kept) else torch.arange(0)
            ids, weights = ids[places], weights[places]
        count = ids.numel()
        check_losses(losses, count)
        if self._reported:
            raise RuntimeError("this batch has been reported already")
        if count and not self.filler:
            self._schedule.report(ids, losses)
        self._reported = True
        if self._debts:
            self._debts.count = max(0, self._debts.count - 1)
        return weighted_mean(losses, weights) if count else losses.sum()


class _Debts:
    """How many batches await a report."""

    def __init__(self, count: int = 0) -> None:
        self.count = count


class Ledger:
    """The batches that await a report, which says whether `DataLoader.report` can be sure."""

    def __init__(self) -> None:
        self._debts = _Debts()
        self._latest: Batch | None = None
        self._implicit = False
        self._complete = False

    def begin_pass(self) -> None:
        # A pass that was broken off owes nothing. One that gave its last batch may have given it
        # to a reader that runs ahead across epochs.
        self._debts = _Debts(self._debts.count if self._implicit and self._complete else 0)
        self._latest, self._implicit, self._complete = None, False, False

    def hand_out(self, batch: Batch) -> None:
        self._debts.count += 1
        batch._debts = self._debts
        self._latest, self._complete = batch, batch._end.finished

    def only_open_batch(self) -> Batch:
        if self._debts.count == 0:
            raise RuntimeError("no batch awaits a report: call report once for each batch")
        if self._debts.count > 1 or self._latest is None or self._latest._reported:
            raise RuntimeError(
                "cannot tell which batch these losses belong to, because batches were read ahead "
                "or a report was skipped. "
                "Iterate over loader.batches() and call batch.report(losses)"
            )
        self._implicit = True
        return self._latest


def _length(losses: object) -> int | None:
    return len(losses) if isinstance(losses, torch.Tensor) and losses.dim() else None
