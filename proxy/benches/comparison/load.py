"""Checks a server's answers, then replays the same requests flat out or at a fixed rate."""

import json
import resource
import struct
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from harness import Client
from harness.usage import cpu_seconds

from .objects import BUCKET, Objects
from .programs import HERE, compiled, installed
from .servers import Server

BATCH = 256


@dataclass(frozen=True)
class Exchange:
    method: str
    path: str
    body: bytes = b""
    expected: bytes = b""


def gets(objects: Objects, size: str) -> Iterator[Exchange]:
    for key in objects.keys[size]:
        yield Exchange("GET", f"/{BUCKET}/{key}", expected=objects.body(key))


def batches(objects: Objects, size: str) -> Iterator[Exchange]:
    for first in range(0, len(objects.keys[size]), BATCH):
        keys = objects.keys[size][first : first + BATCH]
        bodies = enumerate(map(objects.body, keys))
        frames = b"".join(struct.pack("<IIQ", at, 200, len(body)) + body for at, body in bodies)
        yield Exchange(
            "POST", "/batch", json.dumps({"bucket": BUCKET, "keys": keys}).encode(), frames
        )


def checked(client: Client, exchanges: Iterable[Exchange]) -> Iterator[Exchange]:
    """Sends each request on the way, which also fills the server's cache."""
    with closing(client.connect()) as connection:
        for it in exchanges:
            headers = client.sign(it.method, it.path, body=it.body)
            connection.request(it.method, it.path, it.body or None, headers)
            if connection.getresponse().read() != it.expected:
                raise SystemExit(f"{client.url} sent the wrong bytes for {it.path}")
            yield it


def record(client: Client, exchanges: Iterable[Exchange], path: Path) -> Path:
    """Writes the requests out as the client would send them, each ended by a zero byte."""
    with path.open("wb") as file:
        for it in exchanges:
            headers = client.sign(it.method, it.path, body=it.body)
            if it.body:
                headers |= {"content-type": "application/json", "content-length": str(len(it.body))}
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            file.write(f"{it.method} {it.path} HTTP/1.1\r\n{lines}\r\n".encode() + it.body + b"\0")
    return path


def cpu_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Round:
    rate: float
    cpu_rate: float
    joint_rate: float
    """Objects for each CPU-second of the server and the client together."""
    latency: Latency


@dataclass(frozen=True)
class Load:
    server: Server
    requests: Path
    connections: int
    seconds: int
    objects_each: int = 1

    def flat_out(self) -> Round:
        """Each connection sends a request as soon as it has the last reply."""
        command = ["prlimit", "--nofile=16384", installed("wrk"), "-t1", f"-c{self.connections}"]
        command += [f"-d{self.seconds}s"]
        command += ["--timeout", "60s", "-s", str(HERE / "replay.lua"), self.server.client.url]
        before, clients_before = cpu_seconds(self.server.pid), cpu_of_ended_children()
        output = subprocess.check_output([*command, "--", self.requests], text=True)
        cpu = cpu_seconds(self.server.pid) - before
        both = cpu + cpu_of_ended_children() - clients_before
        seen = json.loads(output.splitlines()[-1])
        if seen["errors"] or not seen["requests"]:
            raise SystemExit(f"the requests in {self.requests.name} failed:\n{output}")
        read = seen["requests"] * self.objects_each
        latency = Latency(seen["p50"] / 1000, seen["p99"] / 1000)
        return Round(read / (seen["microseconds"] / 1e6), read / cpu, read / both, latency)

    def paced(self, rate: float) -> Latency:
        program, port = (
            compiled("pace", self.requests.parent),
            urlsplit(self.server.client.url).port,
        )
        command = [program, port, self.requests, self.connections, rate, self.seconds]
        seen = json.loads(subprocess.check_output(list(map(str, command))))
        return Latency(seen["p50"] / 1000, seen["p99"] / 1000)
