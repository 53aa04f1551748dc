"""Where an object's bytes come from. They are handed out as views, so serving copies nothing."""

import hashlib
import mmap
import random
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Protocol

# A body is sent, and paced, in pieces of at most this size.
PIECE = 256 << 10
NOISE = 8 << 20


class Body(Protocol):
    size: int
    etag: str

    def pieces(self, start: int, stop: int) -> Iterator[memoryview]: ...


def etag_of(identity: bytes) -> str:
    return f'"{hashlib.md5(identity).hexdigest()}"'


class Stored:
    """Bytes in memory, or in a mapped file."""

    def __init__(self, data: bytes | mmap.mmap, etag: str) -> None:
        self.data = memoryview(data)
        self.size = len(data)
        self.etag = etag

    @staticmethod
    def of(data: bytes) -> "Stored":
        return Stored(data, etag_of(data))

    @staticmethod
    def file(path: Path) -> "Stored":
        facts = path.stat()
        etag = etag_of(f"{path} {facts.st_size} {facts.st_mtime_ns}".encode())
        if facts.st_size == 0:
            return Stored(b"", etag)
        with path.open("rb") as file:
            return Stored(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), etag)

    def pieces(self, start: int, stop: int) -> Iterator[memoryview]:
        for at in range(start, stop, PIECE):
            yield self.data[at : min(at + PIECE, stop)]


class MadeUp:
    """Bytes that follow from a key and an offset, so that a terabyte needs no disk.

    Each piece is a stretch of one buffer of noise, which starts where a hash of its place says.
    """

    def __init__(self, key: str, size: int) -> None:
        self.key = key
        self.size = size
        self.etag = etag_of(f"{key} {size}".encode())

    def pieces(self, start: int, stop: int) -> Iterator[memoryview]:
        while start < stop:
            number, within = divmod(start, PIECE)
            length = min(PIECE - within, stop - start)
            first = zlib.crc32(f"{self.key} {number}".encode()) % (NOISE - PIECE) + within
            yield noise()[first : first + length]
            start += length

    def read(self, start: int, stop: int) -> bytes:
        return b"".join(self.pieces(start, stop))


@cache
def noise() -> memoryview:
    return memoryview(random.Random(0).randbytes(NOISE))


def files_under(folder: Path) -> dict[str, Body]:
    """Every file under `folder`, with its relative path as its key."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): Stored.file(path) for path in paths}
