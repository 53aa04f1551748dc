"""What every classifier here shares: cross-entropy, and SGD with momentum on a cosine schedule."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from .fashion_mnist import Floats, Labels

MOMENTUM = 0.9
PEAK_RATE = 0.1

# Turns the gradient of the logits into that of each parameter.
Backward = Callable[[Floats], list[Floats]]


class Network(ABC):
    def __init__(self, seed: int, steps: int) -> None:
        """`steps` is the length of the whole run, over which the learning rate falls to zero."""
        self.parameters = self.initialize(np.random.default_rng(seed))
        self._velocities = [np.zeros_like(parameter) for parameter in self.parameters]
        self._step = 0
        self._steps = steps

    @abstractmethod
    def initialize(self, rng: np.random.Generator) -> list[Floats]: ...

    @abstractmethod
    def forward(self, inputs: Floats) -> tuple[Floats, Backward]:
        """Returns the logits, and the way back from them."""

    def train(self, inputs: Floats, labels: Labels, weights: Floats) -> Floats:
        """Takes one step on the weighted mean loss, and returns each sample's unweighted loss."""
        logits, backward = self.forward(inputs)
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(logits)
        total = odds.sum(axis=1)
        rows = np.arange(len(labels))
        losses: Floats = np.log(total) - logits[rows, labels]

        rate = PEAK_RATE * (1 + math.cos(math.pi * self._step / self._steps)) / 2
        d_logits = odds / total[:, None]
        d_logits[rows, labels] -= 1
        d_logits *= weights[:, None] * (rate / len(labels))
        self._descend(backward(d_logits))
        return losses

    def accuracy(self, inputs: Floats, labels: Labels) -> float:
        guesses = [self.forward(part)[0].argmax(axis=1) for part in np.array_split(inputs, 50)]
        return float(np.mean(np.concatenate(guesses) == labels))

    def _descend(self, changes: list[Floats]) -> None:
        self._step += 1
        for parameter, velocity, change in zip(
            self.parameters, self._velocities, changes, strict=True
        ):
            velocity *= MOMENTUM
            velocity += change
            parameter -= velocity
            if self._step % 100 == 0:
                # A dead unit's velocity would decay into subnormal floats, which are slow.
                velocity[np.abs(velocity) < 1e-20] = 0


def normal(rng: np.random.Generator, shape: tuple[int, int], variance: float) -> Floats:
    return rng.normal(0, math.sqrt(variance), shape).astype(np.float32)
