"""Disk hits of 110 KiB, beside fio's direct random reads of the same file and bare loopback.

They take turns with the same number of requests in flight, and no process is pinned. The bare
loop sends the same objects from the page cache, so it shows what loopback and the client can carry.
fio runs a second time with its buffers on huge pages, as the proxy's are.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from comparison import servers
from comparison.load import Load, checked, gets, record
from comparison.objects import BUCKET, SIZES, Objects, write_objects
from comparison.rounds import turns

from harness import MIB, Keys, Proxy
from harness.disk import restart_cleanly, warm
from harness.usage import cpu_seconds

SIZE = "110KiB"
KEYS = Keys("bench-access", "bench-secret-key")
TARGET = 0.8
FIO = {"fio": {}, "fio on huge pages": {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}}


def install_fio() -> None:
    if shutil.which("fio"):
        return
    command = ["apt-get", "install", "-qq", "-y", "--no-install-recommends", "fio"]
    as_root = ["sudo"] if os.geteuid() else []
    if subprocess.run([*as_root, *command], stdout=sys.stderr, check=False).returncode:
        sys.exit("cannot install fio: run apt-get update, or install it yourself")


def fio(segment: Path, size: int, env: dict[str, str], arguments: argparse.Namespace) -> float:
    """Bytes a second. A read is one object's extent, 112 KiB, and all of it counts."""
    command = ["fio", "--name=reads", "--readonly", f"--filename={segment}", f"--size={size}"]
    command += ["--rw=randread", "--direct=1", "--bs=112k", "--ioengine=libaio", "--time_based"]
    command += [f"--iodepth={arguments.connections}", f"--runtime={arguments.seconds}"]
    command += ["--output-format=json"]
    report = json.loads(subprocess.check_output(command, env=os.environ | env))
    return float(report["jobs"][0]["read"]["bw_bytes"])


def over_http(
    server: servers.Server, objects: Objects, arguments: argparse.Namespace
) -> Callable[[], float]:
    exchanges = checked(server.client, gets(objects, SIZE))
    requests = record(server.client, exchanges, objects.root.parent / f"requests-{server.pid}")
    load = Load(server, requests, arguments.connections, arguments.seconds)
    return lambda: load.flat_out().rate * SIZES[SIZE][0]


def measure(folder: Path, arguments: argparse.Namespace) -> tuple[dict[str, list[float]], float]:
    """Each reader's rates, and the proxy's CPU seconds for a hit."""
    objects, drive = write_objects(folder / "origin", [SIZE], fewer=False), folder / "disk"
    # The requests go round in a cycle far larger than memory, so LRU never has the next one.
    with (
        Proxy(
            objects.root, keys=KEYS, memory="8MiB", policy="lru", disk_dir=drive, disk="1GiB"
        ) as proxy,
        servers.bare(folder, objects) as bare,
    ):
        warm(proxy, BUCKET)
        restart_cleanly(proxy)
        os.sync()
        if not proxy.status()["drives"][0]["direct_io"]:
            sys.exit(f"{folder} refuses O_DIRECT: name another with --folder")
        used = int(proxy.metric("awning_cache_bytes", tier="disk"))
        readers: dict[str, Callable[[], float]] = {
            **{name: partial(fio, drive / "segment-0", used, FIO[name], arguments) for name in FIO},
            "Bare loopback": over_http(bare, objects, arguments),
            "Disk hits": over_http(servers.Server(proxy.process.pid, proxy.s3), objects, arguments),
        }
        before = cpu_seconds(proxy.process.pid), proxy.metric("awning_reads_total")
        rates: dict[str, list[float]] = {name: [] for name in readers}
        for name in turns(list(readers), arguments.rounds):
            rates[name].append(readers[name]())
        reads = partial(proxy.metrics().total, "awning_reads_total")
        if proxy.fetches() or reads(source="disk") < 0.99 * reads():
            sys.exit(f"only {reads(source='disk'):,.0f} of {reads():,.0f} reads came from disk")
        cpu = (cpu_seconds(proxy.process.pid) - before[0]) / (reads() - before[1])
    return rates, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="on the drive to measure")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2, help="the length of a round")
    parser.add_argument("--connections", type=int, default=32)
    arguments = parser.parse_args()
    install_fio()
    with tempfile.TemporaryDirectory(prefix="awning-disk-", dir=arguments.folder) as folder:
        rates, cpu = measure(Path(folder), arguments)
    print("| Reader | MiB/s (range) |\n| --- | ---: |")
    for name, seen in rates.items():
        low, middle, high = (pick(seen) / MIB for pick in (min, median, max))
        print(f"| {name} | {middle:,.0f} ({low:,.0f} to {high:,.0f}) |")
    hits, loopback = median(rates["Disk hits"]), median(rates["Bare loopback"])
    for name in FIO:
        share = hits / min(median(rates[name]), loopback)
        print(f"Disk hits reach {share:.2f} of the lower of loopback and {name}.")
    print(f"The target is {TARGET}.")
    print(f"Each costs the proxy {cpu * 1e6:.0f} µs of CPU.")


if __name__ == "__main__":
    main()
