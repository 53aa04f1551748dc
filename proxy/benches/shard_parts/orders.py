"""The batches that each reader makes of CIFAR-100's shards, as places in the training split."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice

import torch
import webdataset

import awning

from .cifar import Split
from .corpus import BUCKET

BATCH = 125

logging.getLogger("awning").setLevel(logging.WARNING)


def place_of(split: Split, name: str, members: dict[str, bytes]) -> int:
    """Checks a sample against the split, whose decoded image then stands in for it."""
    place = int(name.rpartition("#")[2])
    if (members["jpg"], int(members["cls"])) != (split.files[place], split.labels[place]):
        raise RuntimeError(f"sample {name} has the wrong bytes")
    return place


def from_awning(
    split: Split, endpoint: str, sampling: str, seed: int, epochs: int
) -> Iterator[torch.Tensor]:
    dataset = awning.TarDataset(
        f"s3://{BUCKET}/",
        lambda name, members: place_of(split, name, members),
        client=awning.Client(endpoint),
    )
    loader = awning.DataLoader(dataset, BATCH, sampling=sampling, seed=seed, epochs=epochs)
    for _ in range(epochs):
        yield from loader


def from_webdataset(
    split: Split, urls: Sequence[str], buffer: int, seed: int, epochs: int
) -> Iterator[torch.Tensor]:
    """Shuffles the shards anew in each epoch, and the samples in a buffer that is filled first."""
    samples = webdataset.DataPipeline(
        webdataset.SimpleShardList(list(urls)),
        webdataset.detshuffle(len(urls), initial=len(urls), seed=1000 * seed),
        webdataset.tarfile_to_samples(),
        webdataset.detshuffle(buffer, initial=buffer, seed=1000 * seed),
    )
    for _ in range(epochs):
        places = (place_of(split, sample["__key__"], sample) for sample in samples)
        while batch := list(islice(places, BATCH)):
            yield torch.tensor(batch)
