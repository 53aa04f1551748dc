"""What the soak saw: the outcome of each request, and the proxy's resources over time."""

import collections
import math
import statistics
import threading
import time
from pathlib import Path
from typing import NamedTuple

from harness import MIB, Proxy

# A request that a fault has stalled may fail this long after the fault's end.
AFTERMATH = 15
# An origin that keeps a probe waiting this long is not healthy, whatever the cause.
SLOW = 2


class Sample(NamedTuple):
    seconds: float
    resident: int
    descriptors: int
    threads: int
    connections: int
    state: int


class Record:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.over = threading.Event()
        self.faulty_until = self.slow_until = -math.inf
        self.probing_since = math.inf
        self.counts: collections.Counter[str] = collections.Counter()
        self.faults: list[str] = []
        self.samples: list[Sample] = []
        self._lock = threading.Lock()

    def now(self) -> float:
        return time.monotonic() - self.started

    def count(self, what: str, amount: int = 1) -> None:
        with self._lock:
            self.counts[what] += amount

    def wrong(self, what: str) -> None:
        self.fault("wrong answers", what)

    def failed(
        self, what: str, how: int | Exception, began: float, has_faults: bool = True
    ) -> None:
        """A request failed in a way that its client could see: with a status, or a break.

        An injected fault excuses it only if its own origin is the one that `has_faults`.
        """
        kind = how if isinstance(how, int) else type(how).__name__
        if self.now() - self.probing_since > SLOW or began < self.slow_until:
            self.count(f"failures while the origin was slow: {kind}")
        elif has_faults and began < self.faulty_until + AFTERMATH:
            self.count(f"failures while the origin was faulty: {kind}")
        else:
            self.fault("failures with a healthy origin", f"{what}: {how!r}")

    def fault(self, kind: str, what: str) -> None:
        self.count(kind)
        self.faults.append(f"{self.now():.0f} s: {kind}: {what}")

    def sample(self, proxy: Proxy, state: Path) -> Sample:
        process = Path(f"/proc/{proxy.process.pid}")
        lines = (process / "status").read_text().splitlines()
        status = {name: value for name, _, value in (line.partition(":") for line in lines)}
        sample = Sample(
            seconds=self.now(),
            resident=int(status["VmRSS"].split()[0]) * 1024,
            descriptors=len(list((process / "fd").iterdir())),
            threads=int(status["Threads"]),
            connections=int(proxy.metric("awning_connections")),
            state=folder_size(state),
        )
        self.samples.append(sample)
        return sample

    def growth(self) -> int:
        """Of the median resident bytes, from the second sixth of the run to the last."""
        resident = [sample.resident for sample in self.samples]
        sixth = math.ceil(len(resident) / 6)
        early = resident[sixth : 2 * sixth] or resident
        return statistics.median_low(resident[-sixth:]) - statistics.median_low(early)

    def table(self, seconds: float, rows: int = 6) -> list[str]:
        """The median of each resource in each sixth of the run, and two of the peaks."""
        lines = [
            "| Minutes | Resident MiB | Most | Descriptors | Most | Threads | Connections"
            " | State KiB |",
            "| --- |" + " ---: |" * 7,
        ]
        for row in range(rows):
            start, end = seconds * row / rows, seconds * (row + 1) / rows
            samples = [it for it in self.samples if start <= it.seconds < end]
            if not samples:
                continue
            usual = Sample(*map(statistics.median_low, zip(*samples, strict=True)))
            most = Sample(*map(max, zip(*samples, strict=True)))
            cells = [usual.resident / MIB, most.resident / MIB, usual.descriptors, most.descriptors]
            cells += [usual.threads, usual.connections, usual.state / 1024]
            figures = " | ".join(f"{cell:,.0f}" for cell in cells)
            lines.append(f"| {start / 60:.3g} to {end / 60:.3g} | {figures} |")
        return lines


def folder_size(folder: Path) -> int:
    try:
        return sum(path.stat().st_size for path in folder.rglob("*"))
    except FileNotFoundError:  # A log was replaced meanwhile.
        return folder_size(folder)
