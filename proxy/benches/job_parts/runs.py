"""Made-up datasets, and trainers that read them at a steady pace."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from made_up import BUCKET, made_up
from samples import Job, chunks

from harness import KIB, Proxy
from harness.cloud import MadeUp, Origin, cloud_origin

SAMPLE = 32 * KIB
SHARDS = 16
BATCH = 32
PREFIXES = ["a/", "b/"]


@dataclass(frozen=True)
class Data:
    kind: str
    samples: int

    @contextmanager
    def served(self) -> Iterator[tuple[Origin, Proxy]]:
        """Two datasets of this shape, and a cache of a tenth of one."""
        objects: dict[str, MadeUp] = {}
        for prefix in PREFIXES:
            if self.kind == "objects":
                objects |= made_up(self.samples, SAMPLE, prefix)
            else:
                objects |= made_up(SHARDS, self.samples // SHARDS * SAMPLE, prefix)
        memory = self.samples * SAMPLE // 10
        with cloud_origin(objects) as origin, Proxy(origin, memory=memory) as proxy:
            yield origin, proxy

    def job(self, proxy: Proxy, prefix: str = PREFIXES[0], **fields: Any) -> Job:
        if self.kind == "tokens":
            fields |= {"format": "tokens", "length": SAMPLE // 2, "dtype": "uint16"}
        return Job(proxy.s3, BUCKET, prefix=prefix, **fields)


@dataclass
class Trainer:
    job: Job
    seconds: float
    """For an epoch."""
    draws: int = 0
    fetched: list[float] = field(default_factory=list)
    """For each whole epoch, the bytes that were fetched for the job over those that it read."""

    def train(self, until: float = float("inf"), steps: float = float("inf")) -> None:
        """Ends at that time, or after that many steps, with no word to the proxy."""
        size, due = len(self.job.keys), time.monotonic()
        while self.draws < steps * BATCH:
            before, ids = self._origin_bytes(), self.job.ids(len(self.fetched))
            if self.job.definition["sampling"] == "stream" and sorted(ids) != list(range(size)):
                raise RuntimeError("stream did not give each sample once")
            for some in chunks(ids, BATCH):
                if time.monotonic() >= until or self.draws >= steps * BATCH:
                    return
                self.job.read(some)
                self.job.report(some, [at * 7919 % size / size for at in some])
                self.draws += len(some)
                due += self.seconds * len(some) / size
                time.sleep(max(0.0, due - time.monotonic()))
            self.fetched.append((self._origin_bytes() - before) / (size * SAMPLE))

    def _origin_bytes(self) -> int:
        return int(self.job.post("/stats").ok().json()["origin_bytes"])
