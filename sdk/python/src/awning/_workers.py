"""The loader's parts inside PyTorch's: a sampler of requests, and a dataset that answers them."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch.utils.data

from ._datasets import Held, holding
from ._errors import AwningError, SampleError
from ._frames import read_ids
from ._layout import Layout, Selection

Request = tuple[Sequence[Mapping[str, str]], list[int]]
"""Each part's job, and a batch's indices. It names the jobs, as workers may outlive them."""

# Of the refusals of a sample, only this one says that the fault is the sample's own.
_MISSING = 404
_BLANK_TYPES = frozenset({type(None), tuple})


class Requests:
    """What the workers read in this pass."""

    def __init__(self) -> None:
        self.this_pass: Iterator[Request] = iter(())

    def __iter__(self) -> Iterator[Request]:
        return self.this_pass

    def __reduce__(self) -> tuple[type["Requests"], tuple[()]]:
        return (Requests, ())


class Loaded(NamedTuple):
    """A batch from a worker. PyTorch looks inside a tuple for tensors to pin."""

    data: Any
    skipped: dict[int, SampleError]
    """The samples that were left out, by their place in the request."""
    blanks: list[int]
    """Which of the others are `None`, or hold it, so that `collate_fn` may have dropped them."""


@dataclass(frozen=True)
class Failure:
    """An error as a value. PyTorch would raise a copy that has lost its attributes."""

    error: AwningError
    trace: str


class Reader(torch.utils.data.Dataset[Any]):
    """What runs in a worker: one request for each part, and one collation, for each batch."""

    def __init__(self, layout: Layout, collate_fn: Callable[[list[Any]], Any], skips: bool) -> None:
        self.layout = layout
        self.dataset = layout.dataset
        self.collate_fn = collate_fn
        self._skips = skips

    def __getitem__(self, request: Request) -> Loaded | Failure:
        try:
            return self.load(request)
        except AwningError as error:
            return Failure(error, traceback.format_exc())

    def load(self, request: Request) -> Loaded:
        jobs, indices = request
        skipped: dict[int, SampleError] = {}
        if self._skips:
            with holding(self._hold(jobs, indices)):
                samples = self._one_by_one(indices, skipped)
        elif self.layout.overridden:
            with holding(self._hold(jobs, indices)):
                samples = self._fetch(indices)
        else:
            samples = self._part_by_part(jobs, indices)
        if len(skipped) == len(indices):
            return Loaded(None, skipped, [])
        blanks = [] if self.collate_fn is torch.utils.data.default_collate else _blanks(samples)
        return Loaded(self.collate_fn(samples), skipped, blanks)

    def _part_by_part(self, jobs: Sequence[Mapping[str, str]], indices: list[int]) -> list[Any]:
        samples = [None] * len(indices)
        for selection in self.layout.split(indices):
            dataset = self.layout.parts[selection.part].dataset
            decoded = dataset._samples(selection.samples, self._read(jobs, selection, None))
            if len(decoded) == len(indices):
                return decoded
            for place, sample in zip(selection.places, decoded, strict=True):
                samples[place] = sample
        return samples

    def _hold(self, jobs: Sequence[Mapping[str, str]], indices: list[int]) -> Held:
        held: dict[tuple[int, int], bytes | SampleError] = {}
        for selection in self.layout.split(indices):
            errors: dict[int, SampleError] = {}
            bodies = self._read(jobs, selection, errors)
            dataset = self.layout.parts[selection.part].dataset
            dataset._decoding_keys(selection.samples)
            for sample_id, at, body in zip(selection.ids, selection.samples, bodies, strict=True):
                held[id(dataset), at] = errors.get(sample_id, body)
        return held

    def _fetch(self, indices: list[int]) -> list[Any]:
        """The samples as PyTorch's loader takes them from the dataset."""
        if getitems := getattr(self.dataset, "__getitems__", None):
            samples: list[Any] = getitems(indices)
            return samples
        return [self.dataset[index] for index in indices]

    def _one_by_one(self, indices: list[int], skipped: dict[int, SampleError]) -> list[Any]:
        samples = []
        for place, index in enumerate(indices):
            try:
                samples.append(self._fetch([index])[0])
            except SampleError as error:
                if error.status not in (None, _MISSING):
                    raise
                skipped[place] = error
            except Exception as error:
                if isinstance(error, AwningError):
                    raise
                [key] = self.layout.keys([index])
                problem = f"cannot decode {key!r}: {type(error).__name__}: {error}"
                skipped[place] = SampleError(problem, key)
        return samples

    def _read(
        self,
        jobs: Sequence[Mapping[str, str]],
        selection: Selection,
        errors: dict[int, SampleError] | None,
    ) -> list[bytes]:
        part = self.layout.parts[selection.part]
        job = jobs[selection.part]
        return read_ids(part.index._transport, job, selection.ids, part.key, errors)


def _blanks(samples: list[Any]) -> list[int]:
    if _BLANK_TYPES.isdisjoint(map(type, samples)):
        return []
    return [
        place
        for place, sample in enumerate(samples)
        if sample is None or (type(sample) is tuple and any(it is None for it in sample))
    ]


def start_worker(worker_init_fn: Callable[[int], None] | None, worker: int) -> None:
    """Have `get_worker_info()` give the caller's dataset, and not the `Reader` around it."""
    info: Any = torch.utils.data.get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.dataset)
    if worker_init_fn is not None:
        worker_init_fn(worker)


def unchanged(batch: Any) -> Any:
    return batch
