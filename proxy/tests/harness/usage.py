"""What the kernel says that a process has used."""

import time
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """User and system time of all the threads of a process, and of its living descendants."""
    # This is how Linux numbers a process's CPU clock. Unlike /proc, it is not rounded to ticks.
    own = time.clock_gettime(~pid << 3 | 2)
    return own + sum(map(cpu_seconds, children(pid)))


def children(pid: int) -> list[int]:
    """Those started by its main thread."""
    return [int(it) for it in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def resident(pid: int) -> int:
    """Bytes in memory now."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) * 1024
