"""Millions of distinct keys from a few files: one folder, and many symbolic links to it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import MIB, Client

BUCKET = "bench"
FRAME_HEADER = 16


@dataclass(frozen=True)
class LinkedObjects:
    prefix: str
    size: int
    count: int

    @property
    def files(self) -> int:
        return max(1, min(1000, MIB // self.size))

    def write(self, root: Path) -> None:
        folder = root / BUCKET / self.prefix
        (folder / "files").mkdir(parents=True)
        for number in range(self.files):
            (folder / f"files/{number:03}").write_bytes(random.randbytes(self.size))
        for link in range(-(-self.count // self.files)):
            (folder / f"{link:05}").symlink_to("files")

    def key(self, number: int) -> str:
        return f"{self.prefix}/{number // self.files:05}/{number % self.files:03}"

    def read(self, client: Client, numbers: Sequence[int]) -> None:
        """Through `/batch`. A frame that failed would change the reply's length."""
        step = min(4096, max(1, 32 * MIB // self.size))
        for first in range(0, len(numbers), step):
            keys = [self.key(number) for number in numbers[first : first + step]]
            reply = client.post("/batch", {"bucket": BUCKET, "keys": keys}).ok()
            if len(reply.body) != len(keys) * (FRAME_HEADER + self.size):
                raise SystemExit(f"a read from {keys[0]} on failed: {reply}")
