"""Accuracy on CIFAR-100 in tar shards that are sorted by class, by the order of reading.

The full shuffle is `uniform`, with all the data cached. `stream` has a cache of a tenth of the
data, and `webdataset` a shuffle buffer of a tenth. Runs with one seed start from the same weights.
"""

import argparse
import math
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev

import torch
from shard_parts import convnet, orders, tables
from shard_parts.cifar import Split
from shard_parts.corpus import BUCKET
from shard_parts.processes import isolate

from harness import Proxy

READERS = {"uniform": "A full shuffle", "stream": "`stream`", "webdataset": "`webdataset`"}


@dataclass(frozen=True)
class Experiment:
    train: Split
    test: Split
    shards: list[Path]
    epochs: int


@dataclass(frozen=True)
class Result:
    accuracy: float
    classes: float
    """The mean number of classes in a batch."""


def run(experiment: Experiment, reader: str, seed: int) -> Result:
    torch.set_num_threads(1)
    train, epochs = experiment.train, experiment.epochs
    size = sum(path.stat().st_size for path in experiment.shards)
    memory = size // 10 if reader == "stream" else size * 2
    with Proxy(experiment.shards[0].parents[1], memory=memory) as proxy:
        if reader == "webdataset":
            urls = [f"{proxy.url}/{BUCKET}/{path.name}" for path in experiment.shards]
            batches = list(
                orders.from_webdataset(train, urls, len(train.files) // 10, seed, epochs)
            )
        else:
            batches = list(orders.from_awning(train, proxy.url, reader, seed, epochs))
    if set(torch.cat(batches).bincount(minlength=len(train.files)).tolist()) != {epochs}:
        raise RuntimeError(f"{reader} did not give each sample once for each epoch")
    labels = torch.tensor(train.labels)
    classes = mean(len(set(labels[batch].tolist())) for batch in batches)
    accuracy = convnet.train(batches, train, experiment.test, seed)
    print(f"{reader}, seed {seed}: {accuracy:.2f}%", file=sys.stderr)
    return Result(accuracy, classes)


def standard_error(values: list[float]) -> float:
    return stdev(values) / math.sqrt(len(values))


def show(results: dict[str, list[Result]]) -> None:
    figures = ["Accuracy, %", "Difference", "Its standard error", "Classes in a batch", "By seed"]
    tables.begin("CIFAR-100 in shards that are sorted by class", ["Order"], figures)
    for reader, runs in results.items():
        pairs = zip(runs, results["uniform"], strict=True)
        differences = [mine.accuracy - other.accuracy for mine, other in pairs]
        paired = [f"{mean(differences):+.2f}", f"{standard_error(differences):.2f}"]
        tables.row(
            READERS[reader],
            f"{mean(each.accuracy for each in runs):.2f}",
            *(["", ""] if reader == "uniform" else paired),
            f"{mean(each.classes for each in runs):.1f}",
            ", ".join(f"{each.accuracy:.2f}" for each in runs),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with train-*.parquet and test-*.parquet")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--shards", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    if args.seeds < 2:
        parser.error("a standard error needs at least two seeds")
    train, test = Split.load(args.folder, "train"), Split.load(args.folder, "test")
    with (
        tempfile.TemporaryDirectory(prefix="awning-cifar-") as scratch,
        ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool,
    ):
        isolate(Path(scratch))
        shards = train.write_shards(Path(scratch, "origin", BUCKET), args.shards)
        experiment = Experiment(train, test, shards, args.epochs)
        pending = {
            reader: [pool.submit(run, experiment, reader, seed) for seed in range(args.seeds)]
            for reader in READERS
        }
        show({reader: [each.result() for each in runs] for reader, runs in pending.items()})


if __name__ == "__main__":
    main()
