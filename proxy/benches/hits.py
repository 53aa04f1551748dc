"""Cache hits beside nginx, Varnish, MinIO and two bare servers, all serving the same bytes.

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
from dataclasses import replace
from itertools import chain
from pathlib import Path

from comparison import programs, servers
from comparison.copying import copy_rates
from comparison.load import BATCH, Exchange, Load, batches, checked, gets, record
from comparison.objects import SIZES, Objects, write_objects
from comparison.report import BASELINE, Result, Series, conditions_table, draw, rewrite, table
from comparison.rounds import give_everyone_reno, turns, two_cores
from comparison.servers import Server

from harness import Keys, Proxy
from harness.tls import Authority

KEYS = Keys("bench-access", "bench-secret-key")
PEERS = ["nginx-cache", "varnish", "minio", "hyper", "bare"]
BATCHED_SIZE = "4KiB"
# Of the rate that static nginx reached flat out.
EQUAL_LOAD = 0.5
MANY_CONNECTIONS = 1000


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
        "hyper": servers.hyper(objects),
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


def flat_out(size: str, count: int, loads: dict[str, Load], rounds: int) -> Result:
    result = Result(size, count, {name: Series() for name in loads})
    for name in turns(list(loads), rounds):
        result.series[name].rounds.append(loads[name].flat_out())
    return result


def compare(objects: Objects, size: str, loads: dict[str, Load], rounds: int) -> Result:
    result = flat_out(size, len(objects.keys[size]), loads, rounds)
    result.copies = copy_rates(list(map(objects.body, objects.keys[size])), rounds)
    result.equal_load = round(EQUAL_LOAD * result.series[BASELINE].rate)
    able = [name for name, it in result.series.items() if it.rate > result.equal_load]
    for name in turns([name for name in able if name != "batch"], rounds):
        result.series[name].paced.append(loads[name].paced(result.equal_load))
    return result


def beside_nginx(
    running: dict[str, Server], objects: Objects, connections: int, arguments: argparse.Namespace
) -> Iterator[Result]:
    for size, keys in objects.keys.items():
        loads = prepare_loads(running, objects, size, arguments)
        pair = {it: replace(loads[it], connections=connections) for it in ("awning", BASELINE)}
        yield flat_out(size, len(keys), pair, arguments.rounds)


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
    # These may download, which the namespace does not allow.
    for peer, prepare in ("varnish", programs.varnishd), ("hyper", programs.plain_hyper):
        if peer in arguments.peers:
            prepare()
    give_everyone_reno()
    server_core, load_core = two_cores()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="awning-hits-")))
        objects = write_objects(folder / "origin", arguments.sizes, arguments.fewer)
        tls = Authority(folder / "tls").issue(folder / "tls")
        os.sched_setaffinity(0, [server_core])
        proxy, tls_proxy = (
            stack.enter_context(Proxy(objects.root, keys=KEYS, tls=it, memory="1GiB", ttl="1h"))
            for it in (None, tls)
        )
        running = {"awning": Server(proxy.process.pid, proxy.s3)}
        secure = {
            "awning": Server(tls_proxy.process.pid, tls_proxy.s3),
            BASELINE: stack.enter_context(servers.nginx_static(folder / "secure", objects, tls)),
        }
        # The other caches lose their backend once they are warm, so a miss would be an error.
        with servers.nginx_static(folder / "backend", objects) as backend:
            running |= start_peers(stack, arguments.peers, folder, objects, backend)
            os.sched_setaffinity(0, [load_core])
            for size in objects.keys:
                warm(running, objects, size)
                warm(secure, objects, size)
        os.sync()

        results, fetches = [], proxy.fetches() + tls_proxy.fetches()
        for size in objects.keys:
            loads = prepare_loads(running, objects, size, arguments)
            results.append(compare(objects, size, loads, arguments.rounds))
            for name in loads.keys() & {"awning", "batch"} if arguments.profile else ():
                with profiling(proxy.process.pid, arguments.profile / f"{name}-{size}.data"):
                    loads[name].flat_out()
        conditions = {
            "TLS 1.3": list(beside_nginx(secure, objects, arguments.connections, arguments)),
            f"{MANY_CONNECTIONS:,} connections": list(
                beside_nginx(running, objects, MANY_CONNECTIONS, arguments)
            ),
        }
        if proxy.fetches() + tls_proxy.fetches() != fetches:
            sys.exit("not all of Awning's reads were hits")
    tables = "\n".join([*map(table, results), conditions_table(conditions)])
    print(tables)
    if arguments.docs:
        rewrite(arguments.docs / "performance.md", tables)
        draw(arguments.docs / "img/hits.svg", results)


if __name__ == "__main__":
    main()
