"""The model that `auto` trains behind a thin link, and the one that `stream` does in that time."""

from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from typing import Any

import torch
from accuracy_matrix.learner import Learner
from accuracy_matrix.task import Task

import awning
from harness import Proxy
from harness.cloud import CLOUD, cloud_origin

from .accelerator import Accelerator

LINK, CACHE = 0.4, 0.1
# What a sample's key and headers take of the cache.
BOOKKEEPING = 200
SETTINGS = {"fashion": (3000, 3), "cifar": (1200, 3), "language": (1200, 6), "tail": (3000, 8)}
"""Each task's samples a second, and the epochs of its run under `auto`."""


@dataclass(frozen=True)
class Outcome:
    steps: int
    seconds: float
    score: float
    loss: float


def train(task: Task, sampling: str, pace: int, steps: int, seed: int) -> Outcome:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    rows = task.train[: len(task.train) - len(task.train) % task.batch]
    objects = {f"{number:05}": row.tobytes() for number, row in enumerate(rows)}
    size = rows.shape[1]
    with (
        cloud_origin(objects, replace(CLOUD, link=LINK * pace * size)) as origin,
        Proxy(origin, memory=int(CACHE * len(rows) * (size + BOOKKEEPING))) as proxy,
        awning.Client(proxy.url) as client,
    ):
        dataset = awning.Dataset("s3://data/", client=client)
        options: dict[str, Any] = {"sampling": sampling, "seed": seed, "collate_fn": list}
        with awning.DataLoader(dataset, task.batch, **options) as loader:
            learner, trainer = Learner(task, seed, steps), Accelerator(pace)
            for batch in islice(chain.from_iterable(repeat(loader)), steps):
                trainer.step(task.batch)
                learner.step(batch, [1.0] * task.batch)
    return Outcome(steps, trainer.seconds, *learner.test())


def compare(name: str, task: Task, seed: int) -> dict[str, Outcome]:
    """`stream` gets the steps that the link allows in that time, with a schedule that fits them."""
    pace, epochs = SETTINGS[name]
    auto = train(task, "auto", pace, epochs * (len(task.train) // task.batch), seed)
    fetched = LINK * pace * auto.seconds
    draws = fetched + CACHE / (1 - CACHE) * max(0, fetched - len(task.train))
    return {"auto": auto, "stream": train(task, "stream", pace, int(draws / task.batch), seed)}
