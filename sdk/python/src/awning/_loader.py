"""The loader: a plan from the proxy, batches from PyTorch's workers, losses back to the proxy."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.utils.data

from ._batching import steps
from ._datasets import Dataset
from ._definition import job_settings
from ._job import is_lost
from ._losses import check_losses, weighted_mean
from ._ranks import Ranks
from ._schedule import Draws, Position, Schedule
from ._workers import Failure, Reader, Request, Requests, unchanged

_ORDER_OPTIONS = ("shuffle", "sampler", "batch_sampler", "in_order")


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
        loader: "DataLoader",
        data: Any,
        ids: torch.Tensor,
        weights: torch.Tensor,
        filler: bool,
        end: Position,
    ) -> None:
        self.data = data
        self.ids = ids
        self.weights = weights
        self.filler = filler
        self._loader = loader
        self._end = end
        self._reported = False

    @property
    def keys(self) -> list[str]:
        return [self._loader.dataset.keys[at] for at in self.ids.tolist()]

    def __len__(self) -> int:
        return len(self.ids)

    def report(self, losses: torch.Tensor) -> torch.Tensor:
        """Send these samples' losses in the background, and return their weighted mean."""
        check_losses(losses, len(self))
        if self._reported:
            raise RuntimeError("this batch has been reported already")
        if not self.filler:
            self._loader._schedule.report(self.ids, losses)
        self._reported = True
        self._loader._ledger.settle(self)
        return weighted_mean(losses, self.weights)


class DataLoader:
    """Takes the place of `torch.utils.data.DataLoader`, with the order chosen by the proxy.

    Each pass is the next epoch. Under `torch.distributed` each rank gets its share, and all ranks
    must start each pass.

    Args:
        dataset: An `awning.Dataset`, `ImageFolder` or `TarDataset`.
        batch_size: Samples in a batch, on each rank.
        sampling: `"policy"` for the proxy's policy, a policy's name such as `"carousel"`, or
            `"uniform"` for every sample once an epoch, which validation needs.
        params: That policy's parameters, for this job.
        seed: Seeds the plans.
        epochs: The run's length, so that the policy can cover the data by its end.
        job: The job's name on the proxy. By default one that no other run has.
        run: Tells runs under one name apart. Needed only by ranks that have no process group.
        rank: With `world`, in place of those of `torch.distributed`.
        drop_last: Leave out an epoch's last step if it is not full on every rank.
        pad: Where the last step has no sample for this rank, repeat one with weight 0, so that
            no rank waits for ever in all-reduce. With False the rank takes one step fewer.
        collate_fn: As in PyTorch, and so are all other options: `num_workers`, `pin_memory`,
            `persistent_workers`, `prefetch_factor`, `multiprocessing_context` and the rest.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        *,
        sampling: str = "policy",
        params: Mapping[str, Any] | None = None,
        seed: int = 0,
        epochs: int | None = None,
        job: str | None = None,
        run: str | None = None,
        rank: int | None = None,
        world: int | None = None,
        drop_last: bool = False,
        pad: bool = True,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        **options: Any,
    ) -> None:
        _check_arguments(dataset, batch_size, options)
        self.dataset = dataset
        self.batch_size = batch_size
        self._drop_last = drop_last
        self._pad = pad
        settings = job_settings(sampling, params, seed, epochs)
        self._schedule = Schedule(dataset._index, settings, job, run, rank, world)
        self._ledger = _Ledger()
        self._passes = 0
        self._requests = Requests()
        self._reader = Reader(dataset, collate_fn or torch.utils.data.default_collate)
        self._workers = torch.utils.data.DataLoader(
            self._reader, batch_size=None, sampler=self._requests, collate_fn=unchanged, **options
        )

    @property
    def epoch(self) -> int:
        """The epoch under way, or between two the next one. A resumed run starts here."""
        return self._schedule.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Optional, since each pass counts one up."""
        self._schedule.set_epoch(epoch)

    def __len__(self) -> int:
        """How many batches a whole epoch has on this rank."""
        return len(self._steps(0))

    def __iter__(self) -> Iterator[Any]:
        return (batch.data for batch in self.batches())

    def batches(self) -> Iterator[Batch]:
        """A pass that gives handles, for a caller that reads ahead or skips reports."""
        this_pass = self._passes = self._passes + 1
        start = self._schedule.begin()
        self._ledger.begin_pass()
        if draws := start.draws:
            ranks, remaining = self._schedule.ranks, self._steps(start.consumed)
            job = self._schedule.job._identity()
            self._requests.next_pass = partial(_requests, job, draws, remaining, ranks)
            for data, step in zip(self._workers, remaining, strict=True):
                ids, weights = _share(draws, step, ranks)
                if isinstance(data, Failure):
                    data = self._recover(data, ids.tolist())
                self._schedule.repair()
                consumed = len(self.dataset) if step is remaining[-1] else step.stop
                end = self._schedule.position = Position(start.epoch, consumed, draws)
                batch = Batch(self, data, ids.long(), weights.clone(), len(step) <= ranks.rank, end)
                self._ledger.hand_out(batch, last=step is remaining[-1])
                yield batch
                if this_pass != self._passes:
                    raise RuntimeError("a later pass over this loader has ended this one")
        self._schedule.end()

    def report(self, losses: torch.Tensor) -> torch.Tensor:
        """Send the latest batch's per-sample losses in the background; return their weighted mean.

        Raises `RuntimeError` unless that batch is the only one that has not been reported, since
        the losses might then belong to another. `batches` has no such rule.
        """
        return self._ledger.only_open_batch().report(losses)

    def state_dict(self, after: Batch | None = None) -> dict[str, Any]:
        """Where the run is: after the latest batch, or for a caller that reads ahead, `after`.

        Ranks in step have the same state, so one rank's serves all, and any other number of ranks.
        """
        return self._schedule.state_dict(self._schedule.position if after is None else after._end)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass go on from `state`, with exactly the draws that were left."""
        self._schedule.load_state_dict(state)
        self._passes += 1
        self._ledger = _Ledger()

    def _steps(self, start: int) -> list[range]:
        ranks = self._schedule.ranks
        cut = steps(start, len(self.dataset), ranks.world, self.batch_size, self._drop_last)
        return cut if self._pad else [step for step in cut if len(step) > ranks.rank]

    def _recover(self, failure: Failure, ids: list[int]) -> Any:
        """Read a batch again here, where a job that the proxy has lost can be restored."""
        if is_lost(failure.error):
            return self._reader.collate(ids, self._schedule.job.read(ids))
        if failure.error.__traceback__ is None:
            raise failure.error from RuntimeError(f"in a worker process:\n{failure.trace}")
        raise failure.error


class _Ledger:
    """The batches that await a report, which says whether `DataLoader.report` can be sure."""

    def __init__(self) -> None:
        self._open = 0
        self._latest: Batch | None = None
        self._pass: Draws | None = None
        self._implicit = False
        self._complete = False

    def begin_pass(self) -> None:
        # A pass that was broken off owes nothing. One that gave its last batch may have given it
        # to a reader that runs ahead across epochs.
        if not (self._implicit and self._complete):
            self._open = 0
        self._latest, self._implicit, self._complete = None, False, False

    def hand_out(self, batch: Batch, last: bool) -> None:
        self._open += 1
        self._latest, self._pass, self._complete = batch, batch._end.draws, last

    def settle(self, batch: Batch) -> None:
        if batch._end.draws is self._pass:
            self._open = max(0, self._open - 1)
        if batch is self._latest:
            self._latest = None

    def only_open_batch(self) -> Batch:
        if self._open == 0:
            raise RuntimeError("no batch awaits a report: call report once for each batch")
        if self._open > 1 or self._latest is None:
            raise RuntimeError(
                "cannot tell which batch these losses belong to, because batches were read ahead "
                "or a report was skipped. "
                "Iterate over loader.batches() and call batch.report(losses)"
            )
        self._implicit = True
        return self._latest


def _requests(
    job: Mapping[str, str], draws: Draws, remaining: Sequence[range], ranks: Ranks
) -> Iterator[Request]:
    return ((job, _share(draws, step, ranks)[0].tolist()) for step in remaining)


def _share(draws: Draws, step: range, ranks: Ranks) -> tuple[torch.Tensor, torch.Tensor]:
    """The ids and weights that this rank takes of `step`, or a filler."""
    if len(step) <= ranks.rank:
        return draws.ids[step.start : step.start + 1], torch.zeros(1)
    own = slice(step.start + ranks.rank, step.stop, ranks.world)
    return draws.ids[own], draws.weights[own]


def _check_arguments(dataset: object, batch_size: int, options: Mapping[str, Any]) -> None:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"awning.DataLoader needs an awning dataset, not a {type(dataset).__name__}. For part "
            "of one, pass it keys=; for a dataset of your own, use awning.Sampler"
        )
    if type(dataset).__getitem__ is not Dataset.__getitem__:
        raise TypeError(
            f"awning.DataLoader reads whole batches and would bypass {type(dataset).__name__}"
            ".__getitem__: do that work in decode= or transform="
        )
    if operator.index(batch_size) < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}")
    for name in _ORDER_OPTIONS:
        if name in options:
            raise TypeError(
                f"leave out {name}=: the proxy shuffles each epoch and deals it to the ranks. "
                'For every sample once an epoch, pass sampling="uniform"'
            )
