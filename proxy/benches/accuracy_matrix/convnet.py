"""A small CNN in numpy: 8 filters of 4x4, 16 of 3x3, both with stride 2, and a linear layer.

Activations are laid out as (channel, row, column, sample), so patches are copied in long runs.
At this size that is several times faster than a framework, whose overhead would dominate.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from quickstart.fashion_mnist import CLASSES, SIDE, Floats
from quickstart.network import Backward, Network, normal

STRIDE = 2
KERNEL_1, FILTERS_1, SIDE_1 = 4, 8, 13
KERNEL_2, FILTERS_2, SIDE_2 = 3, 16, 6
FEATURES = FILTERS_2 * SIDE_2**2


class Convnet(Network):
    def initialize(self, rng: np.random.Generator) -> list[Floats]:
        inputs_1, inputs_2 = KERNEL_1**2, FILTERS_1 * KERNEL_2**2
        return [
            normal(rng, (FILTERS_1, inputs_1), 2 / inputs_1),
            np.zeros((FILTERS_1, 1), np.float32),
            normal(rng, (FILTERS_2, inputs_2), 2 / inputs_2),
            np.zeros((FILTERS_2, 1), np.float32),
            normal(rng, (FEATURES, CLASSES), 1 / FEATURES),
            np.zeros(CLASSES, np.float32),
        ]

    def forward(self, inputs: Floats) -> tuple[Floats, Backward]:
        w1, b1, w2, b2, w3, b3 = self.parameters
        patches_1 = patches(np.ascontiguousarray(inputs.T).reshape(1, SIDE, SIDE, -1), KERNEL_1)
        maps_1 = rectify(w1 @ patches_1, b1)
        patches_2 = patches(maps_1.reshape(FILTERS_1, SIDE_1, SIDE_1, -1), KERNEL_2)
        maps_2 = rectify(w2 @ patches_2, b2)
        features = maps_2.reshape(FEATURES, -1)

        def backward(d_logits: Floats) -> list[Floats]:
            d_2 = (w3 @ d_logits.T).reshape(maps_2.shape)
            d_2 *= maps_2 > 0
            d_1 = overlay(w2.T @ d_2).reshape(maps_1.shape)
            d_1 *= maps_1 > 0
            return [
                d_1 @ patches_1.T,
                d_1.sum(1, keepdims=True),
                d_2 @ patches_2.T,
                d_2.sum(1, keepdims=True),
                features @ d_logits,
                d_logits.sum(0),
            ]

        return features.T @ w3 + b3, backward


def rectify(values: Floats, bias: Floats) -> Floats:
    values += bias
    return np.maximum(values, 0, out=values)


def patches(maps: Floats, kernel: int) -> Floats:
    """One column for each position of the kernel in each sample."""
    windows = sliding_window_view(maps, (kernel, kernel), axis=(1, 2))[:, ::STRIDE, ::STRIDE]
    return windows.transpose(0, 4, 5, 1, 2, 3).reshape(len(maps) * kernel**2, -1)


def overlay(columns: Floats) -> Floats:
    """The transpose of the second layer's `patches`: adds each column back where it came from."""
    parts = columns.reshape(FILTERS_1, KERNEL_2, KERNEL_2, SIDE_2, SIDE_2, -1)
    maps = np.zeros((FILTERS_1, SIDE_1, SIDE_1, parts.shape[-1]), np.float32)
    span = SIDE_2 * STRIDE
    for y, x in np.ndindex(KERNEL_2, KERNEL_2):
        maps[:, y : y + span : STRIDE, x : x + span : STRIDE] += parts[:, y, x]
    return maps
