"""Machines as network namespaces on one bridge, which leads nowhere else.

`isolated` gives a command a network of its own and the right to change it. `Network` is for use
inside that command, so the real machine's network is never touched.
"""

import ctypes
import http.client
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from harness.client import Client, Response
from harness.proxy import Proxy

CLONE_NEWNET = 0x40000000
OWN_NAMESPACE = "/proc/thread-self/ns/net"
libc = ctypes.CDLL(None, use_errno=True)


def isolated() -> list[str]:
    """What to put before a command: as root, else in a user namespace, else through sudo."""
    kept = [f"{name}={value}" for name, value in os.environ.items() if name.endswith("PATH")]
    ways = (
        ["unshare", "--net"],
        ["unshare", "--net", "--map-root-user"],
        ["sudo", "--non-interactive", "--preserve-env", "unshare", "--net", "env", *kept],
    )
    for way in ways:
        probe = [*way, ip_program(), "link", "set", "lo", "up"]
        if shutil.which(way[0]) and not subprocess.run(probe, capture_output=True).returncode:
            return way
    raise PermissionError("network namespaces need root, user namespaces or passwordless sudo")


def ip_program() -> str:
    path = shutil.which("ip") or shutil.which("ip", path="/usr/sbin:/sbin")
    if path is None:
        raise FileNotFoundError("ip is missing: run `.ci/setup`")
    return path


def ip(*commands: str) -> None:
    subprocess.run([ip_program(), "-batch", "-"], input="\n".join(commands), text=True, check=True)


def check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def returning() -> Iterator[None]:
    """Puts this thread back in its namespace afterwards."""
    with open(OWN_NAMESPACE, "rb") as home:
        try:
            yield
        finally:
            check(libc.setns(home.fileno(), CLONE_NEWNET))


class Machine:
    """A namespace with one link to the bridge. Whatever is cut off is dropped in silence."""

    def __init__(self, number: int) -> None:
        self.host, self._port = f"10.0.0.{number}", f"port{number}"
        with returning():
            check(libc.unshare(CLONE_NEWNET))
            self._namespace = os.open(OWN_NAMESPACE, os.O_RDONLY)
        path = f"/proc/{os.getpid()}/fd/{self._namespace}"
        ip(f"link add name {self._port} type veth peer name eth0 netns {path}")
        ip(f"link set {self._port} master hub up")
        with self.entered():
            ip("link set lo up", f"address add {self.host}/24 dev eth0", "link set eth0 up")

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile are on this machine."""
        with returning():
            check(libc.setns(self._namespace, CLONE_NEWNET))
            yield

    def unplug(self) -> None:
        ip(f"link set {self._port} nomaster")

    def cut_from_machines(self) -> None:
        """It still reaches the hub, but no other machine that is cut off in this way."""
        ip(f"link set {self._port} type bridge_slave isolated on")

    def cut_from_hub(self) -> None:
        """It still reaches the other machines."""
        ip(f"route add blackhole {self.host}")

    def heal(self) -> None:
        ip(f"link set {self._port} nomaster", f"link set {self._port} master hub")
        ip(f"route replace blackhole {self.host}", f"route delete blackhole {self.host}")


class Network:
    """The bridge, in the namespace of this process. A server on `HUB` is there for all machines."""

    HUB = "10.0.0.254"

    def __init__(self) -> None:
        if subprocess.check_output([ip_program(), "address", "show", "up"]):
            raise RuntimeError("this needs a network of its own: start it behind `isolated()`")
        # Without an address of its own, a bridge takes one from the ports that come and go.
        ip("link set lo up", "link add name hub address 02:00:00:00:00:fe type bridge")
        ip(f"address add {self.HUB}/24 dev hub", "link set hub up")
        self._count = 0

    def machine(self) -> Machine:
        self._count += 1
        return Machine(self._count)


@dataclass(frozen=True)
class LocalClient(Client):
    """A client on `machine`, as a trainer beside its proxy is."""

    machine: Machine | None = None

    def connect(self) -> http.client.HTTPConnection:
        assert self.machine is not None
        machine, connection = self.machine, super().connect()
        connect = connection.connect

        def connect_there() -> None:
            with machine.entered():
                connect()

        connection.connect = connect_there  # type: ignore[method-assign]
        return connection


class RemoteProxy(Proxy):
    """A proxy on `machine`. Its clients use that machine's loopback, so no cut affects them."""

    def __init__(self, *args: Any, machine: Machine, **options: Any) -> None:
        self.machine = machine
        super().__init__(*args, listen="0.0.0.0:8640", advertise=f"{machine.host}:8640", **options)

    def start(self) -> None:
        with self.machine.entered():
            super().start()
        self.s3 = LocalClient(self.url, self.keys, machine=self.machine)

    def admin(self, method: str, route: str, body: object = None) -> Response:
        with self.machine.entered():
            return super().admin(method, route, body)
