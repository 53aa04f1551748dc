"""CIFAR-100 from Parquet files with the Hugging Face Hub's columns, and as tar shards."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow.parquet as pq
from PIL import Image

from .corpus import write_tar


@dataclass(frozen=True)
class Split:
    """Its images are sorted by class, which is the worst order for a reader of shards."""

    files: list[bytes]
    pixels: npt.NDArray[np.uint8]
    labels: list[int]

    @staticmethod
    def load(folder: Path, name: str) -> "Split":
        paths = sorted(folder.glob(f"{name}-*.parquet"))
        if not paths:
            raise SystemExit(f"{folder} has no file like {name}-00000-of-00001.parquet")
        table = pq.read_table(paths, columns=["img", "fine_label"]).sort_by("fine_label")
        files = [image["bytes"] for image in table["img"].to_pylist()]
        pixels = np.array([Image.open(io.BytesIO(file)).convert("RGB") for file in files])
        return Split(files, pixels, table["fine_label"].to_pylist())

    def write_shards(self, folder: Path, count: int) -> list[Path]:
        folder.mkdir(parents=True)
        paths = [folder / f"{shard:05}.tar" for shard in range(count)]
        for path, numbers in zip(paths, np.array_split(range(len(self.files)), count), strict=True):
            write_tar(path, ((at, self.files[at], self.labels[at]) for at in numbers))
        return paths
