"""The CPU that a hit costs when a peer holds the object, against a hit in the node's own memory.

Start it with `proxy/benches/run peer_hits` on a quiet machine. Two nodes share one core, and wrk
has another. Every request is signed and goes to the first node; the CPU is that of both together.
Local and peer rounds take turns, and each figure is the median of the rounds.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from comparison.load import Load, batches, checked, gets, record
from comparison.objects import BUCKET, SIZES, Objects, write_objects
from comparison.servers import Server

from harness import Keys, wait_until
from harness.cluster import Cluster, pooled
from harness.usage import cpu_seconds

KEYS = Keys("bench-access", "bench-secret-key")
SOURCES = ("hit", "peer")
# For each way to read, its requests and the connections that send them.
WAYS = {"get": (gets, 32), "get-1": (gets, 1), "batch": (batches, 4)}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=1, help="the length of a round")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.seconds) < 1:
        parser.error("--rounds and --seconds must be at least 1")
    return arguments


def by_source(cluster: Cluster, objects: Objects, size: str) -> dict[str, Objects]:
    """Fills the caches, and parts the objects that the first node holds from its peer's."""
    client = cluster.nodes[0].s3
    list(checked(client, gets(objects, size)))
    found = {key: client.get(BUCKET, key).source for key in objects.keys[size]}
    return {
        source: replace(objects, keys={size: [key for key in found if found[key] == source]})
        for source in SOURCES
    }


def microseconds(cluster: Cluster, load: Load, source: str) -> float:
    """Both nodes' CPU for each object read in one round."""

    def totals() -> tuple[float, int, int]:
        cpu = sum(cpu_seconds(node.process.pid) for node in cluster.nodes)
        reads = "awning_reads_total"
        return cpu, cluster.total(reads), cluster.total(reads, source=source)

    def connections() -> float:
        return cluster.nodes[0].metric("awning_connections")

    before, idle = totals(), connections()
    load.flat_out()
    # The requests that wrk left behind belong to this round, and not to the next.
    wait_until(lambda: connections() <= idle, "wrk's connections to close")
    cpu, reads, wanted = (now - then for now, then in zip(totals(), before, strict=True))
    if wanted < 0.999 * reads:
        sys.exit(f"only {wanted} of {reads} reads had the source {source}")
    return 1e6 * cpu / reads


def main() -> None:
    arguments = parse_arguments()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("this benchmark needs two cores: one for the nodes and one for wrk")
    with tempfile.TemporaryDirectory(prefix="awning-peer-hits-") as scratch:
        folder = Path(scratch)
        objects = write_objects(folder / "origin", arguments.sizes, fewer=False)
        # Child processes inherit the core that this one has when it starts them.
        os.sched_setaffinity(0, cores[:1])
        with pooled(objects.root, folder, 2, keys=KEYS, memory="512MiB") as cluster:
            os.sched_setaffinity(0, cores[-1:])
            server = Server(cluster.nodes[0].process.pid, cluster.nodes[0].s3)
            print("| Object | Request | Connections | Local µs | Peer µs | Ratio |")
            print("| --- | --- | ---: | ---: | ---: | ---: |")
            for size in objects.keys:
                parts = by_source(cluster, objects, size)
                for way in arguments.ways:
                    exchanges, connections = WAYS[way]
                    loads = {}
                    for source, part in parts.items():
                        sent = checked(server.client, exchanges(part, size))
                        requests = record(server.client, sent, folder / source)
                        loads[source] = Load(server, requests, connections, arguments.seconds)
                    rounds = [
                        [microseconds(cluster, loads[source], source) for source in SOURCES]
                        for _ in range(arguments.rounds)
                    ]
                    local, peer = map(median, zip(*rounds, strict=True))
                    request = "`/batch`" if exchanges is batches else "GET"
                    costs = f"{local:.1f} | {peer:.1f} | {peer / local:.1f}"
                    print(f"| {size} | {request} | {connections} | {costs} |")


if __name__ == "__main__":
    main()
