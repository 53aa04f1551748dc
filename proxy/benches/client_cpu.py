"""CPU that the Python client spends on a sample before decoding, beside boto3's.

The objects are cached and the requests signed. The figure is this process's user and system time
over all its threads, so the proxy's share is left out and the reporting thread's is counted.
"""

import argparse
import logging
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import awning
from harness import KIB, Keys, Proxy

KEYS = Keys("benchmark", "benchmark-secret-key")
# For each size: how many objects there are, and how often a round reads them all.
SIZES = {KIB: (32_768, 4), 110 * KIB: (4096, 4)}
BOTO3_READS = 500

Reader = Callable[[], int]
"""Reads one round, and returns the number of samples."""


def readers(proxy: Proxy, bucket: str, passes: int, batch_size: int) -> dict[str, Reader]:
    client = awning.Client(proxy.url, access_key=KEYS.access, secret_key=KEYS.secret)
    job = client.job(bucket, f"s3://{bucket}", sampling="uniform")
    data = awning.Dataset(f"s3://{bucket}", client=client)
    loader = awning.DataLoader(data, batch_size, sampling="uniform", collate_fn=list)
    order = random.Random(0).sample(range(len(job)), len(job)) * passes
    losses = torch.rand(batch_size)
    s3 = proxy.s3.boto3()

    def with_job() -> int:
        firsts = range(0, len(order), batch_size)
        return sum(len(job.read(order[at : at + batch_size])) for at in firsts)

    def with_loader() -> int:
        for _ in range(passes):
            for batch in loader:
                loader.report(losses[: len(batch)])
        return passes * len(data)

    def with_boto3() -> int:
        for at in order[:BOTO3_READS]:
            s3.get_object(Bucket=bucket, Key=job.keys[at])["Body"].read()
        return BOTO3_READS

    return {
        "`Job.read`": with_job,
        "`DataLoader` with `report`": with_loader,
        "boto3 `get_object`": with_boto3,
    }


def microseconds_per_sample(reader: Reader) -> float:
    start = time.process_time()
    samples = reader()
    return (time.process_time() - start) / samples * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    logging.getLogger("awning").setLevel(logging.WARNING)

    rows: dict[str, list[str]] = {}
    for size, (count, passes) in SIZES.items():
        with tempfile.TemporaryDirectory() as origin:
            folder = Path(origin, "data")
            folder.mkdir()
            for number in range(count):
                (folder / f"{number:06}").write_bytes(random.randbytes(size))
            with Proxy(Path(origin), keys=KEYS, memory="1GiB", ttl="forever") as proxy:
                for name, reader in readers(proxy, "data", passes, args.batch_size).items():
                    reader()  # Fills the cache.
                    costs = [microseconds_per_sample(reader) for _ in range(args.rounds)]
                    cell = f"{statistics.median(costs):.1f} ({min(costs):.1f} to {max(costs):.1f})"
                    rows.setdefault(name, []).append(cell)

    print(f"Microseconds of client CPU a sample: the median of {args.rounds} rounds, and the range")
    print("| Reader |", " | ".join(f"{size // KIB} KiB" for size in SIZES), "|")
    print("| --- " * (len(SIZES) + 1) + "|")
    for name, cells in rows.items():
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
