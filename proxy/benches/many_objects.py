"""What a hit and an entry cost with a million objects in the cache, and with ten million.

It needs 5 GiB of memory, and filling the caches takes minutes. Each round reads keys drawn afresh
from the whole cache. They are unsigned, which leaves the look-up a larger share of the cost.
"""

import argparse
import os
import random
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from comparison.load import Exchange, Load, record
from comparison.rounds import ratios, spread, turns, two_cores
from comparison.servers import Server
from linked_objects import BUCKET, LinkedObjects

from harness import Proxy
from harness.usage import resident

SIZE = 64
# Room for an entry with its key and bookkeeping, so that nothing is evicted.
ROOM = 512
FILL_STEP = 100_000
# More than a round reads.
REQUESTS = 150_000


def fill(proxy: Proxy, objects: LinkedObjects, count: int) -> float:
    """Returns the growth of resident memory for each object, less its key and its bytes."""
    before = resident(proxy.process.pid)
    for first in range(0, count, FILL_STEP):
        objects.read(proxy.s3, range(first, min(first + FILL_STEP, count)))
        if first and first % 1_000_000 == 0:
            print(f"filled {first:,} of {count:,}", file=sys.stderr)
    if proxy.metric("awning_cache_objects") != count:
        sys.exit("not all of the objects stayed in the cache")
    key = len(f"{BUCKET}/{objects.key(0)}")
    return (resident(proxy.process.pid) - before) / count - key - SIZE


def hits_per_cpu_second(proxy: Proxy, objects: LinkedObjects, count: int, folder: Path) -> float:
    numbers = random.choices(range(count), k=min(count, REQUESTS))
    gets = (Exchange("GET", f"/{BUCKET}/{objects.key(number)}") for number in numbers)
    requests, fetches = record(proxy.s3, gets, folder / "requests"), proxy.fetches()
    measured = Load(Server(proxy.process.pid, proxy.s3), requests, 32, 1).flat_out()
    if proxy.fetches() != fetches:
        sys.exit("not all of the reads were hits")
    return measured.cpu_rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    counts, (server_core, load_core) = list(dict.fromkeys(arguments.counts)), two_cores()
    objects = LinkedObjects("many", SIZE, max(counts))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="awning-many-")))
        objects.write(folder / "origin")
        os.sched_setaffinity(0, [server_core])
        proxies = {
            count: stack.enter_context(Proxy(folder / "origin", memory=count * ROOM, ttl="forever"))
            for count in counts
        }
        os.sched_setaffinity(0, [load_core])
        overheads = {count: fill(proxies[count], objects, count) for count in counts}
        rates: dict[int, list[float]] = {count: [] for count in counts}
        for count in turns(counts, arguments.rounds):
            rates[count].append(hits_per_cpu_second(proxies[count], objects, count, folder))

    print("| Objects | Hits per CPU-second | Ratio (range) | Overhead of each, bytes |")
    print("| ---: | ---: | ---: | ---: |")
    for count, rounds in rates.items():
        ratio = spread(ratios(rounds, rates[counts[0]]))
        print(f"| {count:,} | {median(rounds):,.0f} | {ratio} | {overheads[count]:.0f} |")


if __name__ == "__main__":
    main()
