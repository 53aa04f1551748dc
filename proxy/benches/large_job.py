"""What a job of 14 million samples costs the proxy, and what it does to hits meanwhile.

The keys come from a manifest and look like ImageNet's. Their objects do not exist, since nothing
here reads them, and the cache has room for about a tenth. Another process times hits on one other
object throughout.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from harness import Client, Proxy
from harness.usage import cpu_seconds, resident

BUCKET, HOT_KEY = "data", "hot"
HOT_BYTES = 4096
# What the proxy takes a sample to cost the cache when it can find none.
SAMPLE_COST = 300
MINIBATCH, MINIBATCHES_PER_REQUEST = 256, 64
EPOCHS = 4  # One more than the proxy keeps.
WORLD = 64
PROBE_SECONDS = 0.002


def write_origin(origin: Path, samples: int) -> None:
    (origin / BUCKET).mkdir()
    (origin / BUCKET / HOT_KEY).write_bytes(bytes(HOT_BYTES))
    with (origin / BUCKET / "manifest").open("w") as manifest:
        for number in range(samples):
            synset = f"n{number // 640:08}"
            manifest.write(f"train/{synset}/{synset}_{number % 100_000:05}.JPEG\n")


def report_bodies(samples: int) -> list[bytes]:
    """Requests that give every sample a loss, in a random order."""
    rng = np.random.default_rng(0)
    ids, losses = rng.permutation(samples), rng.exponential(size=samples).astype(np.float32)
    minibatches = [slice(at, at + MINIBATCH) for at in range(0, samples, MINIBATCH)]
    bodies = []
    for first in range(0, len(minibatches), MINIBATCHES_PER_REQUEST):
        parts = minibatches[first : first + MINIBATCHES_PER_REQUEST]
        batches = [{"ids": ids[part].tolist(), "losses": losses[part].tolist()} for part in parts]
        bodies.append(json.dumps({"job": "large", "batches": batches}).encode())
    return bodies


def probe(host: str, parent: Connection) -> None:
    """Times hits until the parent says stop, then sends each one's start and duration."""
    connection, timings = HTTPConnection(host), []
    while not parent.poll(PROBE_SECONDS):
        start = time.monotonic()
        connection.request("GET", f"/{BUCKET}/{HOT_KEY}")
        reply = connection.getresponse()
        reply.read()
        if reply.headers["x-awning-cache"] != "hit":
            raise RuntimeError("the probe's read was not a hit")
        timings.append((start, time.monotonic() - start))
    parent.send(timings)


class Phases:
    """When each kind of work ran, and how much of the proxy's CPU time it took."""

    def __init__(self, proxy: Proxy) -> None:
        self.pid = proxy.process.pid
        self.cpu: dict[str, list[float]] = {}
        self.spans: dict[str, list[tuple[float, float]]] = {}

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start, used = time.monotonic(), cpu_seconds(self.pid)
        yield
        self.cpu.setdefault(name, []).append(cpu_seconds(self.pid) - used)
        self.spans.setdefault(name, []).append((start, time.monotonic()))

    def seconds(self, name: str) -> list[float]:
        return [end - start for start, end in self.spans[name]]

    def latencies(self, timings: list[tuple[float, float]]) -> dict[str, str]:
        starts, durations = np.array(timings).T
        rows = {}
        for name, spans in self.spans.items():
            during = [(starts + durations >= first) & (starts < end) for first, end in spans]
            p50, p99, most = np.percentile(durations[np.any(during, axis=0)] * 1e3, [50, 99, 100])
            rows[f"Hit while {name}: p50, p99, max in ms"] = f"{p50:.2f}, {p99:.1f}, {most:.0f}"
        return rows


def measure(proxy: Proxy, sampling: str, samples: int, reports: list[bytes]) -> dict[str, str]:
    client, phases = Client(proxy.url, timeout=600), Phases(proxy)
    client.get(BUCKET, HOT_KEY).ok()
    ours, theirs = multiprocessing.Pipe()
    prober = multiprocessing.Process(target=probe, args=(client.host, theirs), daemon=True)
    prober.start()
    theirs.close()
    with phases.timing("idle"):
        time.sleep(3)
    empty = resident(proxy.process.pid)

    with phases.timing("indexing"):
        job = {"job": "large", "bucket": BUCKET, "manifest": "manifest", "sampling": sampling}
        client.post("/job", job).ok()
    for epoch in range(EPOCHS):
        with phases.timing("planning"):
            request = {"job": "large", "epoch": epoch, "world": WORLD}
            plan = client.post("/plan", request, {"accept": "application/octet-stream"}).ok()
        if plan.headers["x-awning-policy"] != sampling:
            raise RuntimeError(f"{sampling} did not make the plan:\n{proxy.log}")
        if epoch == 0:
            with phases.timing("reporting"):
                accepted = sum(
                    client.post("/importance", r).ok().json()["accepted"] for r in reports
                )
    held, peak = resident(proxy.process.pid) - empty, proxy.resident_peak() - empty

    ours.send("stop")
    return {
        "Indexing, s": f"{phases.seconds('indexing')[0]:.1f}",
        f"Slowest of {EPOCHS} plans: s, CPU s": (
            f"{max(phases.seconds('planning')):.1f}, {max(phases.cpu['planning']):.1f}"
        ),
        "Millions of losses: a second, a CPU second": (
            f"{accepted / phases.seconds('reporting')[0] / 1e6:.1f}, "
            f"{accepted / phases.cpu['reporting'][0] / 1e6:.1f}"
        ),
        "Resident bytes a sample: at the end, at the peak": (
            f"{held / samples:.0f}, {peak / samples:.0f}"
        ),
        **phases.latencies(ours.recv()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=14_000_000)
    parser.add_argument("--sampling", nargs="+", default=["shade", "carousel"])
    args = parser.parse_args()

    columns = []
    with tempfile.TemporaryDirectory() as origin:
        write_origin(Path(origin), args.samples)
        reports = report_bodies(args.samples)
        for sampling in args.sampling:
            memory = args.samples // 10 * SAMPLE_COST
            with Proxy(Path(origin), memory=memory, job_memory="4GiB", ttl="forever") as proxy:
                columns.append(measure(proxy, sampling, args.samples, reports))

    print(f"| {args.samples:,} samples |", " | ".join(f"`{name}`" for name in args.sampling), "|")
    print("| --- " * (len(columns) + 1) + "|")
    for row in columns[0]:
        print(f"| {row} |", " | ".join(column[row] for column in columns), "|")


if __name__ == "__main__":
    main()
