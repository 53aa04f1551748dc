"""Misses: small objects beside reading MinIO directly, and a large one behind a slow origin."""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path
from statistics import median

from comparison.rounds import ratios, spread, turns

from harness import KIB, MIB, Client, Minio, Proxy, run_awning
from harness.cloud import Limits, cloud_origin
from harness.usage import cpu_seconds

SMALL = 110 * KIB
# Seconds to the first byte, and bytes a second on each connection.
SLOW_ORIGINS = [(0.03, 50 * MIB), (0.1, 50 * MIB)]
WAYS = ["direct", "proxied"]
FILLERS = 1000
# The proxy's memory, and how many other objects it has read before.
CACHES = {"into an empty cache": ("1GiB", 0), "into a full cache": ("100MiB", FILLERS)}


def read_once(url: str, bucket: str, count: int) -> float:
    """Returns objects a second."""
    env = {"AWNING_ACCESS_KEY": Minio.keys.access, "AWNING_SECRET_KEY": Minio.keys.secret}
    flags = ["--endpoint", url, "--objects", count, "--cold", "--json"]
    run = run_awning("bench", f"s3://{bucket}/", *flags, env=env)
    if run.returncode:
        raise SystemExit(run.stderr)
    return float(json.loads(run.stdout)["objects_per_second"])


def small_objects(count: int, rounds: int) -> None:
    rates: dict[str, list[float]] = {way: [] for way in ["direct", *CACHES]}
    cpu: dict[str, list[float]] = {way: [] for way in rates}

    def measure(way: str, server: Minio | Proxy) -> None:
        before = cpu_seconds(server.process.pid)
        rates[way].append(read_once(server.url, bucket, count))
        cpu[way].append(1e6 * (cpu_seconds(server.process.pid) - before) / count)

    with tempfile.TemporaryDirectory() as folder, Minio(Path(folder)) as minio:
        bucket, filler = (
            minio.bucket({f"{it:06}": random.randbytes(SMALL) for it in range(objects)})
            for objects in (count, FILLERS)
        )
        read_once(minio.url, bucket, count)
        for way in turns(list(rates), rounds):
            if way == "direct":
                measure(way, minio)
                continue
            memory, fillers = CACHES[way]
            with Proxy(minio, keys=minio.keys, memory=memory) as proxy:
                if fillers:
                    read_once(proxy.url, filler, fillers)
                measure(way, proxy)
                if proxy.metric("awning_reads_total", source="miss") != fillers + count:
                    raise SystemExit("not all of the reads were misses")
    for way in CACHES:
        name = f"{count:,} objects of 110 KiB from MinIO, {way}"
        print(row(name, SMALL, {"direct": rates["direct"], "proxied": rates[way]}))
    print(f"\nCPU for each small object: {median(cpu['direct']):.0f} µs in MinIO. In Awning:")
    for way in CACHES:
        print(f"{median(cpu[way]):.0f} µs {way}")


def download(client: Client, expected: bytes) -> float:
    """Returns objects a second."""
    began = time.monotonic()
    body = client.get("bench", "large").ok().body
    seconds = time.monotonic() - began
    if body != expected:
        raise SystemExit("the object came back changed")
    return 1 / seconds


def large_object(mebibytes: int, rounds: int) -> None:
    body = b"".join(random.randbytes(MIB) for _ in range(mebibytes))
    for latency, rate in SLOW_ORIGINS:
        rates: dict[str, list[float]] = {way: [] for way in WAYS}
        limits = Limits(first_byte=latency, connection=rate)
        with cloud_origin({"large": body}, limits) as slow, Proxy(slow, memory="1GiB") as proxy:
            for way in turns(WAYS, rounds):
                proxy.invalidate("bench")
                rates[way].append(download(Client(slow.url) if way == "direct" else proxy.s3, body))
        origin = f"{latency * 1000:.0f} ms, {rate / MIB:.0f} MiB/s a connection"
        print(row(f"One object of {mebibytes} MiB; {origin}", len(body), rates))


def row(name: str, size: int, rates: dict[str, list[float]]) -> str:
    speeds = " | ".join(f"{median(rates[way]) * size / MIB:.0f}" for way in WAYS)
    return f"| {name} | {speeds} | {spread(ratios(rates['proxied'], rates['direct']))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=3000, help="how many small ones")
    parser.add_argument("--mebibytes", type=int, default=128, help="the size of the large one")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print("| Read | Direct, MiB/s | Through Awning, MiB/s | Ratio (range) |")
    print("| --- | ---: | ---: | ---: |")
    # The slow origin's times are set by its clock, and barely vary.
    large_object(arguments.mebibytes, min(arguments.rounds, 2))
    small_objects(arguments.objects, arguments.rounds)


if __name__ == "__main__":
    main()
