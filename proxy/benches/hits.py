"""Cache hits beside nginx, Varnish, MinIO and a bare socket loop, all serving the same bytes.

Start it with `proxy/benches/run hits` on a quiet machine. The servers share one core and take
turns, and the load comes from another. Awning and MinIO check a SigV4 signature on every request;
the others get a bare GET and check nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

from comparison import servers
from comparison.load import BATCH, Exchange, Load, batches, checked, gets, record
from comparison.objects import SIZES, Objects, write_objects
from comparison.report import BASELINE, Result, Series, draw, rewrite, table
from comparison.rounds import turns, two_cores
from comparison.servers import Server

from harness import Keys, Proxy

KEYS = Keys("bench-access", "bench-secret-key")
PEERS = ["nginx-cache", "varnish", "minio", "bare"]
BATCHED_SIZE = "4KiB"
# Of the rate that static nginx reached flat out.
EQUAL_LOAD = 0.5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="besides static nginx")
    add("--fewer", action="store_true", help="a sixteenth of the objects, for a quick look")
    add("--rounds", type=int, default=5)
    add("--seconds", type=int, default=1, help="the length of a round")
    add("--connections", type=int, default=32)
    add("--docs", type=Path, metavar="DIR", help="rewrite performance.md and img/hits.svg there")
    add("--profile", type=Path, metavar="DIR", help="leave perf's recordings of Awning there")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.seconds, arguments.connections) < 1:
        parser.error("--rounds, --seconds and --connections must be at least 1")
    return arguments


def start_peers(
    stack: ExitStack, names: list[str], folder: Path, objects: Objects, backend: Server
) -> dict[str, Server]:
    peers = {
        BASELINE: servers.nginx_static(folder / "static", objects),
        "nginx-cache": servers.nginx_cache(folder / "cache", backend),
        "varnish": servers.varnish(backend),
        "minio": servers.minio(folder / "minio", objects),
        "bare": servers.bare(folder, objects),
    }
    return {name: stack.enter_context(peers[name]) for name in dict.fromkeys([BASELINE, *names])}


def warm(running: dict[str, Server], objects: Objects, size: str) -> None:
    reads = [checked(server.client, gets(objects, size)) for server in running.values()]
    if size == BATCHED_SIZE:
        reads.append(checked(running["awning"].client, batches(objects, size)))
    for _ in chain(*reads):
        pass


def prepare_loads(
    running: dict[str, Server], objects: Objects, size: str, arguments: argparse.Namespace
) -> dict[str, Load]:
    """Their signatures last 15 minutes."""

    def load(name: str, server: Server, exchanges: Iterator[Exchange], each: int) -> Load:
        requests = record(server.client, exchanges, objects.root.parent / f"{name}.requests")
        return Load(server, requests, arguments.connections, arguments.seconds, each)

    loads = {name: load(name, server, gets(objects, size), 1) for name, server in running.items()}
    if size == BATCHED_SIZE:
        return {"batch": load("batch", running["awning"], batches(objects, size), BATCH), **loads}
    return loads


def compare(size: str, count: int, loads: dict[str, Load], rounds: int) -> Result:
    result = Result(size, count, {name: Series() for name in loads})
    for name in turns(list(loads), rounds):
        result.series[name].rounds.append(loads[name].flat_out())
    result.equal_load = round(EQUAL_LOAD * result.series[BASELINE].rate)
    able = [name for name, it in result.series.items() if it.rate > result.equal_load]
    for name in turns([name for name in able if name != "batch"], rounds):
        result.series[name].paced.append(loads[name].paced(result.equal_load))
    return result


@contextmanager
def profiling(pid: int, path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["perf", "record", "--quiet", "-F", "4999", "-p", str(pid), "-o", str(path)]
    with subprocess.Popen(command) as perf:
        try:
            yield
        finally:
            perf.terminate()


def main() -> None:
    arguments = parse_arguments()
    server_core, load_core = two_cores()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="awning-hits-")))
        objects = write_objects(folder / "origin", arguments.sizes, arguments.fewer)
        os.sched_setaffinity(0, [server_core])
        proxy = stack.enter_context(Proxy(objects.root, keys=KEYS, memory="1GiB", ttl="1h"))
        running = {"awning": Server(proxy.process.pid, proxy.s3)}
        # The other caches lose their backend once they are warm, so a miss would be an error.
        with servers.nginx_static(folder / "backend", objects) as backend:
            running |= start_peers(stack, arguments.peers, folder, objects, backend)
            os.sched_setaffinity(0, [load_core])
            for size in objects.keys:
                warm(running, objects, size)
        os.sync()

        results, fetches = [], proxy.fetches()
        for size, keys in objects.keys.items():
            loads = prepare_loads(running, objects, size, arguments)
            results.append(compare(size, len(keys), loads, arguments.rounds))
            if proxy.fetches() != fetches:
                sys.exit("not all of Awning's reads were hits")
            print(table(results[-1]))
            for name in loads.keys() & {"awning", "batch"} if arguments.profile else ():
                with profiling(proxy.process.pid, arguments.profile / f"{name}-{size}.data"):
                    loads[name].flat_out()
    if arguments.docs:
        rewrite(arguments.docs / "performance.md", results)
        draw(arguments.docs / "img/hits.svg", results)


if __name__ == "__main__":
    main()
