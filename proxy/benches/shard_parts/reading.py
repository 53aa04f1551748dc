"""What every reader is told, and how its samples become a batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .corpus import IMAGE_BYTES, TOKENS, Corpus

Loader = Iterable[torch.Tensor]


@dataclass(frozen=True)
class Reading:
    reader: str
    corpus: Corpus
    endpoint: str
    """The proxy's for Awning, and the origin's for a peer."""
    cache: int
    """The bytes that the reader may hold: in its cache, or in all its shuffle buffers."""
    workers: int
    sampling: str = "stream"
    epochs: int = 1

    @property
    def buffer(self) -> int:
        """The samples in each worker's shuffle buffer."""
        return max(1, self.cache // self.corpus.sample_bytes // max(1, self.workers))

    @property
    def loader_options(self) -> dict[str, Any]:
        options = {"collate_fn": collate, "num_workers": self.workers}
        return options | ({"multiprocessing_context": "fork"} if self.workers else {})


def collate(samples: Sequence[Any]) -> torch.Tensor:
    """Only the samples' numbers go on to the trainer, so decoding costs no reader anything."""
    return torch.tensor([number_of(sample) for sample in samples])


def number_of(sample: Any) -> int:
    """Also checks that the reader has brought the sample's bytes."""
    if not isinstance(sample, dict):
        assert len(sample) == TOKENS
        return int(sample[0])
    image = sample["jpg"]
    assert len(image["bytes"] if isinstance(image, dict) else image) >= IMAGE_BYTES // 2
    return int(sample["cls"])
