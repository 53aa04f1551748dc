"""The tasks on images. A row is the label and then the pixels."""

from pathlib import Path

import numpy as np
import torch
from quickstart import fashion_mnist
from shard_parts import cifar, convnet
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from .task import Rows, Task, cosine


def labelled(labels: object, pixels: Rows) -> Rows:
    return np.column_stack([np.array(labels, np.uint8), pixels.reshape(len(pixels), -1)])


class Fashion(Task):
    """A perceptron. Each training label is drawn again at random with the chance `noise`."""

    batch = 120

    def __init__(self, noise: float) -> None:
        train, test = (
            fashion_mnist.Split.load(fashion_mnist.DEBIAN_FOLDER, name)
            for name in ("train", "t10k")
        )
        rng, count = np.random.default_rng(0), len(train.labels)
        random = rng.integers(fashion_mnist.CLASSES, size=count)
        labels = np.where(rng.random(count) < noise, random, train.labels)
        super().__init__(labelled(labels, train.pixels), labelled(test.labels, test.pixels))
        self._mean = torch.tensor(train.pixels.mean(axis=0), dtype=torch.float32)

    def network(self) -> nn.Module:
        inputs, classes = fashion_mnist.PIXELS, fashion_mnist.CLASSES
        return nn.Sequential(nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, classes))

    def schedule(self, model: nn.Module, steps: int) -> LRScheduler:
        return cosine(torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), steps)

    def predict(self, model: nn.Module, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return model((rows[:, 1:] - self._mean.to(rows.device)) / 255), rows[:, 0].long()


class Cifar(Task):
    """A CNN, with crops and flips."""

    batch = 125

    def __init__(self, folder: Path) -> None:
        splits = (cifar.Split.load(folder, name) for name in ("train", "test"))
        super().__init__(*(labelled(split.labels, split.pixels) for split in splits))

    def network(self) -> nn.Module:
        return convnet.network()

    def schedule(self, model: nn.Module, steps: int) -> LRScheduler:
        return convnet.schedule(model, steps)

    def predict(self, model: nn.Module, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        pixels = rows[:, 1:].reshape(-1, convnet.SIDE, convnet.SIDE, 3)
        if model.training:
            pixels = convnet.augmented(pixels)
        return model(convnet.normalized(pixels)), rows[:, 0].long()
