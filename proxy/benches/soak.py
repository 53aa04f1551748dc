"""Mixes reads, writes, training, swaps and origin faults for half an hour, and checks every byte.

Trainers take every format and sampler to every kind of origin. It prints the proxy's memory and
descriptors over time. It exits with 1 after a wrong answer, a panic, a failure that the origin did
not cause, or memory that keeps growing. It is paced, so it does not measure speed.
"""

import argparse
import resource
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from soak_parts.clients import Connection
from soak_parts.disturbances import break_origin, probe_origin, swap_policies
from soak_parts.objects import Objects
from soak_parts.origins import Origins, start_origins
from soak_parts.record import Record
from soak_parts.shared_reads import train_in_shared_memory
from soak_parts.trainers import Trainer

import awning
from harness import MIB, Keys, Proxy
from harness.usage import cpu_seconds

KEYS = Keys("soak", "the-soak's-secret")
SOURCES = ("hit", "disk", "prefetched", "miss")
REPORTED = ("wrong answers", "failures with a healthy origin", "panics")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--connections", type=int, default=1000)
    parser.add_argument("--rate", type=float, default=100, help="requests a second, between bursts")
    parser.add_argument("--scale", type=float, default=1, help="of the objects and the cache")
    parser.add_argument(
        "--growth",
        type=float,
        default=32,
        help="MiB by which memory may grow after the run's first third; a short run needs more",
    )
    return parser.parse_args()


def start(record: Record, task: Callable[[], None]) -> threading.Thread:
    def guarded() -> None:
        try:
            task()
        except Exception:
            record.fault("tasks that gave up", traceback.format_exc())

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    return thread


def watch(proxy: Proxy, record: Record, state: Path, seconds: float) -> None:
    shown = 0
    while record.now() < seconds and proxy.process.poll() is None:
        sample = record.sample(proxy, state)
        if len(record.samples) % 12 == 1:
            usage = f"{sample.resident / MIB:.0f} MiB, {sample.descriptors} descriptors"
            requests = record.counts["requests"]
            print(f"{sample.seconds / 60:.0f} min: {requests:,} requests, {usage}", file=sys.stderr)
        for fault in record.faults[shown:]:
            print(fault, file=sys.stderr)
            shown += 1
        record.over.wait(min(5, seconds / 12))
    record.over.set()


def soak(arguments: argparse.Namespace, origins: Origins, folder: Path) -> Record:
    default, seconds = origins.buckets[0], arguments.minutes * 60
    objects = Objects(arguments.scale, default.datasets["objects"].objects)
    origins.minio.fill(default.name, objects.small | objects.large)
    proxy = Proxy(
        origins.faulty,
        bucket=origins.flags,
        env=origins.env,
        keys=KEYS,
        unix_socket=folder / "socket",
        memory=round(32 * MIB * arguments.scale),
        partitions=2,
        disk_dir=folder / "disk",
        disk=round(160 * MIB * arguments.scale),
        state_dir=folder / "state",
        access_log=folder / "access.log",
        ttl="5m",
        job_expiry="2m",
    )
    with proxy:
        record = Record()
        connect = partial(Connection, proxy.s3, default.name, objects, record)
        pause, period = arguments.connections / arguments.rate, min(60, seconds / 4)
        trainers = [Trainer(proxy.s3, bucket, record, period / 120) for bucket in origins.buckets]
        endpoint = f"unix://{folder / 'socket'}"
        local = awning.Client(endpoint, access_key=KEYS.access, secret_key=KEYS.secret)
        tasks: list[Callable[[], None]] = [
            *(partial(trainer.run, turn) for turn, trainer in enumerate(trainers)),
            partial(train_in_shared_memory, local, origins.buckets, record, period / 240),
            partial(swap_policies, proxy, record, period / 6),
            partial(break_origin, origins.faulty, record, period),
            partial(probe_origin, origins.faulty, default.name, record),
            *(partial(connect(seed).run, pause) for seed in range(arguments.connections)),
        ]
        threads = [start(record, task) for task in tasks]
        watch(proxy, record, folder / "state", seconds)
        for thread in threads:
            thread.join()
        print("\n".join(record.table(seconds)), end="\n\n")
        check_memory(record, arguments.growth)
        if proxy.process.poll() is None:
            count_metrics(proxy, record)
        if status := proxy.stop():
            record.fault("unclean exits", f"status {status}\n{proxy.log[-2000:]}")
        record.count("panics", proxy.log.count("panicked at"))
        report(record)
    return record


def check_memory(record: Record, most: float) -> None:
    growth = round(record.growth() / MIB)
    record.count("MiB by which memory grew", growth)
    if growth > most:
        record.fault("leaks", f"memory grew by {growth} MiB, and --growth allows {most:g}")


def count_metrics(proxy: Proxy, record: Record) -> None:
    metrics = proxy.metrics()
    for source in SOURCES:
        record.count(f"reads: {source}", int(metrics.total("awning_reads_total", source=source)))
    for tier in ("memory", "disk"):
        record.count(f"evictions: {tier}", int(metrics.total("awning_evictions_total", tier=tier)))
    for name in ("awning_disk_errors_total", "awning_policy_faults_total"):
        if found := metrics.total(name):
            errors = [line for line in proxy.log.splitlines() if " INFO " not in line]
            record.fault("error metrics above zero", "\n".join([f"{name} {found}", *errors[-20:]]))
    record.count("the proxy's CPU seconds", round(cpu_seconds(proxy.process.pid)))


def report(record: Record) -> None:
    for what in sorted({*record.counts, *REPORTED}):
        print(f"{what}: {record.counts[what]:,}")
    print(*record.faults[-20:], sep="\n")


def main() -> int:
    arguments = parse_arguments()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with (
        tempfile.TemporaryDirectory(prefix="awning-soak-") as folder,
        start_origins(Path(folder), arguments.scale) as origins,
    ):
        return int(bool(soak(arguments, origins, Path(folder)).faults))


if __name__ == "__main__":
    sys.exit(main())
