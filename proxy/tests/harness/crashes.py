"""Rounds of `kill -9` under reads and writes, each checked against the origin's own files.

The TTL is `forever`, so only the proxy's record of invalidations keeps an old version away. The
tiers are smaller than the data, so space on disk is reused all the time.
"""

import http.client
import random
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from harness.disk import locate, read_extent, release
from harness.process import awning_command, clean_env, wait_until
from harness.proxy import Proxy, command_line
from harness.store import Store, noise

SIZES = (1, 700, 4096, 9000, 110_000, 110_000, 300_000, 1_200_000)
KEYS = [f"{number:02}" for number in range(40)]
WRITERS, READERS = 2, 2
Version = tuple[str, int, int] | None
"""The key, a number that is never used again, and the size. None is a deletion."""


@lru_cache(maxsize=4 * len(KEYS))
def body_of(version: Version) -> bytes | None:
    return version and noise(version[2], version)


class Crashes:
    def __init__(self, folder: Path, seed: int) -> None:
        self.rng = random.Random(seed)
        self.counts: Counter[str] = Counter()
        self.lock = threading.Lock()
        (root := folder / "origin").mkdir()
        self.proxy = Proxy(
            root,
            ttl="forever",
            memory="2MiB",
            policy="lru",
            disk="8MiB",
            disk_dir=[folder / "drive-0", folder / "drive-1"],
            state_dir=folder / "state",
            direct_reads=True,
        )
        self.store = Store.new(self.proxy, root)
        self.versions: dict[str, list[Version]] = {key: [] for key in KEYS}
        # For each key, the oldest version that a read which starts now may return.
        self.oldest = dict.fromkeys(KEYS, 0)
        for key in KEYS:
            self.store.plant(key, body_of(self.next_version(key, self.rng)) or b"")
        self.proxy.post("/job", {"job": "run", "bucket": self.store.name, "keys": KEYS}).ok()
        self.epoch = 0
        self.last_plan: Any = None

    def count(self, what: str) -> None:
        with self.lock:
            self.counts[what] += 1

    def next_version(self, key: str, rng: random.Random) -> Version:
        self.versions[key].append((key, len(self.versions[key]), rng.choice(SIZES)))
        return self.versions[key][-1]

    def write(self, key: str, rng: random.Random) -> None:
        if rng.random() < 0.2:
            self.versions[key].append(None)
            self.store.delete(key).ok()
        else:
            self.store.put(key, body_of(self.next_version(key, rng)) or b"").ok()
        self.oldest[key] = len(self.versions[key]) - 1
        self.count("writes")
        time.sleep(rng.uniform(0, 0.02))

    def check(self, key: str, oldest: int, found: bytes | None) -> None:
        is_current = any(body_of(version) == found for version in self.versions[key][oldest:])
        assert is_current, f"{key} was none of {self.versions[key][oldest:]}"

    def get(self, key: str) -> str | None:
        oldest, response = self.oldest[key], self.store.get(key)
        if response.status >= 500:  # The object changed between two of its blocks.
            return None
        self.check(key, oldest, None if response.status == 404 else response.ok().body)
        self.count("reads")
        return response.source

    def read_directly(self, key: str) -> None:
        oldest, located = self.oldest[key], locate(self.proxy, self.store.name, [key])
        place = located["samples"][0]
        parts = [(read_extent(each), each["checksum"]) for each in (place or {}).get("extents", ())]
        if release(self.proxy, located) and place:
            if all(xxh3_64_hexdigest(part) == checksum for part, checksum in parts):
                self.check(key, oldest, b"".join(part for part, _ in parts))
                self.count("direct reads")
            else:
                self.count("direct reads that failed their checksum")

    def train(self, rng: random.Random) -> None:
        ids = rng.sample(range(len(KEYS)), 8)
        losses = [rng.random() for _ in ids]
        self.proxy.post("/importance", {"job": "run", "ids": ids, "losses": losses}).ok()
        # An installed plan cannot be made again from a seed, so only the stored one can match.
        plan = {"job": "run", "epoch": self.epoch, "ids": rng.sample(range(len(KEYS)), len(KEYS))}
        self.epoch += 1
        self.last_plan = self.proxy.post("/plan", plan).ok().json()
        time.sleep(rng.uniform(0, 0.1))

    def actors(self) -> list[Callable[[random.Random], object]]:
        def writer(keys: list[str]) -> Callable[[random.Random], None]:
            return lambda rng: self.write(rng.choice(keys), rng)

        return [
            *(writer(KEYS[first::WRITERS]) for first in range(WRITERS)),
            *[lambda rng: self.get(rng.choice(KEYS))] * READERS,
            lambda rng: self.read_directly(rng.choice(KEYS)),
            self.train,
        ]

    def work_until_killed(self) -> None:
        killed = threading.Event()

        def repeat(act: Callable[[random.Random], object], rng: random.Random) -> None:
            while not killed.is_set():
                with suppress(http.client.HTTPException, ConnectionError):
                    act(rng)

        def is_under_way() -> bool:
            has_failed = self.proxy.process.poll() is not None or any(it.done() for it in futures)
            return has_failed or self.counts["writes"] >= writes + WRITERS

        actors, writes = self.actors(), self.counts["writes"]
        with ThreadPoolExecutor(len(actors)) as pool:
            futures = [pool.submit(repeat, act, random.Random(self.rng.random())) for act in actors]
            try:
                wait_until(is_under_way, "the first writes")
                time.sleep(self.rng.uniform(0, 0.2))
                ended_early = self.proxy.process.poll() is not None
            finally:
                self.proxy.kill()
                killed.set()
        assert not ended_early, self.proxy.log
        for future in futures:
            future.result()
        self.count("kills under load")

    def kill_while_starting(self, start_seconds: float) -> None:
        command = awning_command("serve", *command_line(self.proxy.flags))
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, env=clean_env(), stdout=quiet, stderr=quiet) as process:
            time.sleep(self.rng.uniform(0, start_seconds))
            process.kill()
        self.count("kills while starting")

    def verify(self) -> None:
        for key in KEYS:
            # The write that was in flight has happened or not, and the origin's file says which.
            held = self.store.held(key)
            candidates = self.versions[key][self.oldest[key] :]
            self.check(key, self.oldest[key], held)
            self.versions[key].append(next(each for each in candidates if body_of(each) == held))
            self.oldest[key] = len(self.versions[key]) - 1
        for key in self.rng.sample(KEYS, len(KEYS)):
            if self.get(key) == "disk":
                self.count("first reads from disk after a restart")
        if self.last_plan:
            request = {"job": "run", "epoch": self.last_plan["epoch"]}
            assert self.proxy.post("/plan", request).ok().json() == self.last_plan
            self.count("plans that came back")
            self.last_plan = None

    def run(self, rounds: int) -> Counter[str]:
        """Raises at the first wrong byte, lost plan or failed start."""
        start_seconds = 0.1
        with self.proxy:
            for number in range(rounds):
                self.work_until_killed()
                if number % 4 == 3:
                    self.kill_while_starting(start_seconds)
                began = time.monotonic()
                self.proxy.restart()
                start_seconds = time.monotonic() - began
                self.verify()
        return self.counts
