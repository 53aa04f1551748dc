"""The working sets: files of random bytes in one folder, which every server serves."""

import random
from dataclasses import dataclass
from pathlib import Path

from harness import KIB, MIB

BUCKET = "bench"
# For each size, its bytes and the number of objects that the requests cycle through.
SIZES = {"4KiB": (4 * KIB, 4096), "110KiB": (110 * KIB, 2048), "4MiB": (4 * MIB, 64)}


@dataclass(frozen=True)
class Objects:
    root: Path
    keys: dict[str, list[str]]
    """For each size, in a random order. Keys are numbered from zero across all the sizes."""

    def every_key(self) -> list[str]:
        return [key for keys in self.keys.values() for key in keys]

    def body(self, key: str) -> bytes:
        return (self.root / BUCKET / key).read_bytes()


def write_objects(root: Path, sizes: list[str], fewer: bool) -> Objects:
    (root / BUCKET).mkdir(parents=True)
    objects, rng = Objects(root, {}), random.Random(0)
    for size in dict.fromkeys(sizes):
        (length, count), first = SIZES[size], len(objects.every_key())
        count //= 16 if fewer else 1
        keys = [f"{number:06}.bin" for number in range(first, first + count)]
        for key in keys:
            (root / BUCKET / key).write_bytes(rng.randbytes(length))
        objects.keys[size] = rng.sample(keys, count)
    return objects
