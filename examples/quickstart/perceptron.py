"""A 784-128-10 perceptron in numpy."""

import numpy as np

from .fashion_mnist import CLASSES, PIXELS, Floats
from .network import Backward, Network, normal

HIDDEN = 128


class Perceptron(Network):
    def initialize(self, rng: np.random.Generator) -> list[Floats]:
        return [
            normal(rng, (PIXELS, HIDDEN), 2 / PIXELS),
            np.zeros(HIDDEN, np.float32),
            normal(rng, (HIDDEN, CLASSES), 1 / HIDDEN),
            np.zeros(CLASSES, np.float32),
        ]

    def forward(self, inputs: Floats) -> tuple[Floats, Backward]:
        w1, b1, w2, b2 = self.parameters
        hidden = np.maximum(inputs @ w1 + b1, 0)

        def backward(d_logits: Floats) -> list[Floats]:
            d_hidden = (d_logits @ w2.T) * (hidden > 0)
            return [inputs.T @ d_hidden, d_hidden.sum(0), hidden.T @ d_logits, d_logits.sum(0)]

        return hidden @ w2 + b2, backward
