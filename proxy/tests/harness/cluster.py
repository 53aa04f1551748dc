"""Several `awning serve` processes that pool their caches."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from harness.faults import Server
from harness.process import wait_until
from harness.proxy import Proxy
from harness.valkey import Valkey

SECRET = "the-peers-secret"
# Valkey or a peer is given up on after 0.4 leases of silence, and a busy machine can stall for 3 s.
LEASE_SECONDS = 8


def address(node: Proxy) -> str:
    """What its peers know a node by."""
    return str(node.flags.get("advertise") or node.s3.host)


def reachable(node: Proxy) -> set[str] | None:
    """The nodes that this one pools with, itself included. None while it has no lease."""
    status = node.status()
    found = {peer["address"] for peer in status["peers"] if peer["reachable"]}
    return found if status["cluster"]["leased"] and len(found) == len(status["peers"]) else None


class Cluster:
    """The nodes on one Valkey, which end with the `with`. `options` are those of `Proxy`.

    Nothing expires by default, so a stale byte stays stale until a test sees it.
    """

    def __init__(self, origin: Path | Server, url: str, **options: Any) -> None:
        self.origin = origin
        self.options = {
            "cluster": url,
            "cluster_lease": f"{LEASE_SECONDS}s",
            "ttl": "forever",
            "env": {"AWNING_CLUSTER_SECRET": SECRET},
            **options,
        }
        self._started: list[Proxy] = []
        self._stack = ExitStack()

    @property
    def nodes(self) -> list[Proxy]:
        """Those that run, oldest first."""
        return [node for node in self._started if node.process.poll() is None]

    def start(self, kind: Callable[..., Proxy] = Proxy, **options: Any) -> Proxy:
        """Starts a node, without waiting for it to join."""
        node = self._stack.enter_context(kind(self.origin, **self.options | options))
        self._started.append(node)
        return node

    def grow(self, count: int = 1, **options: Any) -> list[Proxy]:
        with ThreadPoolExecutor(count) as pool:
            added = list(pool.map(lambda _: self.start(**options), range(count)))
        self.settle()
        return added

    def settle(self, *nodes: Proxy) -> None:
        """Waits until these nodes, or all that run, have leases and know only each other."""
        members = nodes or self.nodes
        wanted = set(map(address, members))
        wait_until(lambda: all(reachable(node) == wanted for node in members), "the nodes to meet")

    def total(self, name: str, /, **labels: object) -> int:
        """A metric, summed over the nodes that run."""
        return int(sum(node.metric(name, **labels) for node in self.nodes))

    def fetches(self) -> int:
        return sum(node.fetches() for node in self.nodes)

    def owner(self, bucket: str, key: str) -> Proxy:
        """The node that caches a small object. This reads it through every node."""

        def keepers() -> list[Proxy]:
            found = [node for node in self.nodes if node.s3.get(bucket, key).ok().source == "hit"]
            return found if len(found) == 1 else []

        return wait_until(keepers, f"one node to keep {key}")[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # pytest shows this only if a test fails.
        for node in self._started if "PYTEST_CURRENT_TEST" in os.environ else []:
            print(f"--- {address(node)}\n{node.log}")
        self._stack.close()


@contextmanager
def pooled(origin: Path | Server, scratch: Path, count: int, **options: Any) -> Iterator[Cluster]:
    """`count` nodes that have met, on a Valkey of their own under `scratch`."""
    with Valkey(scratch / "valkey") as valkey, Cluster(origin, valkey.url, **options) as cluster:
        cluster.grow(count)
        yield cluster
