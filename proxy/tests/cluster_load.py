"""Reads and writes on a cluster from background threads, with every byte checked."""

import random
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from reader import Reader
from samples import body_of, frames, lay_out, numbered, write

from harness import KIB, MIB, Proxy, Response, wait_until
from harness.cluster import Cluster
from harness.store import noise

SIZE = 4 * KIB
KEYS = numbered(120)
LARGE = noise(7 * MIB + 123)
COUNTER = "counter"


def version(number: int) -> bytes:
    return body_of(f"{number:08}", SIZE)


def version_in(response: Response) -> int:
    number = int(response.ok().body[:8])
    assert response.body == version(number), response
    return number


def wait_for_pooling(cluster: Cluster, bucket: str) -> None:
    """Waits until each object is a hit at one node, and none is fetched."""

    def is_pooled() -> bool:
        fetches, hits = cluster.fetches(), 0
        for node in cluster.nodes:
            with Reader(node) as reader:
                hits += reader.epoch(bucket, KEYS, SIZE)
        return (hits, cluster.fetches()) == (len(KEYS), fetches)

    cluster.settle()
    wait_until(is_pooled, "the nodes to pool their caches")


class Load:
    """A reader on each node, and a writer that raises the version of one object.

    No read may fail, and none may give an older version than was acknowledged before it began.
    A write may be refused with 503.
    """

    def __init__(self, root: Path, nodes: Sequence[Proxy]) -> None:
        self.bucket = lay_out(root, KEYS, SIZE)
        write(root, self.bucket, {"large": LARGE, COUNTER: version(0)})
        self.writers = list(nodes)
        """The nodes that take the writes, in turn."""
        self._attempted = self._acknowledged = self._writes = 0
        self._rounds: dict[Proxy, int] = {}
        self._doomed: set[Proxy] = set()
        self._failures: list[Exception] = []
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        for node in nodes:
            self.add(node)
        self._spawn(self._write)

    def add(self, node: Proxy) -> None:
        self._rounds[node] = 0
        self._spawn(lambda: self._read(node))

    def spare(self, node: Proxy) -> None:
        """Takes the load off a node, but for a read in flight, before the test ends or stops it."""
        self._doomed.add(node)
        self.writers = [other for other in self.writers if other is not node]
        self.advance(rounds=0)

    def advance(self, rounds: int = 4, writes: int = 2) -> None:
        """Waits for so many more rounds of reads on each node, and acknowledged writes."""
        readers = self._rounds.keys() - self._doomed
        goals = {node: self._rounds[node] + rounds for node in readers}
        writes += self._writes

        def is_reached() -> bool:
            self._raise_failure()
            return self._writes >= writes and all(self._rounds[n] >= goals[n] for n in readers)

        wait_until(is_reached, "reads and writes to go on", timeout=120)

    def _read(self, node: Proxy) -> None:
        rng = random.Random(len(self._threads))
        try:
            with Reader(node) as reader:
                while node not in self._doomed and not self._stop.wait(0.02):
                    self._round(node, reader, rng)
                    self._rounds[node] += 1
        except Exception as error:
            if node not in self._doomed or isinstance(error, AssertionError):
                raise

    def _round(self, node: Proxy, reader: Reader, rng: random.Random) -> None:
        for key in rng.sample(KEYS, 4):
            reader.read(self.bucket, key, SIZE)

        least = self._acknowledged
        assert least <= version_in(node.s3.get(self.bucket, COUNTER)) <= self._attempted

        least, keys = self._acknowledged, rng.sample(KEYS, 16)
        reply = node.post("/batch", {"bucket": self.bucket, "keys": [*keys, COUNTER]})
        *samples, counter = frames(reply)
        assert [frame.body for frame in samples] == [body_of(key, SIZE) for key in keys]
        assert least <= version_in(Response.of(counter.status, {}, counter.body))

        start = rng.randrange(len(LARGE))
        end = start + rng.randrange(MIB // 2)
        part = node.s3.get(self.bucket, "large", {"range": f"bytes={start}-{end}"}).ok()
        is_right = part.body == LARGE[start : end + 1]
        assert is_right, f"bytes {start} to {end}: {part}"

    def _write(self) -> None:
        while not self._stop.wait(0.03):
            self._attempted += 1
            writers = self.writers
            node = writers[self._attempted % len(writers)]
            reply = node.s3.put(self.bucket, COUNTER, version(self._attempted))
            if reply.status != 503:
                reply.ok()
                self._acknowledged = self._attempted
                self._writes += 1

    def _spawn(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                self._failures.append(error)

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()

    def _raise_failure(self) -> None:
        if self._failures:
            raise self._failures[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failed: object, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()
        if not failed:
            self._raise_failure()
