"""Real nodes and Valkey: the traffic as a cluster grows, and huge jobs that lose their leader.

Start it with `proxy/benches/run large_cluster`. proxy/docs/cluster.md gives the method.
"""

import argparse
import random
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from samples import body_of, chunks, frames, lay_out, numbered, write

from harness import Proxy
from harness.cluster import Cluster, address
from harness.valkey import Valkey

JOB, BUCKET = "job", "data"
EPOCHS, BATCH = 3, 250
TOKENS, TOKEN_FILES = 128, 64


@contextmanager
def running(origin: Path, count: int, **flags: Any) -> Iterator[tuple[Cluster, Valkey]]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        Valkey(Path(scratch), "slowlog-log-slower-than 1000", "slowlog-max-len 100000") as valkey,
        Cluster(origin, valkey.url, **flags) as cluster,
    ):
        cluster.grow(count)
        yield cluster, valkey


def info(valkey: Valkey, name: str) -> int:
    return int(re.findall(rf"^{name}:(\d+)", valkey.call("INFO"), re.MULTILINE)[0])


def ask(node: Proxy, route: str, **fields: Any) -> Any:
    """Waits out indexing and a change of leader."""
    client = replace(node.s3, timeout=600)
    for _ in range(600):
        reply = client.post(route, {"job": JOB, **fields})
        if reply.status not in (202, 503):
            break
        time.sleep(0.5)
    return reply.ok().json()


def traffic(origin: Path, bucket: str, count: int, samples: int) -> str:
    """A rank on each node reads its share of each epoch, and reports every loss."""
    keys, rng = numbered(samples), random.Random(0)
    with running(origin, count, memory="16MiB") as (cluster, valkey):
        nodes, before = cluster.nodes, info(valkey, "total_net_output_bytes")
        ask(nodes[0], "/job", bucket=bucket, sampling="carousel")
        for epoch in range(EPOCHS):
            deal = {"epoch": epoch, "world": count}
            shares = [
                ask(node, "/plan", rank=rank, **deal)["ids"] for rank, node in enumerate(nodes)
            ]
            for step in zip(*(chunks(share, BATCH) for share in shares), strict=True):
                for node, ids in zip(nodes, step, strict=True):
                    found = frames(node.post("/batch", {"job": JOB, "ids": ids}))
                    if [it.body for it in found] != [body_of(keys[at]) for at in ids]:
                        sys.exit("a node sent the wrong bytes")
                    ask(node, "/importance", ids=ids, losses=[rng.random() for _ in ids])
        time.sleep(4)
        sent = info(valkey, "total_net_output_bytes") - before
        stored = cluster.total("awning_log_bytes_total", **{"from": "valkey"})
        relayed = [node.metric("awning_log_relayed_bytes_total") for node in nodes]
        lapses = sum(node.log.count("each read is revalidated") for node in nodes)
        failures = cluster.total("awning_peer_failures_total") + lapses
    cells = [f"{it / 1e6:.2f}" for it in (sent, stored, max(relayed), sum(relayed))]
    return f"| {count} | {' | '.join(cells)} | {failures} |"


def survive(origin: Path, lease: str, title: str, **definition: Any) -> str:
    flags = {"memory": "256MiB", "job_memory": "8GiB", "cluster_lease": lease}
    with running(origin, 3, **flags) as (cluster, valkey):
        leader, *others = cluster.nodes
        began = time.monotonic()
        samples = ask(leader, "/job", **definition)["samples"]
        piece = {"start": samples // 2, "count": 1000}
        plans = [ask(node, "/plan", epoch=0, **piece)["ids"] for node in cluster.nodes]
        ready = time.monotonic() - began
        if leader.status()["jobs"][0]["leader"] != address(leader):
            sys.exit("another node leads the job")
        leader.kill()
        began = time.monotonic()
        later = ask(others[0], "/plan", epoch=1, **piece)["ids"]
        takeover = time.monotonic() - began
        plans += [ask(node, "/plan", epoch=0, **piece)["ids"] for node in others]
        if plans != [plans[0]] * 5 or later != ask(others[1], "/plan", epoch=1, **piece)["ids"]:
            sys.exit("the nodes do not agree on the plans")
        slowest = "local most = 0 for _, it in ipairs(redis.call('SLOWLOG', 'GET', -1)) do"
        stall = int(
            valkey.call("EVAL", f"{slowest} most = math.max(most, it[3]) end return most", 0)
        )
        memory = [info(valkey, "used_memory_peak"), max(it.resident_peak() for it in others)]
    cells = [f"{ready:.0f}", f"{takeover:.0f}", f"{stall / 1000:.0f}"]
    cells += [f"{it / 2**20:,.0f}" for it in memory]
    return f"| {samples:,} {title} | {' | '.join(cells)} |"


def huge_jobs(origin: Path, keys: int, tokens: int, lease: str) -> None:
    (origin / BUCKET / "tokens").mkdir(parents=True)
    with (origin / BUCKET / "manifest").open("w") as manifest:
        for first in range(0, keys, 1000):
            folder = f"train/n{first // 1000:08}"
            manifest.write("".join(f"{folder}/{folder[6:]}_{at:05}.JPEG\n" for at in range(1000)))
    write(origin, BUCKET, {"train/n00000000/n00000000_00000.JPEG": bytes(110_000)})
    for number in range(TOKEN_FILES):
        with (origin / BUCKET / f"tokens/{number:02}.bin").open("wb") as file:
            file.truncate(2 * TOKENS * tokens // TOKEN_FILES)
    print("\n| Job | Ready, s | Takeover, s | Longest call, ms | Valkey, MiB | A node, MiB |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    print(survive(origin, lease, "keys", bucket=BUCKET, manifest="manifest", sampling="uniform"))
    fields = {"format": "tokens", "length": TOKENS, "dtype": "uint16", "sampling": "stream"}
    print(survive(origin, lease, "token samples", bucket=BUCKET, prefix="tokens/", **fields))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", nargs="*", type=int, default=[2, 6, 12])
    parser.add_argument("--samples", type=int, default=60_000, help="in the job that is read")
    parser.add_argument("--keys", type=int, default=30_000_000, help="0 leaves the huge jobs out")
    parser.add_argument("--tokens", type=int, default=1_000_000_000, help="in samples")
    parser.add_argument("--lease", default="5s", help="for the huge jobs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="awning-cluster-") as folder:
        origin = Path(folder)
        bucket = lay_out(origin, numbered(arguments.samples))
        print("| Nodes | Valkey sent | Of that, pieces | Busiest relay | All relays | Faults |")
        print("| ---: | ---: | ---: | ---: | ---: | ---: |")
        for count in arguments.nodes:
            print(traffic(origin, bucket, count, arguments.samples))
        if arguments.keys:
            huge_jobs(origin, arguments.keys, arguments.tokens, arguments.lease)


if __name__ == "__main__":
    main()
