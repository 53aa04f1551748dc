"""Starts each server, configured for nothing but fast hits."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import Client, Minio, free_port, wait_until
from harness.tls import Certificate

from .objects import BUCKET, Objects
from .programs import compiled, installed, plain_hyper, varnishd

NGINX = """
daemon off;
{user}
worker_processes 1;
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    sendfile on;
    sendfile_max_chunk 0;
    tcp_nopush off;
    tcp_nodelay on;
    keepalive_requests 1000000000;
    open_file_cache max=10000 inactive=1h;
    open_file_cache_valid 1h;
    default_type application/octet-stream;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    proxy_cache_path cache keys_zone=objects:16m inactive=1h use_temp_path=off;
    server {{
        listen 127.0.0.1:{port} backlog=4096{tls};
        location / {{ {location} }}
    }}
}}
"""
NGINX_TLS = ' ssl; ssl_protocols TLSv1.3; ssl_certificate "{cert}"; ssl_certificate_key "{key}"'
# Varnish writes about thirty log records for each hit into shared memory, unless they are masked.
VARNISH_RECORDS = (
    "Begin End Timestamp ReqStart ReqMethod ReqURL ReqProtocol ReqHeader ReqUnset ReqAcct Hit "
    "VCL_call VCL_return RespProtocol RespStatus RespReason RespHeader RespUnset Filters Link"
)


@dataclass(frozen=True)
class Server:
    pid: int
    client: Client


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command: Sequence[object], port: int) -> Iterator[Server]:
    # nginx and the bare loop keep every object open.
    arguments = ["prlimit", "--nofile=16384", *map(str, command)]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(arguments, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port), "a server")
            if process.poll() is not None:
                log.seek(0)
                raise SystemExit(f"{' '.join(arguments)} failed:\n{log.read()}")
            yield Server(process.pid, Client(f"http://127.0.0.1:{port}"))
        finally:
            process.terminate()


@contextmanager
def nginx(folder: Path, location: str, tls: Certificate | None = None) -> Iterator[Server]:
    folder.mkdir()
    port, config = free_port(), folder / "nginx.conf"
    user = "user root;" if os.geteuid() == 0 else ""
    secure = NGINX_TLS.format(cert=tls.cert, key=tls.key) if tls else ""
    config.write_text(NGINX.format(user=user, port=port, location=location, tls=secure))
    with running([installed("nginx"), "-e", "stderr", "-p", folder, "-c", config], port) as server:
        yield Server(server.pid, Client(f"https://127.0.0.1:{port}", ca=tls.ca)) if tls else server


@contextmanager
def nginx_static(
    folder: Path, objects: Objects, tls: Certificate | None = None
) -> Iterator[Server]:
    with nginx(folder, f'root "{objects.root}";', tls) as server:
        yield server


@contextmanager
def nginx_cache(folder: Path, backend: Server) -> Iterator[Server]:
    location = f"proxy_pass {backend.client.url}; proxy_cache objects; proxy_cache_valid 1h;"
    with nginx(folder, location) as server:
        yield server


@contextmanager
def varnish(backend: Server) -> Iterator[Server]:
    port = free_port()
    mask = ",".join(f"-{record}" for record in VARNISH_RECORDS.split())
    command = [*varnishd(), "-j", "none", "-F", "-T", "none", "-a", f"127.0.0.1:{port}"]
    command += ["-b", backend.client.host, "-s", "malloc,1G", "-t", "3600"]
    command += ["-p", "thread_pools=1", "-p", f"vsl_mask={mask}"]
    with (
        tempfile.TemporaryDirectory(prefix="awning-varnish-") as state,
        running([*command, "-n", state], port) as server,
    ):
        yield server


@contextmanager
def minio(folder: Path, objects: Objects) -> Iterator[Server]:
    with Minio(folder) as server:
        server.s3.request("PUT", f"/{BUCKET}").ok()
        server.fill(BUCKET, {key: objects.body(key) for key in objects.every_key()})
        yield Server(server.process.pid, server.s3)


@contextmanager
def bare(folder: Path, objects: Objects) -> Iterator[Server]:
    port, count = free_port(), len(objects.every_key())
    with running([compiled("bare", folder), port, objects.root / BUCKET, count], port) as server:
        yield server


@contextmanager
def hyper(objects: Objects) -> Iterator[Server]:
    port, count = free_port(), len(objects.every_key())
    with running([plain_hyper(), port, objects.root / BUCKET, count], port) as server:
        yield server
