"""Real nodes and Valkey: what grows with a cluster, and huge jobs that lose their leader.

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
from statistics import median
from typing import Any

from samples import body_of, chunks, frames, lay_out, numbered, write

from harness import Proxy, wait_until
from harness.cluster import LEASE_SECONDS, Cluster, address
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


def shown(node: Proxy) -> Any:
    return wait_until(lambda: node.status()["jobs"], "the job to spread", timeout=600)[0]


def with_portions(nodes: list[Proxy]) -> list[Proxy]:
    return [node for node in nodes if (job := shown(node))["held"] < job["samples"]]


def typical(values: list[float], unit: float, digits: int) -> str:
    return f"{median(values) / unit:,.{digits}f}" if values else ""


def traffic(origin: Path, bucket: str, count: int, samples: int) -> str:
    """A rank on each node reads its share of each epoch and reports every loss. Then it saves."""
    keys, rng = numbered(samples), random.Random(0)
    # The job must not be so small a part of the memory for jobs that every node holds it whole.
    with running(origin, count, memory="16MiB", job_memory=samples * 4096) as (cluster, valkey):
        nodes, before = cluster.nodes, info(valkey, "total_net_output_bytes")
        places = [{"machine": address(node)} for node in nodes]
        ask(nodes[0], "/job", bucket=bucket, prefix="train/", sampling="carousel")
        for epoch in range(EPOCHS):
            # As the Python loader does, each rank takes the whole plan.
            ask(nodes[0], "/plan", epoch=epoch, world=count, places=places, count=1)
            shares = [
                ask(node, "/plan", epoch=epoch)["ids"][rank::count]
                for rank, node in enumerate(nodes)
            ]
            for step in zip(*(chunks(share, BATCH) for share in shares), strict=True):
                for node, ids in zip(nodes, step, strict=True):
                    found = frames(node.post("/batch", {"job": JOB, "ids": ids}))
                    if [it.body for it in found] != [body_of(keys[at]) for at in ids]:
                        sys.exit("a node sent the wrong bytes")
                    ask(node, "/importance", ids=ids, losses=[rng.random() for _ in ids])
        time.sleep(4)
        sent = info(valkey, "total_net_output_bytes") - before
        relayed = max(node.metric("awning_log_relayed_bytes_total") for node in nodes)
        heard = [node.metric("awning_log_bytes_total") for node in with_portions(nodes)]
        lapses = sum(node.log.count("each read is revalidated") for node in nodes)
        failures = cluster.total("awning_peer_failures_total") + lapses

        time.sleep(LEASE_SECONDS / 2)
        for rank, node in enumerate(nodes):
            node.s3.put(bucket, f"checkpoints/{count}/{rank}", b"weights").ok()
        calls = cluster.total("awning_peer_notices_total") / count
    cells = [f"{sent / 1e6:.2f}", f"{relayed / 1e6:.2f}", typical(heard, 1e6, 2), f"{calls:g}"]
    return f"| {count} | {' | '.join(cells)} | {failures} |"


def memory(origin: Path, count: int, samples: int) -> str:
    """What a job takes once it has a plan, and a score for every sample."""
    with running(origin, count, memory="16MiB", job_memory=samples * 4096) as (cluster, _):
        nodes = cluster.nodes
        before = {node: node.resident_peak() for node in nodes}
        ask(nodes[0], "/job", bucket=BUCKET, manifest=manifest(origin, samples))
        for ids in chunks(range(samples), 50_000):
            ask(nodes[0], "/importance", ids=list(ids), losses=[at % 1000 for at in ids])
        ask(nodes[0], "/plan", epoch=0, count=1)
        wait_until(lambda: all(shown(it)["scored"] == samples for it in nodes), "the scores")
        others = with_portions(nodes)
        cells = []
        for some in ([node for node in nodes[1:] if node not in others], others):
            cells.append(typical([shown(node)["memory"] for node in some], 2**20, 0))
            cells.append(typical([it.resident_peak() - before[it] for it in some], 2**20, 0))
    return f"| {count} | {' | '.join(cells)} |"


def manifest(origin: Path, keys: int) -> str:
    """Keys like ImageNet's, of which only the first exists."""
    write(origin, BUCKET, {"train/n00000000/n00000000_00000.JPEG": bytes(110_000)})
    with (origin / BUCKET / f"manifest-{keys}").open("w") as lines:
        for first in range(0, keys, 1000):
            folder = f"train/n{first // 1000:08}"
            lines.write("".join(f"{folder}/{folder[6:]}_{at:05}.JPEG\n" for at in range(1000)))
    return f"manifest-{keys}"


def read(origin: Path, node: Proxy, ids: list[int]) -> None:
    """Token files are all zeros. Of a list of keys, these objects are made first."""
    keys = ask(node, "/keys", ids=ids)["keys"]
    bodies = [bytes(2 * TOKENS) if "#" in key else body_of(key) for key in keys]
    made = {key: body for key, body in zip(keys, bodies, strict=True) if "#" not in key}
    write(origin, BUCKET, made)
    if [it.body for it in frames(node.post("/batch", {"job": JOB, "ids": ids}))] != bodies:
        sys.exit("a node sent the wrong bytes")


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
        for node in cluster.nodes:
            read(origin, node, plans[0])
        wait_until(lambda: all(shown(it)["epoch"] == 0 for it in others), "the plan", timeout=600)
        leader.kill()
        began = time.monotonic()
        later = ask(others[0], "/plan", epoch=1, **piece)["ids"]
        takeover = time.monotonic() - began
        plans += [ask(node, "/plan", epoch=0, **piece)["ids"] for node in others]
        if plans != [plans[0]] * 5 or later != ask(others[1], "/plan", epoch=1, **piece)["ids"]:
            sys.exit("the nodes do not agree on the plans")
        for node in others:
            read(origin, node, later)
        slowest = "local most = 0 for _, it in ipairs(redis.call('SLOWLOG', 'GET', -1)) do"
        stall = int(
            valkey.call("EVAL", f"{slowest} most = math.max(most, it[3]) end return most", 0)
        )
        peaks = [info(valkey, "used_memory_peak"), max(it.resident_peak() for it in others)]
    cells = [f"{ready:.0f}", f"{takeover:.0f}", f"{stall / 1000:.0f}"]
    cells += [f"{it / 2**20:,.0f}" for it in peaks]
    return f"| {samples:,} {title} | {' | '.join(cells)} |"


def huge_jobs(origin: Path, keys: int, tokens: int, lease: str) -> None:
    (origin / BUCKET / "tokens").mkdir(parents=True)
    for number in range(TOKEN_FILES):
        with (origin / BUCKET / f"tokens/{number:02}.bin").open("wb") as file:
            file.truncate(2 * TOKENS * tokens // TOKEN_FILES)
    print("\n| Job | Ready, s | Takeover, s | Longest call, ms | Valkey, MiB | A node, MiB |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    listed = manifest(origin, keys)
    print(survive(origin, lease, "keys", bucket=BUCKET, manifest=listed, sampling="uniform"))
    fields = {"format": "tokens", "length": TOKENS, "dtype": "uint16", "sampling": "stream"}
    print(survive(origin, lease, "token samples", bucket=BUCKET, prefix="tokens/", **fields))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", nargs="*", type=int, default=[2, 6, 12])
    parser.add_argument("--samples", type=int, default=60_000, help="in the job that is read")
    parser.add_argument("--held", type=int, default=2_000_000, help="in the job that is weighed")
    parser.add_argument("--keys", type=int, default=30_000_000, help="0 leaves the huge jobs out")
    parser.add_argument("--tokens", type=int, default=1_000_000_000, help="in samples")
    parser.add_argument("--lease", default="5s", help="for the huge jobs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="awning-cluster-") as folder:
        origin = Path(folder)
        bucket = lay_out(origin, numbered(arguments.samples))
        print("| Nodes | Valkey sent | Busiest node sent | A portion got | Calls | Faults |")
        print("| ---: | ---: | ---: | ---: | ---: | ---: |")
        for count in arguments.nodes:
            print(traffic(origin, bucket, count, arguments.samples))
        print("\n| Nodes | Deputy, counted | Its peak | A portion, counted | Its peak |")
        print("| ---: | ---: | ---: | ---: | ---: |")
        for count in arguments.nodes:
            print(memory(origin, count, arguments.held))
        if arguments.keys:
            huge_jobs(origin, arguments.keys, arguments.tokens, arguments.lease)


if __name__ == "__main__":
    main()
