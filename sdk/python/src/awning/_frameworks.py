"""What Lightning and Accelerate need of a loader whose order they do not choose.

Both take a PyTorch loader apart and build another from its attributes. These classes stand in
those attributes, so that what is built still reads through the same passes.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch.utils.data

from ._batch import Batch
from ._batching import Batching
from ._passes import Passes


class PlanSampler(torch.utils.data.Sampler[int]):
    """A loader's `sampler` where the caller gave none. It gives the next pass's indices.

    Lightning wraps it in a `DistributedSampler` and makes a second loader with that. The second
    loader shares the first one's passes, and learns its data-parallel rank from the wrapper.
    """

    def __init__(self, passes: Passes) -> None:
        self.passes = passes

    def __len__(self) -> int:
        schedule = self.passes.schedule
        return schedule.order.count(Batching(1, pad=False), schedule.ranks)

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.passes.indices())

    def set_epoch(self, epoch: int) -> None:
        """Do nothing: the loader counts its epochs, and Fabric's count forgets a checkpoint."""


class PlanBatches(torch.utils.data.BatchSampler):
    """The `batch_sampler` that goes with a `PlanSampler`. All ranks get equally many batches."""

    sampler: PlanSampler

    def __len__(self) -> int:
        return len(self.sampler.passes)

    def __iter__(self) -> Iterator[list[int]]:
        return self.sampler.passes.indices()


class OwnShare(torch.utils.data.DistributedSampler[int]):
    """A loader's `sampler` where its `batch_sampler` counts. Lightning leaves this type alone."""

    def __init__(self) -> None:
        pass


def passes_behind(sampler: Any) -> Passes | None:
    """The passes of the loader whose `sampler` this is, or wraps."""
    wrapped = getattr(getattr(sampler, "dataset", None), "_sampler", None)
    if not isinstance(wrapped, PlanSampler):
        return sampler.passes if isinstance(sampler, PlanSampler) else None
    schedule = wrapped.passes.schedule
    if schedule.given_place == (None, None):
        schedule.given_place = (sampler.rank, sampler.num_replicas)
    return wrapped.passes


class Accelerated:
    """A loader's passes as Accelerate's own loaders give them.

    `skip_first_batches` builds a plain loader from `batch_sampler` and `collate_fn`, and drops the
    first index lists. So this gives an empty list for each step, and counts them. The first call
    of `next_batch` then knows how many were dropped, and begins a pass there.
    """

    # With 0, `gather_for_metrics` drops nothing: the ranks repeat no sample to fill a batch.
    remainder = 0

    def __init__(self, passes: Passes) -> None:
        self.end_of_dataloader = False
        self._passes = passes
        self._steps = 0
        self._pass: Iterator[Batch] | None = None

    def batches(self, skip: int = 0) -> Iterator[Batch]:
        """A pass on Accelerate's device, whose last batch ends an accumulation of gradients."""
        from accelerate.state import GradientState, PartialState
        from accelerate.utils import send_to_device

        device, gradients = PartialState().device, GradientState()
        self.end_of_dataloader = False
        gradients._add_dataloader(self)
        try:
            for batch in self._passes.batches(skip):
                batch.data = send_to_device(batch.data, device)
                self.end_of_dataloader = batch._end.finished
                yield batch
        finally:
            gradients._remove_dataloader(self)

    def loader_attributes(self) -> dict[str, Any]:
        """Those from which `skip_first_batches` builds a loader that only hands batches on."""
        return {
            "batch_sampler": self,
            "collate_fn": self.next_batch,
            "num_workers": 0,
            "prefetch_factor": None,
            "persistent_workers": False,
            "pin_memory": False,
            "timeout": 0,
            "_DataLoader__multiprocessing_context": None,
        }

    def __len__(self) -> int:
        return len(self._passes)

    def __iter__(self) -> Iterator[list[int]]:
        self._pass = None
        try:
            for step in range(len(self)):
                self._steps = step
                yield []
            if self._pass is not None:
                next(self._pass, None)  # This ends the epoch.
        finally:
            self._pass = None

    def next_batch(self, _: object) -> Any:
        if self._pass is None:
            self._pass = self.batches(skip=self._steps)
        return next(self._pass).data
