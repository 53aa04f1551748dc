"""Cache hits beside nginx serving the same bytes as static files.

Start it with `proxy/benches/run hits` on a quiet machine. Each server has one core and wrk has
another. The servers take turns, and each figure is the median of the rounds. Awning checks a SigV4
signature on every request; nginx gets a bare GET and checks nothing.
"""

import argparse
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import KIB, MIB, Client, Keys, Proxy, free_port, wait_until

BUCKET = "bench"
KEYS = Keys("bench-access", "bench-secret-key")
# For each size, its bytes and the number of objects that the requests cycle through.
SIZES = {"4KiB": (4 * KIB, 4000), "110KiB": (110 * KIB, 1000), "4MiB": (4 * MIB, 48)}

NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    sendfile on;
    tcp_nopush off;
    tcp_nodelay on;
    keepalive_requests 1000000000;
    open_file_cache max=10000 inactive=10m;
    open_file_cache_valid 10m;
    default_type application/octet-stream;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port};
        root "{root}";
    }}
}}
"""


@dataclass(frozen=True)
class Server:
    name: str
    pid: int
    client: Client

    def cpu_seconds(self) -> float:
        """User and system time of all its threads."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Round:
    rate: float
    cpu_rate: float
    p50_ms: float
    p99_ms: float


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=4, help="the length of a round")
    parser.add_argument("--connections", type=int, default=32)
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.seconds, arguments.connections) < 1:
        parser.error("--rounds, --seconds and --connections must be at least 1")
    return arguments


def program(name: str) -> str:
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return path or sys.exit(f"{name} is missing: as root, run apt-get install nginx-light wrk")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(folder: Path, root: Path) -> Iterator[Server]:
    port, config = free_port(), folder / "nginx.conf"
    config.write_text(NGINX_CONFIG.format(port=port, root=root))
    # The file cache keeps every object open.
    command = ["prlimit", "--nofile=16384", program("nginx"), "-e", "stderr"]
    with subprocess.Popen([*command, "-p", folder, "-c", config]) as process:
        try:
            wait_until(lambda: is_listening(port), "nginx to listen", timeout=10)
            yield Server("nginx", process.pid, Client(f"http://127.0.0.1:{port}"))
        finally:
            process.terminate()


def write_objects(root: Path, size: str) -> dict[str, bytes]:
    """Returns each object's bytes by request path, in a random order."""
    length, count = SIZES[size]
    rng = random.Random(size)
    (root / BUCKET / size).mkdir(parents=True)
    numbers = rng.sample(range(count), count)
    objects = {f"/{BUCKET}/{size}/{number:06}.bin": rng.randbytes(length) for number in numbers}
    for path, body in objects.items():
        (root / path.lstrip("/")).write_bytes(body)
    return objects


def warm(server: Server, objects: Mapping[str, bytes], requests: Path) -> None:
    """Reads and checks every object, and writes the same requests out for wrk."""
    with closing(server.client.connect()) as connection, requests.open("wb") as out:
        for path, body in objects.items():
            headers = server.client.sign("GET", path)
            connection.request("GET", path, headers=headers)
            if connection.getresponse().read() != body:
                sys.exit(f"{server.name} sent the wrong bytes for {path}")
            lines = (f"{name}: {value}\r\n" for name, value in headers.items())
            out.write(f"GET {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode())


def load(server: Server, requests: Path, arguments: argparse.Namespace) -> Round:
    command = [program("wrk"), "-t1", f"-c{arguments.connections}", f"-d{arguments.seconds}s"]
    command += ["-s", str(Path(__file__).with_suffix(".lua")), server.client.url]
    before = server.cpu_seconds()
    output = subprocess.check_output([*command, "--", requests], text=True)
    cpu = server.cpu_seconds() - before
    seen = json.loads(output.splitlines()[-1])
    if seen["errors"] or not seen["requests"]:
        sys.exit(f"requests to {server.name} failed:\n{output}")
    rate = seen["requests"] / (seen["microseconds"] / 1e6)
    return Round(rate, seen["requests"] / cpu, seen["p50"] / 1000, seen["p99"] / 1000)


def row(size: str, server: Server, rounds: list[Round]) -> str:
    cpu_rates = [each.cpu_rate for each in rounds]
    cells = [
        size.replace("KiB", " KiB").replace("MiB", " MiB"),
        server.name,
        f"{median(each.rate for each in rounds):,.0f}",
        f"{median(cpu_rates):,.0f} ({min(cpu_rates):,.0f} to {max(cpu_rates):,.0f})",
        f"{1e6 / median(cpu_rates):.1f}",
        f"{median(each.p50_ms for each in rounds):.2f}",
        f"{median(each.p99_ms for each in rounds):.2f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    arguments = parse_arguments()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("this benchmark needs two cores: one for the servers and one for wrk")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="awning-hits-")))
        root = folder / "origin"
        root.mkdir()
        # Child processes inherit the core that this one has when it starts them.
        os.sched_setaffinity(0, cores[:1])
        proxy = stack.enter_context(Proxy(root, keys=KEYS, memory="1GiB"))
        servers = [Server("Awning", proxy.process.pid, proxy.s3)]
        servers.append(stack.enter_context(nginx(folder, root)))
        os.sched_setaffinity(0, cores[-1:])

        columns = "Requests/s | Per server CPU-second (range) | CPU µs each | p50 ms | p99 ms"
        print(f"| Object | Server | {columns} |\n| --- | --- |{' ---: |' * 5}")
        for size in dict.fromkeys(arguments.sizes):
            objects = write_objects(root, size)
            rounds: dict[Server, list[Round]] = {server: [] for server in servers}
            for server in servers:
                warm(server, objects, folder / server.name)
            fetches = proxy.fetches()
            for number in range(arguments.rounds):
                for server in servers[:: -1 if number % 2 else 1]:
                    rounds[server].append(load(server, folder / server.name, arguments))
            if proxy.fetches() != fetches:
                sys.exit("not all of Awning's reads were hits")
            for server in servers:
                print(row(size, server, rounds[server]))


if __name__ == "__main__":
    main()
