"""Where this process runs, so that a plan can give it the samples that are cached nearby."""

import os
import socket
from pathlib import Path
from typing import Any

_NODES = Path("/sys/devices/system/node")


def place(machine: str | None = None) -> dict[str, Any]:
    """This machine, and the NUMA node that the process is confined to, if there is one.

    In a cluster, `machine` is what the proxy calls itself. A container's host name would not do.
    """
    return {"machine": machine or socket.gethostname(), "node": _node()}


def _node() -> int | None:
    for cpulist in _NODES.glob("node*/cpulist"):  # Only Linux has any.
        if os.sched_getaffinity(0) <= _cpus(cpulist.read_text()):
            return int(cpulist.parent.name.removeprefix("node"))
    return None


def _cpus(cpulist: str) -> set[int]:
    """`0-2,8` as 0, 1, 2 and 8. A node with only memory has an empty list."""
    spans = (part.split("-") for part in cpulist.strip().split(",") if part)
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}
