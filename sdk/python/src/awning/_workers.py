"""The loader's parts inside PyTorch's: a sampler of requests, and a dataset that answers them."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch.utils.data

from ._datasets import Dataset
from ._errors import AwningError
from ._frames import read_ids

Request = tuple[Mapping[str, str], list[int]]


class Requests:
    """What the workers read in this pass. Each request names the job, as workers may outlive it."""

    next_pass: Callable[[], Iterator[Request]]

    def __iter__(self) -> Iterator[Request]:
        return self.next_pass()


@dataclass(frozen=True)
class Failure:
    """An error as a value. PyTorch would raise a copy that has lost its attributes."""

    error: AwningError
    trace: str


class Reader(torch.utils.data.Dataset[Any]):
    """What runs in a worker: one request and one collation for each batch."""

    def __init__(self, dataset: Dataset, collate_fn: Callable[[list[Any]], Any]) -> None:
        self.dataset = dataset
        self._collate_fn = collate_fn

    def __getitem__(self, request: Request) -> Any:
        job, ids = request
        index = self.dataset._index
        try:
            return self.collate(ids, read_ids(index._transport, job, ids, index.keys.__getitem__))
        except AwningError as error:
            return Failure(error, traceback.format_exc())

    def collate(self, ids: list[int], bodies: list[bytes]) -> Any:
        return self._collate_fn(self.dataset._samples(ids, bodies))


def unchanged(batch: Any) -> Any:
    return batch
