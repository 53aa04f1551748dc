"""Datasets of random bytes in each format. Every sample carries its own number."""

import io
import random
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from harness import KIB, MIB

BUCKET = "bench"
IMAGE_BYTES = 64 * KIB
TOKENS = 8192
TOKEN_TYPE = "int32"
# As the Hugging Face Hub writes images.
ROWS_IN_A_GROUP = 100
# For each kind of corpus: its files' suffix, a sample's mean size, and the samples in a batch.
KINDS = {
    "tar": (".tar", IMAGE_BYTES, 128),
    "parquet": (".parquet", IMAGE_BYTES, 128),
    "tokens": (".bin", TOKENS * 4, 256),
    "large-tar": (".tar", 9 * MIB // 2, 2),
}


@dataclass(frozen=True)
class Corpus:
    """The files under `root / kind`, which the origin serves under the prefix `kind/`."""

    root: Path
    kind: str
    shards: int
    per_shard: int

    @staticmethod
    def of_size(root: Path, kind: str, shards: int, size: int) -> "Corpus":
        return Corpus(root, kind, shards, max(1, round(size / shards / KINDS[kind][1])))

    @property
    def samples(self) -> int:
        return self.shards * self.per_shard

    @property
    def batch(self) -> int:
        return KINDS[self.kind][2]

    @property
    def sample_bytes(self) -> int:
        return KINDS[self.kind][1]

    @property
    def keys(self) -> list[str]:
        return [f"{self.kind}/{shard:05}{KINDS[self.kind][0]}" for shard in range(self.shards)]

    @property
    def url(self) -> str:
        return f"s3://{BUCKET}/{self.kind}"

    def size(self) -> int:
        """The bytes of its files. Random bytes do not compress, so this is the decoded size too."""
        return sum((self.root / key).stat().st_size for key in self.keys)

    def numbers(self, shard: int) -> range:
        return range(shard * self.per_shard, (shard + 1) * self.per_shard)

    def images(self, shard: int) -> Iterator[tuple[int, bytes]]:
        sizes = random.Random(shard)
        noise = np.random.default_rng(shard)
        for number in self.numbers(shard):
            if self.kind == "large-tar":
                size = sizes.randint(MIB, 8 * MIB)
            else:
                size = sizes.randint(IMAGE_BYTES // 2, IMAGE_BYTES * 3 // 2)
            yield number, noise.bytes(size)

    def tokens(self, shard: int) -> npt.NDArray[np.int32]:
        """One sample in each row, whose first token is its number."""
        shape = (self.per_shard, TOKENS)
        rows = np.random.default_rng(shard).integers(128_000, size=shape, dtype=np.int32)
        rows[:, 0] = self.numbers(shard)
        return rows

    def write(self) -> None:
        """Writes the files, unless they are there."""
        if (self.root / self.kind).exists():
            return
        (self.root / self.kind).mkdir()
        for shard, key in enumerate(self.keys):
            if self.kind == "tokens":
                self.tokens(shard).tofile(self.root / key)
            elif self.kind == "parquet":
                write_parquet(self.root / key, self.images(shard))
            else:
                samples = ((number, image, number) for number, image in self.images(shard))
                write_tar(self.root / key, samples)


def write_tar(path: Path, samples: Iterable[tuple[int, bytes, int]]) -> None:
    """Writes a WebDataset shard from each sample's number, image and label."""
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for number, image, label in samples:
            for extension, body in (("jpg", image), ("cls", str(label).encode())):
                member = tarfile.TarInfo(f"{number:08}.{extension}")
                member.size = len(body)
                archive.addfile(member, io.BytesIO(body))


def write_parquet(path: Path, images: Iterable[tuple[int, bytes]]) -> None:
    rows = [
        {"jpg": {"bytes": image, "path": f"{number:08}.jpg"}, "cls": number}
        for number, image in images
    ]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=ROWS_IN_A_GROUP)
