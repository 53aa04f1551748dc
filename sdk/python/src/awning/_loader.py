"""`DataLoader`: its arguments, and what callers and frameworks see of it."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.utils.data
from torch.utils.data import BatchSampler

from ._batch import Batch, Kept
from ._batching import Batching
from ._choice import choose
from ._frameworks import Accelerated, OwnShare, PlanBatches, PlanSampler, passes_behind
from ._passes import Passes
from ._schedule import Schedule
from ._skips import Skips
from ._workers import Reader

# PyTorch lets a caller change these after a loader is made.
_WORKER_OPTIONS = ("num_workers", "pin_memory", "timeout", "worker_init_fn", "prefetch_factor")
# Fabric's wrapper has only what it finds in a loader's `__dict__`.
_METHODS_FOR_FABRIC = ("batches", "report", "state_dict", "load_state_dict", "close")


class DataLoader(torch.utils.data.DataLoader[Any]):
    """Takes the place of `torch.utils.data.DataLoader`, with the order chosen by the proxy.

    Each pass is the next epoch. Under `torch.distributed` each rank gets its share, and all ranks
    must start each pass.

    Args:
        dataset: One of Awning's datasets, or a `Subset`, `ConcatDataset` or `Mix` of them.
        batch_size: Samples in a batch, on each rank.
        shuffle: With False, the dataset's own order, dealt to the ranks in turn.
        sampler: Gives this rank's own order, as does `batch_sampler`. The proxy prefetches along
            it.
        sampling: `"policy"`, the default, for the proxy's policy, or a policy's name such as
            `"auto"`, which repeats samples only while the trainer would wait. `"uniform"` and
            `"stream"` give every sample once an epoch, which validation needs.
        params: That policy's parameters, for this job.
        seed: Seeds the plans. So does `generator` together with `shuffle=True`, as in PyTorch.
        epochs: The run's length, so that the policy can cover the data by its end.
        job: The job's name on the proxy. By default one that no other run has.
        run: Tells runs under one name apart. Needed only by ranks that have no process group.
        rank: With `world`, in place of those of `torch.distributed`.
        drop_last: Leave out an epoch's last step if it is not full on every rank.
        pad: Where a step has no sample for this rank, repeat one with weight 0, so that no rank
            waits for ever in all-reduce. With False the rank takes one step fewer.
        on_error: With `"skip"`, a sample that is missing or cannot be decoded is left out.
        max_skipped: The share of a pass's samples that may be left out before it raises anyway.
        collate_fn: As in PyTorch, and so are all other options: `num_workers`, `pin_memory`,
            `persistent_workers`, `prefetch_factor`, `multiprocessing_context` and the rest.
    """

    # This has Accelerate's `save_state` and `load_state` include the loader.
    use_stateful_dataloader = True
    _accelerated: Accelerated | None = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        sampling: str | None = None,
        params: Mapping[str, Any] | None = None,
        seed: int = 0,
        epochs: int | None = None,
        job: str | None = None,
        run: str | None = None,
        rank: int | None = None,
        world: int | None = None,
        pad: bool = True,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: float = 0.1,
        **options: Any,
    ) -> None:
        if batch_size is not None and operator.index(batch_size) < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        if on_error not in ("raise", "skip"):
            raise ValueError(f'on_error must be "raise" or "skip", not {on_error!r}')
        options.pop("in_order", None)  # Batches always come in order, which suits either value.
        options |= {
            "num_workers": num_workers,
            "pin_memory": pin_memory,
            "timeout": timeout,
            "worker_init_fn": worker_init_fn,
            "multiprocessing_context": multiprocessing_context,
            "generator": generator,
        }
        # PyTorch checks its own arguments, and sets the attributes that callers expect.
        order: dict[str, Any] = {"sampler": sampler, "batch_sampler": batch_sampler}
        super().__init__(
            dataset, batch_size, collate_fn=collate_fn, drop_last=drop_last, **order, **options
        )
        passes = passes_behind(getattr(batch_sampler, "sampler", sampler))
        if passes is not None and not self._is_served_by(passes):
            passes = None
        is_callers_order = passes is None and not (sampler is None and batch_sampler is None)
        if passes is None:
            size = batch_size or 1
            batches = batch_sampler if sampler is None else BatchSampler(sampler, size, drop_last)
            if shuffle and self.generator is not None and seed == 0:
                seed = self.generator.initial_seed()
            known_size = size if batch_sampler is None else None
            choice = choose(sampling, params, seed, epochs, shuffle, batches, known_size)
            schedule = Schedule(dataset, choice, job, run, rank, world)
            reader = Reader(schedule.layout, self._collator(), on_error == "skip")
            batching = Batching(size, drop_last, pad)
            passes = Passes(schedule, batching, reader, Skips(max_skipped), options)
        self._passes: Passes = passes
        # Lightning passes these on to the loader that it makes for a caller's sampler.
        self.on_error, self.max_skipped, self.job = on_error, max_skipped, job
        if not is_callers_order:
            vars(self).update(sampler=PlanSampler(passes))
            if self.batch_sampler is not None:
                size = passes.batching.size
                batches = PlanBatches(self.sampler, size, passes.batching.drop_last)
                vars(self).update(batch_sampler=batches, batch_size=size)
        elif batch_sampler is not None:
            vars(self).update(sampler=OwnShare())
        for name in _METHODS_FOR_FABRIC:
            if getattr(type(self), name) is getattr(DataLoader, name):
                vars(self)[name] = getattr(passes, name)

    @property
    def epoch(self) -> int:
        """The epoch under way, or between two the next one. A resumed run starts here."""
        return self._passes.schedule.epoch

    @property
    def stats(self) -> dict[str, Any]:
        """Counts for the latest pass.

        `reads` by source, `origin_bytes` and `origin_requests` are the proxy's, for all the ranks
        that read through it. `wait_seconds` is how long this rank's loop waited for batches.
        """
        return self._passes.stats()

    @property
    def skipped(self) -> list[str]:
        """The keys of the samples that this rank has left out, under `on_error="skip"`."""
        return list(self._passes.skips.keys)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch, and tell the caller's sampler. Each pass counts one up."""
        self._passes.schedule.set_epoch(epoch)

    def __len__(self) -> int:
        """How many batches a whole epoch has on this rank."""
        return len(self._passes)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return _Pass(self.batches(), self._passes)

    def batches(self) -> Iterator[Batch]:
        """A pass that gives handles, for a caller that reads ahead or skips reports."""
        source = self._passes if self._accelerated is None else self._accelerated
        return source.batches()

    def report(self, losses: torch.Tensor, kept: Kept | None = None) -> torch.Tensor:
        """Send the latest batch's per-sample losses in the background; return their weighted mean.

        Raises `RuntimeError` unless that batch is the only one that has not been reported, since
        the losses might then belong to another. `batches` has no such rule. For `kept`, see
        `Batch.report`.
        """
        return self._passes.report(losses, kept)

    def state_dict(self, after: Batch | None = None) -> dict[str, Any]:
        """Where the run is: after the latest batch, or for a caller that reads ahead, `after`.

        Ranks in step have the same state, so one rank's serves all, and any other number of ranks.
        """
        return self._passes.state_dict(after)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass go on from `state`, with exactly the draws that were left."""
        self._passes.load_state_dict(state)

    def close(self) -> None:
        """End the workers, and tell the proxy that the job is closed. A later pass opens it."""
        self._passes.close()

    def __enter__(self) -> "DataLoader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if "_passes" not in vars(self):
            return
        if name == "collate_fn":
            self._passes.reader.collate_fn = self._collator()
        elif name in _WORKER_OPTIONS:
            self._passes.set_worker_option(name, value)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """With True, `Accelerator.prepare` keeps this loader, and then sets this."""
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        self._accelerated = Accelerated(self._passes)
        vars(self).update(self._accelerated.loader_attributes())
        vars(self).pop("batches", None)
        if isinstance(self.sampler, PlanSampler):
            vars(self).update(sampler=OwnShare())

    def _is_served_by(self, passes: Passes) -> bool:
        """Whether this loader repeats the one that has `passes`, or only borrows its sampler."""
        reader = passes.reader
        return (
            self.dataset is reader.dataset
            and self.batch_size in (None, passes.batching.size)
            and self._collator() == reader.collate_fn
        )

    def _collator(self) -> Callable[[list[Any]], Any]:
        if self.batch_size is None and self.batch_sampler is None:
            return _OnlySample(self.collate_fn)
        return self.collate_fn


class _Pass(Iterator[Any]):
    """The batches' data. It has a length, as PyTorch's iterators do."""

    def __init__(self, batches: Iterator[Batch], passes: Passes) -> None:
        self._batches = batches
        self._passes = passes

    def __next__(self) -> Any:
        return next(self._batches).data

    def __len__(self) -> int:
        return len(self._passes)


@dataclass(frozen=True)
class _OnlySample:
    """The collation for `batch_size=None`."""

    convert: Callable[[Any], Any]

    def __call__(self, samples: list[Any]) -> Any:
        return self.convert(samples[0])
