"""What the benchmark needs of a learning task."""

import math
from abc import ABC, abstractmethod

import numpy as np
import numpy.typing as npt
import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

Rows = npt.NDArray[np.uint8]
"""A row of bytes for each sample. Each training row is stored as one object."""


class Task(ABC):
    batch: int

    def __init__(self, train: Rows, test: Rows) -> None:
        self.train, self.test = train, test

    @abstractmethod
    def network(self) -> nn.Module: ...

    @abstractmethod
    def schedule(self, model: nn.Module, steps: int) -> LRScheduler:
        """The learning rate over a run of `steps`, with the optimizer that it drives."""

    @abstractmethod
    def predict(self, model: nn.Module, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits, with the classes in their second dimension, and the right answers."""

    def score(self, guesses: torch.Tensor, answers: torch.Tensor, loss: float) -> float:
        """Accuracy, in percent."""
        return 100 * float((guesses == answers).double().mean())


def cosine(optimizer: torch.optim.Optimizer, steps: int) -> LRScheduler:
    return LambdaLR(optimizer, lambda step: (1 + math.cos(math.pi * step / steps)) / 2)
