"""The one PyTorch script that every reader feeds."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from quickstart import fashion_mnist
from quickstart.fashion_mnist import CLASSES, PIXELS, Split
from torch import nn
from torch.utils.data import DataLoader

import awning

from .readers import Sample

BATCH = 120
SNAPSHOTS = 80
GREY = 0.286  # The mean pixel of the training set.

Minibatch = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class Curve:
    """Test accuracy in percent, against seconds since the script began to list the data."""

    seconds: list[float]
    accuracy: list[float]

    def reaches(self, target: float) -> float:
        return next(s for s, a in zip(self.seconds, self.accuracy, strict=True) if a >= target)


def pair(key: str, body: bytes) -> Sample:
    return key, body


def collate(samples: Sequence[Sample]) -> Minibatch:
    keys, bodies = zip(*samples, strict=True)
    pixels = np.array(fashion_mnist.decode(bodies))
    return torch.from_numpy(pixels), torch.from_numpy(fashion_mnist.labels_of(keys))


def train(
    loader: awning.DataLoader | DataLoader[Sample], epochs: int, seed: int, began: float
) -> Curve:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(PIXELS, 128), nn.ReLU(), nn.Linear(128, CLASSES))
    steps = epochs * len(loader)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    reduce = loader.report if isinstance(loader, awning.DataLoader) else torch.mean
    marks = {steps * number // SNAPSHOTS for number in range(1, SNAPSHOTS + 1)}
    # Scored afterwards: a pause for testing would let readers run ahead for free.
    snapshots = {}
    for step, (x, y) in enumerate((batch for _ in range(epochs) for batch in loader), 1):
        loss = reduce(F.cross_entropy(model(x / 255 - GREY), y, reduction="none"))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        if step in marks:
            snapshots[time.monotonic() - began] = copy.deepcopy(model)

    test = Split.load(fashion_mnist.DEBIAN_FOLDER, "t10k")
    x, y = torch.tensor(test.pixels) / 255 - GREY, torch.tensor(test.labels)
    with torch.no_grad():
        scores = [100 * float((m(x).argmax(1) == y).double().mean()) for m in snapshots.values()]
    return Curve(list(snapshots), scores)
