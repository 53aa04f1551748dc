"""A training loop whose accelerator is a sleep, as in MLPerf Storage."""

import importlib
import time
from dataclasses import dataclass
from statistics import mean

from harness.cloud import Counts, Origin

from .processes import own_cpu_seconds
from .reading import Reading


@dataclass(frozen=True)
class Epoch:
    first_batch: float
    """Seconds from making the dataset to holding a batch."""
    seconds: float
    """From making the dataset to the end of the last step."""
    computing: float
    """The seconds that the steps were meant to take, without what a sleep overran."""
    mixed: float
    """The mean number of shards that a batch's samples came from."""
    origin: Counts
    loader_cpu: float

    @property
    def busy(self) -> float:
        return self.computing / (self.seconds - self.first_batch)

    @property
    def busy_from_launch(self) -> float:
        return self.computing / self.seconds


def train(reading: Reading, origin: Origin, step: float) -> Epoch:
    """Runs one epoch in which a full batch takes `step` seconds. Imports are not timed."""
    corpus = reading.corpus
    module = importlib.import_module(f"{__package__}.with_{reading.reader.lower()}")
    counts, cpu = origin.counts(), own_cpu_seconds()
    batches: list[list[int]] = []
    began = time.monotonic()
    for batch in module.loader(reading):
        if not batches:
            first_batch = time.monotonic() - began
        batches.append(batch.tolist())
        time.sleep(step * len(batch) / corpus.batch)
        seconds = time.monotonic() - began
    drawn = sorted(number for batch in batches for number in batch)
    if drawn != list(range(corpus.samples)):
        raise RuntimeError(f"{reading.reader} did not give each sample of {corpus.kind} once")
    return Epoch(
        first_batch=first_batch,
        seconds=seconds,
        computing=step * corpus.samples / corpus.batch,
        mixed=mean(len({number // corpus.per_shard for number in batch}) for batch in batches),
        origin=origin.counts() - counts,
        loader_cpu=own_cpu_seconds() - cpu,
    )
