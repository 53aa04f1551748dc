"""What the connections read. Every byte follows from a key and a version, so it can be checked."""

import random
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from samples import numbered

from harness import KIB, MIB
from harness.store import noise

POOL = noise(16 * MIB)
LATEST_LANDING = 60


def content(name: str, least: int, most: int) -> bytes:
    """A run of the pool, whose place and length follow from `name`."""
    rng = random.Random(name)
    size = round(least * (most / least) ** rng.random())
    start = rng.randrange(len(POOL) - size)
    return POOL[start : start + size]


@dataclass
class Mutable:
    """An object that is overwritten and deleted, by one writer at a time.

    A read may see any version from the last one acknowledged before it began to the last one begun
    before it ended. A write that failed may still be on its way to the origin, and land on top of
    later ones. Version 0 and each seventh after it is the object's absence.
    """

    key: str
    largest: int
    acknowledged: int = 0
    begun: int = 0
    writer: threading.Lock = field(default_factory=threading.Lock)
    failed: dict[int, float] = field(default_factory=dict)
    """When each of the writes that may yet land had failed."""

    def acknowledge(self, began: float) -> None:
        self.acknowledged = self.begun
        self.failed = {it: at for it, at in self.failed.items() if at > began - LATEST_LANDING}

    def body(self, version: int) -> bytes | None:
        return content(f"{self.key} {version}", 16, self.largest) if version % 7 else None


class Objects:
    """`scale` 1 is about 170 MiB. `trained` are samples of a job, which are also read by key."""

    def __init__(self, scale: float, trained: Mapping[str, bytes]) -> None:
        def named(count: int, prefix: str) -> list[str]:
            return numbered(max(2, round(count * scale)), prefix)

        self.small = {key: content(key, KIB, 64 * KIB) for key in named(6000, "small/")}
        self.small.update(trained)
        self.large = {key: content(key, MIB, 12 * MIB) for key in named(16, "large/")}
        self.small_keys = random.Random(0).sample(list(self.small), len(self.small))
        self.mutable = [
            Mutable(key, 3 * MIB if number % 4 == 0 else 64 * KIB)
            for number, key in enumerate(named(40, "written/"))
        ]
