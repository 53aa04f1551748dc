"""What the proxies are asked for: signed hits on one working set, or keys that are all new."""

import random
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from getpass import getuser
from pathlib import Path
from typing import Protocol

from comparison.load import BATCH, Exchange, batches, checked, gets, record
from comparison.objects import BUCKET, SIZES, write_objects
from comparison.programs import HERE, installed
from comparison.servers import running

from harness import Client, Keys, Proxy, free_port

from .cpus import confined

KEYS = Keys("bench-access", "bench-secret-key")
CHECKED = 8
ORIGIN = """
daemon off;
user {user};
worker_processes {workers};
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    sendfile on;
    keepalive_requests 1000000000;
    open_file_cache max=16;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port} reuseport backlog=4096;
        root "{folder}";
        rewrite ^ /object break;
    }}
}}
"""


class Workload(Protocol):
    @property
    def source(self) -> str:
        """What the proxy must count every read as."""

    @property
    def objects_each(self) -> int: ...

    def start(self, binary: Path) -> Proxy:
        """A proxy that has answered a few of the requests with the right bytes."""

    def is_warm(self, proxy: Proxy) -> bool: ...

    def script(self, loader: int) -> tuple[Path, str]:
        """The Lua script for one of the wrk processes, and its argument."""


@dataclass(frozen=True)
class Hits:
    origin: Path
    samples: list[Exchange]
    requests: list[Path]
    """For each wrk process, the same requests in an order of its own."""
    objects: int
    objects_each: int
    source = "hit"

    def start(self, binary: Path) -> Proxy:
        return proven(Proxy(self.origin, binary=binary, keys=KEYS, memory="1GiB"), self.samples)

    def is_warm(self, proxy: Proxy) -> bool:
        return proxy.metric("awning_cache_objects") == self.objects

    def script(self, loader: int) -> tuple[Path, str]:
        return HERE / "replay.lua", str(self.requests[loader])


@dataclass(frozen=True)
class Misses:
    origin: str
    body: bytes
    memory: int
    source = "miss"
    objects_each = 1

    def start(self, binary: Path) -> Proxy:
        samples = [Exchange("GET", f"/{BUCKET}/{it}", expected=self.body) for it in range(CHECKED)]
        # Unlike the default policy, this one stores every object that it is offered.
        return proven(Proxy(self.origin, binary=binary, memory=self.memory, policy="lru"), samples)

    def is_warm(self, proxy: Proxy) -> bool:
        """Once the cache is full."""
        return proxy.metric("awning_evictions_total") > 0

    def script(self, loader: int) -> tuple[Path, str]:
        lua = Path(__file__).parent / "fresh.lua"
        return lua, f"/{BUCKET}/{secrets.token_hex(6)}-{loader}-"


def proven(proxy: Proxy, samples: Sequence[Exchange]) -> Proxy:
    with ExitStack() as on_failure:
        on_failure.enter_context(proxy)
        list(checked(proxy.s3, samples))
        on_failure.pop_all()
    return proxy


def hits(folder: Path, size: str, batched: bool, loaders: int, fewer: bool) -> Hits:
    objects = write_objects(folder / "origin", [size], fewer)
    exchanges = list((batches if batched else gets)(objects, size))
    # The port is left out of the signed host, so that one file of requests suits every proxy.
    client = Client("http://127.0.0.1", KEYS)
    requests = [
        record(client, random.Random(it).sample(exchanges, len(exchanges)), folder / f"{it}.bin")
        for it in range(loaders)
    ]
    count = len(objects.keys[size])
    return Hits(objects.root, exchanges[:CHECKED], requests, count, BATCH if batched else 1)


@contextmanager
def misses(folder: Path, size: str, cpus: Sequence[int], fewer: bool) -> Iterator[Misses]:
    """The origin is nginx on `cpus`, which answers every key with the same file."""
    length, count = SIZES[size]
    body, port, config = random.randbytes(length), free_port(), folder / "nginx.conf"
    (folder / "object").write_bytes(body)
    config.write_text(ORIGIN.format(user=getuser(), workers=len(cpus), port=port, folder=folder))
    command = [installed("nginx"), "-e", "stderr", "-p", folder, "-c", config]
    with ExitStack() as stack:
        with confined(cpus):
            origin = stack.enter_context(running(command, port))
        yield Misses(origin.client.url, body, length * count // (16 if fewer else 1))
