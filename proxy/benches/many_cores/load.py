"""One round of load on a set of proxies, from a wrk process on each of the load's CPUs."""

import json
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from comparison.programs import installed

from harness import Proxy

from .cpus import TICK, confined, idle_seconds, thread_ticks
from .workloads import Workload

CONNECTIONS_FOR_EACH_CPU = 32


@dataclass(frozen=True)
class Contestant:
    """One proxy on `cpus` CPUs, or as the control, a proxy on each of them."""

    cpus: int
    proxies: Sequence[Proxy]


@dataclass(frozen=True)
class Round:
    rate: float
    proxy_busy: float
    """CPU-seconds a second."""
    load_busy: float
    """As a share of the load's CPUs."""
    threads: dict[str, float]
    """CPU-seconds a second of the busiest thread of each name, for those that are not workers."""
    evictions: float
    """For each read."""
    as_meant: bool
    """Whether every read came from the workload's source."""


def run_round(it: Contestant, workload: Workload, load_cpus: Sequence[int], seconds: int) -> Round:
    def counters() -> tuple[float, float, float]:
        scraped = [proxy.metrics() for proxy in it.proxies]
        return (
            sum(each.total("awning_reads_total") for each in scraped),
            sum(each.total("awning_reads_total", source=workload.source) for each in scraped),
            sum(each.total("awning_evictions_total") for each in scraped),
        )

    pids, counted = [proxy.process.pid for proxy in it.proxies], counters()
    ticks, idle, began = thread_ticks(pids), idle_seconds(load_cpus), time.monotonic()
    rate = flood(it, workload, load_cpus, seconds)
    elapsed, idle = time.monotonic() - began, idle_seconds(load_cpus) - idle
    ticks = thread_ticks(pids) - ticks
    reads, meant, evictions = (new - old for new, old in zip(counters(), counted, strict=True))

    others = sorted((used, name) for (_, name), used in ticks.items() if "worker" not in name)
    return Round(
        rate=rate,
        proxy_busy=ticks.total() * TICK / elapsed,
        load_busy=1 - idle / elapsed / len(load_cpus),
        threads={name: used * TICK / elapsed for used, name in others},
        evictions=evictions / reads,
        as_meant=meant == reads,
    )


def flood(it: Contestant, workload: Workload, load_cpus: Sequence[int], seconds: int) -> float:
    """Returns objects a second."""
    loaders = max(len(load_cpus), len(it.proxies))
    connections = max(1, CONNECTIONS_FOR_EACH_CPU * it.cpus // loaders)
    with ExitStack() as stack:
        started = []
        for loader in range(loaders):
            url = it.proxies[loader % len(it.proxies)].url
            script, argument = workload.script(loader)
            command = [installed("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s"]
            command += ["--timeout", "60s", "-s", str(script), url, "--", argument]
            with confined([load_cpus[loader % len(load_cpus)]]):
                wrk = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            started.append(stack.enter_context(wrk))
        outputs = [wrk.communicate()[0] for wrk in started]
    rate = 0.0
    for wrk, output in zip(started, outputs, strict=True):
        if wrk.returncode or (seen := json.loads(output.splitlines()[-1]))["errors"]:
            raise SystemExit(f"some requests failed:\n{output}")
        rate += seen["requests"] * workload.objects_each / (seen["microseconds"] / 1e6)
    if not rate:
        raise SystemExit("no request was answered")
    return rate
