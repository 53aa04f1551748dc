"""Peak resident memory with 200 slow readers, and while the size of the objects shifts.

It fails if the peak passes 1.1 times --memory plus 128 MiB, or if a shift leaves less than 85% of
the budget in use.
"""

import argparse
import random
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from linked_objects import BUCKET, LinkedObjects

from harness import KIB, MIB, Proxy

SHIFTS = [KIB, 8 * MIB, KIB]
LARGE = 8 * MIB
# Each dataset is this many budgets large, and is read this many times in a new order.
OVERSIZE = 1.25
EPOCHS = 3
SIP = 32 * KIB
SIPS = 40
LEAST_USED = 0.85


@dataclass(frozen=True)
class Step:
    name: str
    peak: int
    used: float
    entries: int

    @staticmethod
    def after(name: str, proxy: Proxy) -> "Step":
        total = proxy.metrics().total
        if total("awning_policy_faults_total"):
            sys.exit(f"the policy faulted:\n{proxy.log}")
        used = total("awning_cache_bytes") / total("awning_cache_capacity_bytes")
        return Step(name, proxy.resident_peak(), used, int(total("awning_cache_objects")))


def dataset(root: Path, prefix: str, size: int, count: float) -> LinkedObjects:
    objects = LinkedObjects(prefix, size, int(count))
    objects.write(root)
    return objects


def shifting_sizes(proxy: Proxy, root: Path, budget: int) -> Iterator[Step]:
    for number, size in enumerate(SHIFTS):
        objects = dataset(root, f"shift{number}", size, OVERSIZE * budget / size)
        for _ in range(EPOCHS):
            objects.read(proxy.s3, random.sample(range(objects.count), objects.count))
        name = f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"
        yield Step.after(f"{'Then' if number else 'First'} {name} objects", proxy)


def begin_slow_read(proxy: Proxy, key: str) -> socket.socket:
    """A small receive buffer keeps the kernel from taking the object off the proxy's hands."""
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SIP)
    reader.settimeout(120)
    reader.connect(("127.0.0.1", urlsplit(proxy.url).port))
    reader.sendall(f"GET /{BUCKET}/{key} HTTP/1.1\r\nHost: {proxy.s3.host}\r\n\r\n".encode())
    if not reader.recv(SIP).startswith(b"HTTP/1.1 200"):
        sys.exit(f"the read of {key} was refused")
    return reader


def slow_readers(proxy: Proxy, root: Path, budget: int, count: int) -> Iterator[Step]:
    """Each has an object of its own, and every second one was just read. A fast reader churns."""
    slow = dataset(root, "slow", LARGE, count)
    churn = dataset(root, "churn", MIB, 2 * budget / MIB)
    with ExitStack() as stack:
        readers = []
        for number in range(count):
            slow.read(proxy.s3, [number] * (number % 2))
            readers.append(stack.enter_context(begin_slow_read(proxy, slow.key(number))))
        for sip in range(SIPS):
            if not all(reader.recv(SIP) for reader in readers):
                sys.exit("a slow reader was cut off")
            churn.read(proxy.s3, range(sip, churn.count, SIPS))
            time.sleep(0.1)
        yield Step.after(f"{count} slow readers", proxy)


def scenarios(policy: str, budget: int, readers: int) -> Iterator[Step]:
    with tempfile.TemporaryDirectory(prefix="awning-memory-") as folder:
        root = Path(folder)
        with Proxy(root, memory=budget, policy=policy) as proxy:
            yield from slow_readers(proxy, root, budget, readers)
        with Proxy(root, memory=budget, policy=policy) as proxy:
            yield from shifting_sizes(proxy, root, budget)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=256, help="the proxy's --memory")
    parser.add_argument("--readers", type=int, default=200)
    parser.add_argument("--policies", nargs="+", default=["shade", "lru"])
    arguments = parser.parse_args()
    budget = arguments.mebibytes * MIB
    limit, missed = 1.1 * budget + 128 * MIB, False
    print(f"With --memory {arguments.mebibytes}MiB, the limit is {limit / MIB:.0f} MiB.\n")
    print("| Policy | Load | Peak resident MiB | Budget in use | Entries |")
    print("| --- | --- | ---: | ---: | ---: |")
    for policy in arguments.policies:
        for step in scenarios(policy, budget, arguments.readers):
            figures = f"{step.peak / MIB:.0f} | {step.used:.1%} | {step.entries:,}"
            print(f"| `{policy}` | {step.name} | {figures} |")
            missed |= step.peak > limit or step.used < LEAST_USED
    if missed:
        sys.exit(f"That passes the limit, or uses less than {LEAST_USED:.0%} of the budget")


if __name__ == "__main__":
    main()
