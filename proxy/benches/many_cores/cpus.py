"""Which CPUs run the proxy and which the load, and how busy they and the proxy's threads are."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import zip_longest
from pathlib import Path

TICK = 1 / os.sysconf("SC_CLK_TCK")


def cores() -> list[list[int]]:
    """The CPUs that this process may use, grouped by the physical core that they share."""
    groups: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        groups.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    return list(groups.values())


def halves(groups: Sequence[Sequence[int]]) -> tuple[list[int], list[int]]:
    """The proxy's CPUs and the load's. Each list takes a core's second thread as late as it can."""
    if len(groups) == 1:
        groups = [[cpu] for cpu in groups[0]]
    if len(groups) < 2:
        raise SystemExit("this benchmark needs two CPUs: one for the proxy and one for the load")

    def spread_out(half: Sequence[Sequence[int]]) -> list[int]:
        return [cpu for layer in zip_longest(*half) for cpu in layer if cpu is not None]

    return spread_out(groups[: len(groups) // 2]), spread_out(groups[len(groups) // 2 :])


def counts_up_to(most: int) -> list[int]:
    """The powers of two below `most`, and then `most`."""
    return [1 << power for power in range((most - 1).bit_length())] + [most]


def model() -> str:
    return Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0].strip("\t: ")


@contextmanager
def confined(cpus: Iterable[int]) -> Iterator[None]:
    """A process that is started meanwhile inherits these CPUs."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def idle_seconds(cpus: Iterable[int]) -> float:
    lines = {it[0]: it for it in map(str.split, Path("/proc/stat").read_text().splitlines())}
    return TICK * sum(int(ticks) for cpu in cpus for ticks in lines[f"cpu{cpu}"][4:6])


def thread_ticks(pids: Iterable[int]) -> Counter[tuple[int, str]]:
    """The user and system time of each living thread of these processes, by its id and name."""
    ticks: Counter[tuple[int, str]] = Counter()
    for pid in pids:
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                name, _, rest = (thread / "stat").read_text().partition("(")[2].rpartition(")")
                ticks[int(thread.name), name] = sum(map(int, rest.split()[11:13]))
    return ticks
