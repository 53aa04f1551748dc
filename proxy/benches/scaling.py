"""Hits and misses as the proxy gets more CPUs, and the serial share that follows.

Half of the machine makes the load. The proxy has 1, 2, 4 and so on of the other CPUs. The control
is a separate proxy on each of those, which shows what the machine and the load allow.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from comparison.rounds import turns
from many_cores import cpus, workloads
from many_cores.load import Contestant, run_round
from many_cores.report import Series, conclusion, table
from many_cores.workloads import Workload

from harness import BINARY

WORKLOADS = ["hits-4KiB", "batch-4KiB", "hits-110KiB", "misses-110KiB", "misses-4KiB"]
MOST_WARM_UPS = 60


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    add("--beside", type=Path, metavar="BINARY", help="another build, which takes turns")
    add("--proxy-cpus", nargs="+", type=int, metavar="CPU", help="in the order that they are added")
    add("--load-cpus", nargs="+", type=int, metavar="CPU")
    add("--fewer", action="store_true", help="a sixteenth of the objects, for a quick look")
    add("--rounds", type=int, default=3)
    add("--seconds", type=int, default=1, help="the length of a round")
    arguments = parser.parse_args(words)
    if min(arguments.rounds, arguments.seconds) < 1:
        parser.error("--rounds and --seconds must be at least 1")
    if bool(arguments.proxy_cpus) != bool(arguments.load_cpus):
        parser.error("give both --proxy-cpus and --load-cpus, or neither")
    if not arguments.proxy_cpus:
        arguments.proxy_cpus, arguments.load_cpus = cpus.halves(cpus.cores())
    if unknown := {*arguments.proxy_cpus, *arguments.load_cpus} - os.sched_getaffinity(0):
        parser.error(f"this process may not use CPU {min(unknown)}")
    return arguments


@contextmanager
def prepared(name: str, arguments: argparse.Namespace) -> Iterator[Workload]:
    kind, size = name.split("-")
    with tempfile.TemporaryDirectory(prefix="awning-scaling-") as folder:
        if kind == "misses":
            with workloads.misses(Path(folder), size, arguments.load_cpus, arguments.fewer) as it:
                yield it
        else:
            loaders = max(len(arguments.load_cpus), len(arguments.proxy_cpus))
            yield workloads.hits(Path(folder), size, kind == "batch", loaders, arguments.fewer)


def start(
    stack: ExitStack, workload: Workload, binary: Path, proxy_cpus: Sequence[int]
) -> list[Contestant]:
    def contestant(*groups: Sequence[int]) -> Contestant:
        proxies = []
        for group in groups:
            with cpus.confined(group):
                proxies.append(stack.enter_context(workload.start(binary)))
        return Contestant(sum(map(len, groups)), proxies)

    shared = [contestant(proxy_cpus[:count]) for count in cpus.counts_up_to(len(proxy_cpus))]
    return shared if len(shared) == 1 else [*shared, contestant(*([it] for it in proxy_cpus))]


def warm_up(it: Contestant, workload: Workload, load_cpus: Sequence[int]) -> None:
    for _ in range(MOST_WARM_UPS):
        run_round(it, workload, load_cpus, 1)
        if all(map(workload.is_warm, it.proxies)):
            return
    sys.exit("the cache did not settle")


def compare(name: str, arguments: argparse.Namespace) -> None:
    binaries = [BINARY, *([arguments.beside.absolute()] if arguments.beside else [])]
    with ExitStack() as stack:
        workload = stack.enter_context(prepared(name, arguments))
        builds = [
            [(it, Series(it.cpus, len(it.proxies))) for it in contestants]
            for contestants in (start(stack, workload, it, arguments.proxy_cpus) for it in binaries)
        ]
        entries = [entry for alike in zip(*builds, strict=True) for entry in alike]
        with ThreadPoolExecutor(len(entries)) as pool:
            list(pool.map(lambda entry: warm_up(entry[0], workload, arguments.load_cpus), entries))
        for contestant, series in turns(entries, arguments.rounds):
            seen = run_round(contestant, workload, arguments.load_cpus, arguments.seconds)
            if not seen.as_meant:
                sys.exit(f"not every read of {name} was a {workload.source}")
            series.rounds.append(seen)
    for binary, build in zip(binaries, builds, strict=True):
        results = [series for _, series in build]
        title = f"{name}, {binary}" if arguments.beside else name
        print(f"\n**{title}**\n\n{table(results)}\n\n{conclusion(results)}")


def main(words: Sequence[str] | None = None) -> None:
    arguments = parse_arguments(words)
    print(f"{cpus.model()}, {len(cpus.cores())} cores, Linux {os.uname().release}.")
    print(f"The proxy runs on CPUs {arguments.proxy_cpus}, and the load on {arguments.load_cpus}.")
    for name in arguments.workloads:
        compare(name, arguments)


if __name__ == "__main__":
    main()
