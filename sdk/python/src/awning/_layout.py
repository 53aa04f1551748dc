"""A dataset that is composed of others, as a flat list of parts. Each part becomes one job.

An *index* is a place in the dataset that the loader was given. An *id* is a place in a part.
"""

import hashlib
from array import array
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch.utils.data import ConcatDataset, Subset

from ._datasets import Dataset
from ._job import Job
from ._mix import Mix

Numbers = range | torch.Tensor
"""A range has the step 1, and keeps a run of a billion numbers small."""

# A subset that holds a sample several times takes a job for each time.
_MOST_REPEATS = 32


class Part:
    """Some samples of one of Awning's datasets, each at most once.

    Attributes:
        samples: By id, the sample's index in `dataset`. They ascend.
        indices: By id, the sample's index in the composed dataset.
        share: Its share of an epoch's draws.
        index: A job that has exactly these samples.
    """

    def __init__(self, dataset: Dataset, samples: Numbers, indices: Numbers, share: Fraction):
        self.dataset = dataset
        self.samples = samples
        self.indices = indices
        self.share = share
        self.index = _subset(dataset._index, samples)
        if isinstance(indices, torch.Tensor):
            self._sorted_indices, self._their_ids = indices.sort()

    def __len__(self) -> int:
        return len(self.samples)

    def key(self, sample_id: int) -> str:
        return self.dataset._index._key(int(self.samples[sample_id]))

    def find(self, indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Where this part's samples stand among `indices`, and their ids."""
        if isinstance(self.indices, range):
            places = _where((indices >= self.indices.start) & (indices < self.indices.stop))
            return places, indices[places] - self.indices.start
        nearest = torch.searchsorted(self._sorted_indices, indices).clamp(max=len(self) - 1)
        places = _where(self._sorted_indices[nearest] == indices)
        return places, self._their_ids[nearest[places]]


class Selection(NamedTuple):
    """What a list of indices takes from one part."""

    part: int
    places: Sequence[int]
    ids: list[int]
    samples: list[int]


class Layout:
    """The parts of a dataset, and the way from its indices to their ids.

    Attributes:
        overridden: Whether a subclass makes samples in its own way, so that they must be taken
            from the composed dataset.
        mixed: Whether a `Mix` has set the shares.
        quotas: Each part's draws in an epoch. Any run of parts is within one draw of its share.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.overridden = self.mixed = False
        self.parts: list[Part] = []
        _base_class(dataset)
        self.total = len(dataset)
        if self.total == 0:
            raise ValueError("the dataset has no samples")
        self._add(dataset, range(self.total), range(self.total), Fraction(1))
        shares = accumulate((part.share for part in self.parts), initial=Fraction(0))
        self.quotas = [b - a for a, b in pairwise(round(it * self.total) for it in shares)]
        self.fingerprint = self._fingerprint()

    def split(self, indices: list[int]) -> list[Selection]:
        """The selection from each part that has some of `indices`."""
        if isinstance(self.dataset, Dataset):
            return [Selection(0, range(len(indices)), indices, indices)]
        wanted, selections = torch.tensor(indices, dtype=torch.long), []
        for number, part in enumerate(self.parts):
            places, ids = part.find(wanted)
            if len(ids):
                samples = pick(part.samples, ids).tolist()
                selections.append(Selection(number, places.tolist(), ids.tolist(), samples))
        return selections

    def keys(self, indices: list[int]) -> list[str]:
        keys = [""] * len(indices)
        for number, places, _, samples in self.split(indices):
            found = self.parts[number].dataset._index._lookup.take(samples)
            for place, key in zip(places, found, strict=True):
                keys[place] = key
        return keys

    def _add(self, dataset: Any, chosen: Numbers, indices: Numbers, share: Fraction) -> None:
        """Add the samples `chosen` of `dataset`, which the composed dataset has at `indices`."""
        base, own = _base_class(dataset), type(dataset)
        for method in ("__getitem__", "__getitems__"):
            self.overridden |= getattr(own, method, None) is not getattr(base, method, None)
        if len(dataset) != base.__len__(dataset):
            raise TypeError(
                f"{own.__name__} changes the length of its {base.__name__}, so the proxy cannot "
                "tell which sample an index means. Choose samples with a Subset"
            )
        if base is Dataset:
            self._add_parts(dataset, chosen, indices, share)
        elif base is Subset:
            inner = as_numbers(dataset.indices, len(dataset.dataset), "the Subset")
            if isinstance(chosen, range):
                self._add(dataset.dataset, inner[chosen.start : chosen.stop], indices, share)
            else:
                self._add(dataset.dataset, pick(inner, chosen), indices, share)
        else:
            self.mixed |= base is Mix
            children = list(_children(dataset, chosen, indices))
            total = sum(weight for *_, weight in children)
            for child, in_child, their_indices, weight in children:
                self._add(child, in_child, their_indices, share * weight / total)

    def _add_parts(self, dataset: Dataset, chosen: Numbers, at: Numbers, share: Fraction) -> None:
        if isinstance(chosen, range):
            self.parts.append(Part(dataset, chosen, at, share))
            return
        samples, order = chosen.sort(stable=True)
        repeat = torch.arange(len(samples)) - torch.searchsorted(samples, samples)
        if repeat.max() >= _MOST_REPEATS:
            raise ValueError(
                f"a Subset holds one sample more than {_MOST_REPEATS} times; "
                "give the loader the whole dataset, and those indices as sampler="
            )
        for time in range(int(repeat.max()) + 1):
            taken = _where(repeat == time)
            its_share = share * len(taken) / len(samples)
            self.parts.append(Part(dataset, samples[taken], pick(at, order[taken]), its_share))

    def _fingerprint(self) -> str:
        if isinstance(self.dataset, Dataset):
            return self.dataset._index.fingerprint
        digest = hashlib.sha256()
        for part in self.parts:
            digest.update(part.index.fingerprint.encode())
            digest.update(_bounds(part.indices))
        return digest.hexdigest()[:32]


def pick(numbers: Numbers, places: torch.Tensor) -> torch.Tensor:
    if isinstance(numbers, range):
        return places + numbers.start if numbers.start else places
    return numbers[places]


def as_numbers(indices: Any, size: int, owner: str) -> Numbers:
    """A caller's indices into `size` samples, checked. Negative ones count from the end."""
    if isinstance(indices, range) and indices.step == 1 and indices.start >= 0:
        if indices.stop <= size:
            return indices
        raise IndexError(f"{owner} has the index {indices[-1]}, but there are {size} samples")
    if len(indices) == 0:
        return range(0)
    try:
        numbers = _whole_numbers(indices)
    except TypeError as error:
        raise TypeError(f"{owner} must give whole numbers as indices: {error}") from error
    outside = numbers[(numbers >= size) | (numbers < -size)]
    if len(outside):
        raise IndexError(f"{owner} has the index {int(outside[0])}, but there are {size} samples")
    return numbers % size


def _whole_numbers(indices: Any) -> torch.Tensor:
    if not isinstance(indices, torch.Tensor):
        if isinstance(next(iter(indices)), bool):
            raise TypeError("this is a mask")
        return torch.frombuffer(array("q", indices), dtype=torch.long)
    is_column = indices.numel() == len(indices)  # As `nonzero` gives them, or flat.
    if not is_column or indices.is_floating_point() or indices.dtype == torch.bool:
        raise TypeError(f"the first is {indices[0]!r}")
    return indices.flatten().to("cpu", torch.long)


def _base_class(dataset: object) -> Any:
    for base in (Dataset, Subset, ConcatDataset, Mix):
        if isinstance(dataset, base):
            return base
    raise TypeError(
        f"awning.DataLoader needs an awning dataset, or a Subset, ConcatDataset or Mix of them, "
        f"not a {type(dataset).__name__}. To change samples, subclass one of those and override "
        "__getitem__, and for a Subset __getitems__ too. For a dataset that reads its own objects, "
        "use awning.Sampler"
    )


def _children(
    dataset: Any, chosen: Numbers, indices: Numbers
) -> Iterator[tuple[Any, Numbers, Numbers, Fraction]]:
    """Each joined dataset that has some of `chosen`: which, at what indices, and its weight."""
    bounds = pairwise(accumulate(map(len, dataset.datasets), initial=0))
    for number, (start, stop) in enumerate(bounds):
        inside: Numbers
        if isinstance(chosen, range):
            inside = range(max(chosen.start, start) - start, min(chosen.stop, stop) - start)
            theirs = indices[inside.start + start - chosen.start :][: len(inside)]
        else:
            places = _where((chosen >= start) & (chosen < stop))
            inside, theirs = chosen[places] - start, pick(indices, places)
        if len(inside):
            weight = dataset.weights[number] if isinstance(dataset, Mix) else len(inside)
            yield dataset.datasets[number], inside, theirs, Fraction(weight)


def _subset(index: Job, samples: Numbers) -> Job:
    """Ranks that choose the same samples arrive at the same name, and so share the job."""
    if len(samples) == len(index):
        return index
    ranges = _bounds(samples)
    return index._subset(f"{index.name}-{hashlib.sha256(ranges).hexdigest()[:12]}", ranges)


def _bounds(numbers: Numbers) -> "array[int]":
    """The start and the stop of each run of consecutive numbers, in turn."""
    if isinstance(numbers, range):
        return array("q", [numbers.start, numbers.stop])
    breaks = _where(numbers.diff() != 1)
    starts = torch.cat([numbers[:1], numbers[breaks + 1]])
    stops = torch.cat([numbers[breaks], numbers[-1:]]) + 1
    return array("q", torch.stack([starts, stops], 1).flatten().tolist())


def _where(mask: torch.Tensor) -> torch.Tensor:
    return mask.nonzero().flatten()
