"""What a policy costs: per read, in `simulate`, and in a swap with a million objects cached.

Start it with `proxy/benches/run swap` on a quiet machine. For each built-in policy, wrk reads
cached objects for one window in peace, and for another while swaps to that policy follow each other
without a pause. It does so at a steady rate, and again as fast as it can. Nothing is pinned.
As a control, a process that only computes takes the place of the swaps.
"""

import argparse
import json
import random
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from comparison.load import Exchange, checked, record
from comparison.objects import BUCKET
from comparison.programs import HERE, installed
from hits import KEYS

from harness import MIB, Proxy, run_awning

POLICIES = ["shade", "carousel", "lru", "lfu", "s3fifo", "keep"]
BODY = b"x" * 100
FOLDER_SIZE = 1000
BUDGET_PER_OBJECT = 600
CONNECTIONS = 32
# Milliseconds that each connection waits between requests.
LOADS = {"steady": 2, "saturated": 0}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=1_000_000, help="also the simulated reads")
    parser.add_argument("--seconds", type=int, default=2, help="the length of a window")
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    arguments = parser.parse_args()
    if arguments.objects < FOLDER_SIZE or arguments.seconds < 1:
        parser.error(f"--objects must be at least {FOLDER_SIZE}, and --seconds at least 1")
    return arguments


def print_header(*columns: str) -> None:
    print_row(*columns)
    print_row("---", *["---:"] * (len(columns) - 1))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")


def report(*command: object) -> Any:
    run = run_awning(*command, "--json")
    return json.loads(run.stdout) if run.returncode == 0 else sys.exit(run.stderr)


def print_costs(policies: Sequence[str], reads: int) -> None:
    def millions(policy: str, workload: str) -> str:
        sizes = ["--reads", reads, "--objects", reads // 10, "--sizes", "10%"]
        results = report("simulate", "--policy", policy, "--workload", workload, *sizes)["results"]
        return f"{results[0]['reads_per_second'] / 1e6:.1f}"

    print_header("Policy", "`check`, ns a read", "`simulate` epochs, M reads/s", "Zipf, M reads/s")
    for policy in policies:
        checks = [report("policy", "check", policy) for _ in range(5)]
        nanos = median(check["eviction"]["nanos_per_read"] for check in checks)
        print_row(
            f"`{policy}`", f"{nanos:.0f}", millions(policy, "epochs"), millions(policy, "zipf")
        )


def lay_out(root: Path, objects: int) -> list[str]:
    """Many links to one folder make many keys of few files."""
    names = [f"{number:03}" for number in range(FOLDER_SIZE)]
    (root / BUCKET / "files").mkdir(parents=True)
    for name in names:
        (root / BUCKET / "files" / name).write_bytes(BODY)
    links = [f"{number:05}" for number in range(objects // FOLDER_SIZE)]
    for link in links:
        (root / BUCKET / link).symlink_to("files")
    return [f"{link}/{name}" for link in links for name in names]


def fill(proxy: Proxy, keys: Sequence[str]) -> None:
    def read(first: int) -> None:
        batch = keys[first : first + 5000]
        frames = proxy.post("/batch", {"bucket": BUCKET, "keys": batch}).ok().body
        if any(frame[1] != 200 for frame in struct.iter_unpack(f"<IIQ{len(BODY)}s", frames)):
            sys.exit("a read failed")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(read, range(0, len(keys), 5000)))
    if proxy.metric("awning_cache_objects") != len(keys):
        sys.exit("not all objects were cached")


def window(command: Sequence[str], chore: Callable[[], object] | None) -> tuple[Any, list[float]]:
    """Returns what wrk saw while `chore` was repeated, and the seconds that each turn took."""
    seconds = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
        while chore and wrk.poll() is None:
            began = time.perf_counter()
            chore()
            seconds.append(time.perf_counter() - began)
        output = wrk.communicate()[0]
    seen = json.loads(output.splitlines()[-1])
    if seen["errors"] or not seen["requests"]:
        sys.exit(f"requests failed:\n{output}")
    return seen, seconds


def spin() -> None:
    """Takes a core, as a swap does, and leaves the proxy alone."""
    sum(range(1_000_000))


def print_swaps(proxy: Proxy, folder: Path, arguments: argparse.Namespace, load: str) -> None:
    script = folder / "load.lua"
    pause = f"function delay() return {LOADS[load]} end\n" if LOADS[load] else ""
    script.write_text((HERE / "replay.lua").read_text() + pause)
    command = [installed("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{arguments.seconds}s"]
    command += ["-s", str(script), proxy.url, "--", str(folder / "requests")]
    chores: dict[str, Callable[[], object]] = {
        f"`{policy}`": partial(proxy.set_policy, policy) for policy in arguments.policies
    }
    for name, chore in (chores | {"A busy process": spin}).items():
        chore()  # The first swap also compiles.
        usual, _ = window(command, None)
        during, seconds = window(command, chore)
        print_row(
            f"{name}, {load}",
            f"{usual['requests'] / usual['microseconds'] * 1e6:,.0f}",
            "" if chore is spin else f"{median(seconds) * 1000:.0f} ({max(seconds) * 1000:.0f})",
            f"{usual['p99'] / 1000:.2f}",
            f"{during['p99'] / 1000:.2f}",
            f"{during['p99'] / usual['p99']:.1f}",
        )


def main() -> None:
    arguments = parse_arguments()
    print_costs(arguments.policies, arguments.objects)
    with tempfile.TemporaryDirectory(prefix="awning-swap-") as name:
        folder = Path(name)
        keys = lay_out(folder / "origin", arguments.objects)
        memory = MIB + BUDGET_PER_OBJECT * len(keys)
        with Proxy(folder / "origin", keys=KEYS, memory=memory, ttl="forever") as proxy:
            fill(proxy, keys)
            read = random.Random(0).sample(keys, min(len(keys), 5000))
            gets = (Exchange("GET", f"/{BUCKET}/{key}", expected=BODY) for key in read)
            record(proxy.s3, checked(proxy.s3, gets), folder / "requests")
            print(f"\nWith {len(keys):,} objects cached:\n")
            columns = ["Swap ms (slowest)", "Usual p99 ms", "p99 ms meanwhile", "Ratio"]
            print_header("Policy and load", "Hits/s", *columns)
            for load in LOADS:
                print_swaps(proxy, folder, arguments, load)
            if proxy.fetches() != len(keys):
                sys.exit("not all reads were hits")


if __name__ == "__main__":
    main()
