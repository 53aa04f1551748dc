"""Interleaved rounds, which share a machine's drift fairly between the contestants."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import TypeVar

from harness.network import ip_program, isolated

T = TypeVar("T")
CONGESTION = Path("/proc/sys/net/ipv4/tcp_congestion_control")


def give_everyone_reno() -> None:
    """Awning picks Reno on loopback. So this program starts again, where that is the default."""
    if CONGESTION.read_text().strip() != "reno":
        prepare = f'{ip_program()} link set lo up && echo reno >{CONGESTION} && exec "$@"'
        command = [*isolated(), "sh", "-c", prepare, "sh", *sys.orig_argv]
        os.execvp(command[0], command)


def two_cores() -> tuple[int, int]:
    """One for the servers and one for the load. A child inherits the core that its parent has."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise SystemExit("this benchmark needs two cores: one for the servers and one for the load")
    return cores[0], cores[1]


def turns(contestants: Sequence[T], rounds: int) -> Iterator[T]:
    for number in range(rounds):
        yield from reversed(contestants) if number % 2 else contestants


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [mine / other for mine, other in zip(ours, theirs, strict=True)]


def spread(values: Sequence[float]) -> str:
    """The median, and the range if there is one."""
    low, high = min(values), max(values)
    return f"{median(values):.2f}" + (f" ({low:.2f} to {high:.2f})" if low < high else "")
