"""The proxy's order for a dataset that reads its own objects."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.utils.data

from ._client import Client
from ._definition import job_settings, source_fields
from ._index import index
from ._losses import check_losses, upload, weighted_mean
from ._schedule import Position, Schedule


class Sampler(torch.utils.data.Sampler[int]):
    """Gives `torch.utils.data.DataLoader` indices into `keys`, in the order of the proxy's plans.

    It takes the place of `shuffle=True` or `DistributedSampler`. The dataset should read through
    the same proxy, and return each sample's index along with it, for `report`.

    Args:
        url: `s3://bucket/folder`.
        keys: The dataset's keys, in its order. Without them, have the dataset use `sampler.keys`.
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
        suffixes: str | Iterable[str] | None = None,
        sampling: str = "policy",
        params: Mapping[str, Any] | None = None,
        seed: int = 0,
        epochs: int | None = None,
        job: str | None = None,
        run: str | None = None,
        rank: int | None = None,
        world: int | None = None,
        pad: bool = True,
        client: Client | None = None,
    ) -> None:
        settings = job_settings(sampling, params, seed, epochs)
        self._index = index(client, source_fields(url, keys, manifest, suffixes))
        self._schedule = Schedule(self._index, settings, job, run, rank, world)
        self._pad = pad
        self._weights = torch.ones(len(self._index))
        self._given = self._reported = 0
        self._start: Position | None = None

    @property
    def keys(self) -> Sequence[str]:
        """The samples' keys, by index."""
        return self._index.keys

    @property
    def epoch(self) -> int:
        """The epoch under way, or between two the next one. A resumed run starts here."""
        if self._start and 0 < self._reported < self._given:
            return self._start.epoch  # Workers take the last index before it is trained on.
        return self._schedule.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Optional, since each pass counts one up."""
        self._schedule.set_epoch(epoch)
        self._start = None

    def __len__(self) -> int:
        """How many indices a whole epoch has on this rank."""
        ranks = self._schedule.ranks
        return len(range(0 if self._pad else ranks.rank, len(self._index), ranks.world))

    def __iter__(self) -> Iterator[int]:
        start = self._start = self._schedule.begin()
        self._given = self._reported = 0
        if draws := start.draws:
            ranks = self._schedule.ranks
            self._weights = torch.ones(len(self._index)).index_put_((draws.ids,), draws.weights)
            left = draws.ids[start.consumed :]
            own = left[ranks.rank :: ranks.world].tolist()
            if self._pad and len(own) * ranks.world < len(left):
                own.append(int(left[0]))
            for sample_id in own:
                self._schedule.repair()
                self._given += 1
                yield sample_id
        self._schedule.end()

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
        start = self._start
        if start is None:
            return self._schedule.state_dict(self._schedule.position)
        if consumed is None and self._given and not self._reported:
            raise RuntimeError("nothing has been reported in this pass: say state_dict(consumed=)")
        own = self._reported if consumed is None else consumed
        draws = min(len(self._index), start.consumed + own * self._schedule.ranks.world)
        return self._schedule.state_dict(Position(start.epoch, draws, start.draws))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass go on from `state`, with exactly the draws that were left."""
        self._schedule.load_state_dict(state)
        self._start = None
