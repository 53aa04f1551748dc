"""The CPU that a trainer on the proxy's machine spends on a cached sample, beside a plain copy's.

Start it with `proxy/benches/run local_reads` on a quiet machine. proxy/docs/performance.md gives
the method.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
from comparison import servers
from comparison.copying import Read, plain_copy
from comparison.load import Load, gets, record
from comparison.objects import BUCKET, write_objects
from comparison.rounds import give_everyone_reno, ratios, spread, turns, two_cores

import awning
from harness import KIB, MIB, Keys, Proxy
from harness.usage import cpu_seconds

KEYS = Keys("bench-access", "bench-secret-key")
SIZES = {"4 KiB": (4 * KIB, 4096, 256), "110 KiB": (110 * KIB, 2048, 64), "1 MiB": (MIB, 256, 32)}
"""Each one's length, its objects, and the samples in a batch."""
COPY = "A plain copy"


def timed(
    read: Read, batches: list[list[int]], proxy: Proxy, seconds: float
) -> tuple[float, float]:
    """The client's and the proxy's CPU for a sample, in microseconds."""
    own, theirs = time.process_time(), cpu_seconds(proxy.process.pid)
    samples, end = 0, time.monotonic() + seconds
    for ids in cycle(batches):
        read(ids)
        samples += len(ids)
        if time.monotonic() > end:
            break
    own, theirs = time.process_time() - own, cpu_seconds(proxy.process.pid) - theirs
    return 1e6 * own / samples, 1e6 * theirs / samples


def compare(name: str, folder: Path, arguments: argparse.Namespace) -> None:
    size, count, batch = SIZES[name]
    count = max(batch, count // (16 if arguments.fewer else 1))
    data = np.random.default_rng(0).bytes(size * count)
    (folder / BUCKET).mkdir()
    for at in range(count):
        (folder / BUCKET / f"{at:05}").write_bytes(data[at * size : (at + 1) * size])
    order = random.Random(0).sample(range(count), count)
    batches = [order[at : at + batch] for at in range(0, count, batch)]
    server_core, client_core = arguments.cores
    with ExitStack() as stack:
        os.sched_setaffinity(0, [server_core])
        flags = {"memory": "1GiB", "ttl": "1h", "unix_socket": folder / "socket"}
        proxy = stack.enter_context(Proxy(folder, keys=KEYS, **flags))  # type: ignore[arg-type]
        nginx = nginx_load(stack, folder / "nginx", arguments) if name == "4 KiB" else None
        os.sched_setaffinity(0, [client_core])
        local, remote = (
            awning.Client(url, access_key=KEYS[0], secret_key=KEYS[1]).job(
                "j", f"s3://{BUCKET}", run="r"
            )
            for url in (f"unix://{folder}/socket", proxy.url)
        )
        reader = awning.DirectReader(local)
        buffer = awning.host_buffer(batch * (size + 4096), shared=True)
        for ids in batches:
            found = reader.read_into(ids, buffer)
            if set(found.paths) != {"shared"} or b"".join(found) != b"".join(
                data[at * size : (at + 1) * size] for at in ids
            ):
                sys.exit("the samples did not arrive whole through shared memory")
        ways: dict[str, Read] = {
            COPY: plain_copy(data, size, batch),
            "`read_into` a shared buffer": lambda ids: reader.read_into(ids, buffer),
            "`bytes`, over the Unix socket": local.read,
            "`bytes`, over TCP": remote.read,
        }
        seen: dict[str, list[tuple[float, float]]] = {way: [] for way in ways}
        theirs, fetches = [], proxy.fetches()
        for way in turns(list(ways), arguments.rounds):
            seen[way].append(timed(ways[way], batches, proxy, arguments.seconds))
            if nginx and way == COPY:
                theirs.append(1e6 / nginx.flat_out().cpu_rate)
        if proxy.fetches() != fetches:
            sys.exit("not all reads were hits")
    for way, rounds in seen.items():
        both = [own + (0 if way == COPY else proxys) for own, proxys in rounds]
        copies = ratios(both, [own for own, _ in seen[COPY]])
        client, server = (median(column) for column in zip(*rounds, strict=True))
        beside = spread(ratios(theirs, [it for _, it in rounds])) if theirs and way != COPY else ""
        served = "" if way == COPY else f"{server:.2f}"
        print(f"| {name} | {way} | {client:.2f} | {served} | {spread(copies)} | {beside} |")


def nginx_load(stack: ExitStack, folder: Path, arguments: argparse.Namespace) -> Load:
    objects = write_objects(folder / "origin", ["4KiB"], arguments.fewer)
    server = stack.enter_context(servers.nginx_static(folder / "static", objects))
    requests = record(server.client, gets(objects, "4KiB"), folder / "requests")
    return Load(server, requests, 32, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fewer", action="store_true", help="a sixteenth of the objects")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.6, help="the length of a round")
    arguments = parser.parse_args()
    give_everyone_reno()
    arguments.cores = two_cores()
    print("| Sample | Read | Client, µs | Proxy, µs | Both, in plain copies | Times nginx's rate |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for name in SIZES:
        with tempfile.TemporaryDirectory(prefix="awning-local-") as folder:
            compare(name, Path(folder), arguments)


if __name__ == "__main__":
    main()
