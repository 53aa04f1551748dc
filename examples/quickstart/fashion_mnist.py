"""Fashion-MNIST (Zalando Research, MIT licence), laid out as one object per image.

An object is a PGM image, and its key, `train/LABEL/INDEX.pgm`, carries the label.
"""

import gzip
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
BUCKET = "fashion-mnist"
PREFIX = "train/"
TRAINING_IMAGES = 60_000
CLASSES = 10
SIDE = 28
PIXELS = SIDE * SIDE
HEADER = f"P5\n{SIDE} {SIDE}\n255\n".encode()
OBJECT_BYTES = len(HEADER) + PIXELS


@dataclass(frozen=True)
class Split:
    """The training or the test set: a row of pixels and a label for each image."""

    pixels: NDArray[np.uint8]
    labels: Labels

    @classmethod
    def load(cls, folder: Path, name: str) -> "Split":
        """Reads the split `train` or `t10k` from the dataset's gzipped IDX files."""
        images = gzip.decompress((folder / f"{name}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((folder / f"{name}-labels-idx1-ubyte.gz").read_bytes())
        return cls(
            np.frombuffer(images, np.uint8, offset=16).reshape(-1, PIXELS),
            np.frombuffer(labels, np.uint8, offset=8).astype(np.int64),
        )


def lay_out(split: Split, origin: Path, count: int) -> None:
    """Writes the first `count` images into the bucket's folder of a directory origin."""
    folder = origin / BUCKET / PREFIX
    for label in range(CLASSES):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        path = folder / f"{split.labels[index]}/{index:05}.pgm"
        path.write_bytes(HEADER + split.pixels[index].tobytes())


def labels_of(keys: Sequence[str]) -> Labels:
    return np.array([int(key.split("/")[-2]) for key in keys], np.int64)


def decode(objects: Sequence[bytes]) -> NDArray[np.uint8]:
    """Turns objects into rows of pixels."""
    rows = np.frombuffer(b"".join(objects), np.uint8).reshape(len(objects), OBJECT_BYTES)
    return rows[:, len(HEADER) :]


class Normalizer:
    """Scales pixels to 0..1 and subtracts the mean training image."""

    def __init__(self, training: Split) -> None:
        self._mean = training.pixels.mean(axis=0).astype(np.float32)

    def __call__(self, pixels: NDArray[np.uint8]) -> Floats:
        inputs: Floats = np.subtract(pixels, self._mean, dtype=np.float32)
        inputs *= np.float32(1 / 255)
        return inputs
