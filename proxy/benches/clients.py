"""Ordinary clients, reading a cloud-like origin directly and through a cache too small to help."""

import argparse
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from client_parts import data
from client_parts.readers import READERS, timed
from comparison.rounds import ratios, spread, turns
from shard_parts.processes import in_a_new_process, isolate
from shard_parts.tables import begin, row

from harness import MIB, Proxy
from harness.cloud import CLOUD, Counts, Origin, cloud_origin

CLIENTS = list(dict.fromkeys(client for client, _ in READERS))


@dataclass(frozen=True)
class Run:
    seconds: float
    digest: object
    cost: Counts


def run(name: tuple[str, str], origin: Origin, url: str) -> Run:
    before = origin.counts()
    seconds, digest = in_a_new_process(timed, name, url)
    return Run(seconds, digest, origin.settled_counts(0.1) - before)


def compare(name: tuple[str, str], origin: Origin, memory: str, rounds: int) -> None:
    direct, proxied = [], []
    for is_direct in turns([True, False], rounds):
        if is_direct:
            direct.append(run(name, origin, origin.url))
        else:
            with Proxy(origin, memory=memory) as proxy:
                proxied.append(run(name, origin, proxy.url))
    if any(it.digest != direct[0].digest for it in direct + proxied):
        raise SystemExit(f"{name} did not read the same bytes each time")
    both = direct, proxied
    theirs, ours = ([it.seconds for it in runs] for runs in both)
    their_bytes, our_bytes = (median(it.cost.bytes for it in runs) for runs in both)
    requests = (f"{median(it.cost.requests for it in runs):,.0f}" for runs in both)
    times = f"{median(theirs):.2f}", spread(ratios(ours, theirs))
    row(*name, *times, f"{our_bytes / their_bytes:.2f}", *requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    add("--mebibytes", type=int, default=256, help="the size of each dataset")
    add("--memory", default="16MiB", help="of the cache")
    add("--link", type=float, default=250, help="MB/s from the origin, on all connections")
    add("--first-byte", type=float, default=CLOUD.first_byte, help="of the origin, in seconds")
    add("--rounds", type=int, default=3)
    args = parser.parse_args()
    limits = replace(CLOUD, link=args.link * 1e6, first_byte=args.first_byte)
    with tempfile.TemporaryDirectory(prefix="awning-clients-") as scratch:
        isolate(Path(scratch))
        root = Path(scratch) / "origin"
        root.mkdir()
        with cloud_origin(data.write(root, args.mebibytes * MIB), limits) as origin:
            figures = [
                "Direct, s",
                "Time ratio (range)",
                "Byte ratio",
                "Requests, direct",
                "Through Awning",
            ]
            begin(f"{args.mebibytes} MiB through {args.memory}", ["Client", "Reads"], figures)
            for name in READERS:
                if name[0] in args.clients:
                    compare(name, origin, args.memory, args.rounds)


if __name__ == "__main__":
    main()
