"""Plans and prefetch for a dataset that reads its own objects."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.utils.data

from ._batching import Batching
from ._choice import choose
from ._client import Client
from ._datasets import Dataset
from ._losses import check_losses, upload, weighted_mean
from ._order import Position
from ._schedule import Schedule


class Sampler(torch.utils.data.Sampler[int]):
    """Gives `torch.utils.data.DataLoader` indices into `keys`, which the proxy prefetches along.

    It takes the place of `shuffle=True` or `DistributedSampler`. The dataset should read through
    the same proxy, and return each sample's index along with it, for `report`.

    Args:
        url: `s3://bucket/folder`.
        keys: The dataset's keys, in its order. Without them, have the dataset use `sampler.keys`.
        sampler: Gives this rank's indices, in place of the proxy's plans.
        pad: Repeat a sample where a rank has one fewer than the others, so that no rank waits for
            ever in all-reduce. Pass False for validation.

    The other arguments are those of `Dataset` and `DataLoader`.
    """

    def __init__(
        self,
        url: str,
        *,
        keys: Iterable[str] | None = None,
        manifest: str | None = None,
        manifest_column: str | None = None,
        suffixes: str | Iterable[str] | None = None,
        sampling: str | None = None,
        params: Mapping[str, Any] | None = None,
        seed: int = 0,
        epochs: int | None = None,
        sampler: Iterable[int] | None = None,
        shuffle: bool | None = None,
        job: str | None = None,
        run: str | None = None,
        rank: int | None = None,
        world: int | None = None,
        pad: bool = True,
        client: Client | None = None,
    ) -> None:
        batches = None if sampler is None else torch.utils.data.BatchSampler(sampler, 1, False)
        choice = choose(sampling, params, seed, epochs, shuffle, batches, 1)
        self._data = Dataset(
            url,
            keys=keys,
            manifest=manifest,
            manifest_column=manifest_column,
            suffixes=suffixes,
            client=client,
        )
        self._schedule = Schedule(self._data, choice, job, run, rank, world)
        self._pad = pad and sampler is None
        self._weights = torch.ones(len(self._data))
        self._given = self._reported = 0
        # Where this pass's latest stretches start, each after so many of this rank's indices.
        self._starts: deque[tuple[int, Position]] = deque(maxlen=2)

    @property
    def keys(self) -> Sequence[str]:
        """The samples' keys, by index."""
        return self._data.keys

    @property
    def epoch(self) -> int:
        """The epoch under way, or between two the next one. A resumed run starts here."""
        if self._starts and 0 < self._reported < self._given:
            return self._starts[0][1].epoch  # Workers take the last index before it is trained on.
        return self._schedule.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Optional, since each pass counts one up."""
        self._schedule.set_epoch(epoch)
        self._starts.clear()

    def __len__(self) -> int:
        """How many indices a whole epoch has on this rank."""
        return self._schedule.order.count(Batching(1, pad=self._pad), self._schedule.ranks)

    def __iter__(self) -> Iterator[int]:
        self._starts.clear()
        self._given = self._reported = 0
        for start in self._schedule.stretches():
            self._starts.append((self._given, start))
            for sample_id in self._own_indices(start):
                self._schedule.repair()
                self._given += 1
                yield sample_id

    def report(self, ids: torch.Tensor | Sequence[int], losses: torch.Tensor) -> torch.Tensor:
        """Send a minibatch's per-sample losses in the background; return their weighted mean."""
        ids = torch.as_tensor(ids)
        if ids.dim() != 1 or ids.is_floating_point():
            raise ValueError("report needs the batch's indices first, then its losses")
        check_losses(losses, len(ids))
        if ids.is_cpu and len(ids) and not 0 <= int(ids.min()) <= int(ids.max()) < len(self.keys):
            raise IndexError(f"the indices must lie within the {len(self.keys)} samples")
        self._schedule.report(ids, losses)
        self._reported += len(ids)
        self._weights = upload(self._weights, ids.device)
        return weighted_mean(losses, self._weights[ids])

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Where the run is, once this rank has trained on `consumed` samples of this pass.

        A sampler cannot see how far its loader has read ahead, so by default it counts the
        samples that were reported.
        """
        schedule = self._schedule
        if not self._starts:
            return schedule.state_dict(schedule.position)
        if consumed is None and self._given and not self._reported:
            raise RuntimeError("nothing has been reported in this pass: say state_dict(consumed=)")
        own = self._reported if consumed is None else consumed
        before, start = self._starts[-1] if own >= self._starts[-1][0] else self._starts[0]
        draws = schedule.order.consumed_after(start, schedule.ranks, own - before)
        return schedule.state_dict(schedule.position_at(draws, start))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass go on from `state`, with exactly the draws that were left."""
        self._schedule.load_state_dict(state)
        self._starts.clear()

    def _own_indices(self, start: Position) -> Iterator[int]:
        self._weights = torch.ones(len(self._data))
        count, latest = 0, 0
        for ids, weights in self._schedule.share():
            self._weights = self._weights.cpu().index_put_((ids,), weights)
            for latest in ids.tolist():
                yield latest
            count += len(ids)
        if self._pad and count * self._schedule.ranks.world < len(self._data) - start.consumed:
            yield latest
