"""CPU for each 1 MiB sample, client and proxy together: direct reads beside HTTP.

The client is the Python package, and its requests are signed. The figure is user and system time
over all threads of both processes. The readers take turns.
"""

import argparse
import logging
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import awning
from harness import MIB, Keys, Proxy
from harness.disk import restart_cleanly, warm
from harness.usage import cpu_seconds

KEYS = Keys("bench-access", "bench-secret-key")
BASELINE = "`Job.read` from disk"
TARGET = 0.25


@dataclass(frozen=True)
class Reader:
    proxy: Proxy
    source: str
    """What the proxy must count every read as."""
    read: Callable[[Sequence[int]], object]
    batch_size: int

    def round(self, order: Sequence[int]) -> tuple[float, float, float]:
        """Seconds a sample: the client's CPU, the proxy's CPU, and the wall clock."""

        def clocks() -> tuple[float, float, float]:
            return time.process_time(), cpu_seconds(self.proxy.process.pid), time.monotonic()

        count = len(order)
        counted, before = self.proxy.metric("awning_reads_total", source=self.source), clocks()
        for at in range(0, count, self.batch_size):
            self.read(order[at : at + self.batch_size])
        client, proxy, wall = ((b - a) / count for a, b in zip(before, clocks(), strict=True))
        if self.proxy.metric("awning_reads_total", source=self.source) != counted + count:
            sys.exit(f"not every read was counted as {self.source}")
        return client, proxy, wall


def job_at(proxy: Proxy) -> awning.Job:
    client = awning.Client(proxy.url, access_key=KEYS.access, secret_key=KEYS.secret)
    return client.job("bench", "s3://data", sampling="uniform")


def readers(disk: Proxy, memory: Proxy, batch_size: int) -> dict[str, Reader]:
    job, buffer = job_at(disk), awning.host_buffer(4 * batch_size * MIB)

    def directly(reader: awning.DirectReader, size: int = batch_size) -> Reader:
        def read(ids: Sequence[int]) -> None:
            if (paths := set(reader.read_into(ids, buffer).paths)) != {"o_direct"}:
                sys.exit(f"the samples came by {paths}")

        return Reader(disk, "disk", read, size)

    return {
        BASELINE: Reader(disk, "disk", job.read, batch_size),
        "`Job.read` from memory": Reader(memory, "hit", job_at(memory).read, batch_size),
        "Direct": directly(awning.DirectReader(job)),
        f"Direct, {4 * batch_size} to a call": directly(awning.DirectReader(job), 4 * batch_size),
        'Direct, `verify="lease-only"`': directly(awning.DirectReader(job, verify="lease-only")),
    }


def measure(folder: Path, args: argparse.Namespace) -> dict[str, list[tuple[float, ...]]]:
    (folder / "origin/data").mkdir(parents=True)
    for number in range(args.samples):
        (folder / f"origin/data/{number:06}").write_bytes(random.randbytes(MIB))
    order = random.Random(0).sample(range(args.samples), args.samples)
    roomy = f"{2 * args.samples}MiB"
    # No sample fits the first one's memory, so all of its reads come from disk.
    with (
        Proxy(
            folder / "origin",
            keys=KEYS,
            memory="1MiB",
            disk_dir=folder / "disk",
            disk=roomy,
            direct_reads=True,
        ) as disk,
        Proxy(folder / "origin", keys=KEYS, memory=roomy) as memory,
    ):
        warm(disk, "data")
        restart_cleanly(disk)
        warm(memory, "data")
        os.sync()
        contenders = readers(disk, memory, args.batch_size)
        rounds: dict[str, list[tuple[float, ...]]] = {name: [] for name in contenders}
        for _ in range(1 + args.rounds):
            for name, reader in contenders.items():
                rounds[name].append(reader.round(order * 2))
    return {name: seen[1:] for name, seen in rounds.items()}  # The first touches the buffers.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="on the drive to measure")
    parser.add_argument("--samples", type=int, default=256)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    logging.getLogger("awning").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="awning-direct-", dir=args.folder) as folder:
        rounds = measure(Path(folder), args)

    totals = {name: [1e6 * (it[0] + it[1]) for it in seen] for name, seen in rounds.items()}
    print("| Reader | Client µs | Proxy µs | Both (range) | Share | MiB/s |")
    print("| --- |" + " ---: |" * 5)
    for name, seen in rounds.items():
        client, proxy, wall = map(median, zip(*seen, strict=True))
        both = totals[name]
        cells = [name, f"{client * 1e6:.0f}", f"{proxy * 1e6:.0f}"]
        cells.append(f"{median(both):.0f} ({min(both):.0f} to {max(both):.0f})")
        cells += [f"{median(both) / median(totals[BASELINE]):.2f}", f"{1 / wall:,.0f}"]
        print(f"| {' | '.join(cells)} |")
    print(f"The target for direct reads is a share of at most {TARGET}.")


if __name__ == "__main__":
    main()
