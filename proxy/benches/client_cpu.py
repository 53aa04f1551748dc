"""CPU that the Python client spends on a sample before decoding, beside boto3's.

The objects are cached and the requests signed. The figure is the client's user and system time
over all its threads, so the proxy's share is left out and the reporting thread's is counted.
With --released, the first release's package takes turns with today's, each in its own process.
"""

import argparse
import logging
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import torch
from released import check_out

from harness import KIB, REPOSITORY, Client, Keys, Proxy

KEYS = Keys("benchmark", "benchmark-secret-key")
# For each size, how many objects there are. A round reads each once.
SIZES = {KIB: 32_768, 110 * KIB: 4096}
BOTO3_READS = 20
JOB, LOADER, BOTO3 = "`Job.read`", "`DataLoader` with `report`", "boto3 `get_object`"

Reader = Callable[[], int]
"""Reads one round, and returns the number of samples."""


@cache
def readers(package: Path, url: str, batch_size: int) -> dict[str, Reader]:
    sys.path.insert(0, str(package))
    import awning

    assert Path(awning.__file__).is_relative_to(package)
    logging.getLogger("awning").setLevel(logging.WARNING)
    client = awning.Client(url, access_key=KEYS.access, secret_key=KEYS.secret)
    job = client.job(f"reads-{os.getpid()}", "s3://data", sampling="uniform")
    data = awning.Dataset("s3://data", client=client)
    loader = awning.DataLoader(data, batch_size, sampling="uniform", collate_fn=list)
    order = random.Random(0).sample(range(len(job)), len(job))
    losses = torch.rand(batch_size)
    s3 = Client(url, KEYS).boto3()

    def with_job() -> int:
        firsts = range(0, len(order), batch_size)
        return sum(len(job.read(order[at : at + batch_size])) for at in firsts)

    def with_loader() -> int:
        for batch in loader:
            loader.report(losses[: len(batch)])
        return len(data)

    def with_boto3() -> int:
        for at in order[:BOTO3_READS]:
            s3.get_object(Bucket="data", Key=job.keys[at])["Body"].read()
        return BOTO3_READS

    return {JOB: with_job, LOADER: with_loader, BOTO3: with_boto3}


def microseconds_per_sample(name: str, package: Path, url: str, batch_size: int) -> float:
    reader = readers(package, url, batch_size)[name]
    start = time.process_time()
    samples = reader()
    return (time.process_time() - start) / samples * 1e6


def measure(
    packages: dict[str, Path], size: int, batch_size: int, rounds: int
) -> dict[str, list[float]]:
    """Each row's cost in each round. `packages` are named by what their rows' labels end in."""
    rows = [(name, end) for name in (JOB, LOADER) for end in packages] + [(BOTO3, "")]
    costs: dict[str, list[float]] = {name + end: [] for name, end in rows}
    with ExitStack() as stack:
        origin = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (origin / "data").mkdir()
        for number in range(SIZES[size]):
            (origin / f"data/{number:06}").write_bytes(random.randbytes(size))
        proxy = stack.enter_context(Proxy(origin, keys=KEYS, memory="1GiB", ttl="forever"))
        spawn = multiprocessing.get_context("spawn")
        clients = {end: stack.enter_context(ProcessPoolExecutor(1, spawn)) for end in packages}
        for _ in range(1 + rounds):
            # Short rounds in a changing order spread the machine's noise over all rows alike.
            for name, end in random.sample(rows, len(rows)):
                arguments = (name, packages[end], proxy.url, batch_size)
                cost = clients[end].submit(microseconds_per_sample, *arguments).result()
                costs[name + end].append(cost)
    return {row: found[1:] for row, found in costs.items()}  # The first round fills the cache.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--released", action="store_true", help="also the first release's package")
    args = parser.parse_args()

    rows: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        packages = {"": REPOSITORY / "sdk/python/src"}
        if args.released:
            packages[", first release"] = check_out("sdk/python/src", Path(folder))
        for size in SIZES:
            for name, costs in measure(packages, size, args.batch_size, args.rounds).items():
                cell = f"{statistics.median(costs):.2f} ({min(costs):.2f} to {max(costs):.2f})"
                rows.setdefault(name, []).append(cell)

    print(f"Microseconds of client CPU a sample: the median of {args.rounds} rounds, and the range")
    print("| Reader |", " | ".join(f"{size // KIB} KiB" for size in SIZES), "|")
    print("| --- " * (len(SIZES) + 1) + "|")
    for name, cells in rows.items():
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
