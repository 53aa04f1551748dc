"""Real Valkey servers: alone, watched by a Sentinel, or in cluster mode."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self
from urllib.parse import quote

from harness.process import clean_env, free_port, wait_for_start, wait_until
from harness.tls import Certificate

SLOTS = 16384


def program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise FileNotFoundError(f"{name} is missing: run `.ci/setup`, then `. .ci/env`")
    return path


class Valkey:
    """Runs from construction until `stop`, or the end of a `with`. It saves no data.

    `settings` are further lines of its configuration file.
    """

    def __init__(
        self,
        directory: Path,
        *settings: str,
        password: str | None = None,
        tls: Certificate | None = None,
        host: str = "127.0.0.1",
        sentinel: bool = False,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.host, self.port = host, free_port()
        self.address = f"{host}:{self.port}"
        self.password, self.tls = password, tls
        login = f":{quote(password, safe='')}@" if password else ""
        self.url = f"{'rediss' if tls else 'redis'}://{login}{self.address}"
        self.log = directory / "valkey.log"
        lines = [f"bind {host}", f'dir "{directory}"', "protected-mode no"]
        lines += [] if sentinel else ['save ""', "repl-diskless-sync-delay 0"]
        lines += [f'requirepass "{password}"'] if password else []
        if tls:
            lines += ["port 0", f"tls-port {self.port}", "tls-auth-clients no"]
            lines += [f'tls-cert-file "{tls.cert}"', f'tls-key-file "{tls.key}"']
        else:
            lines.append(f"port {self.port}")
        config = directory / "valkey.conf"
        config.write_text("\n".join([*lines, *settings, ""]))
        self.command = [program("valkey-server"), str(config), *["--sentinel"] * sentinel]
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, env=clean_env(), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_for_start(self.serving, self.stop, "Valkey")

    def serving(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"Valkey exited:\n{self.log.read_text()}")
        try:
            return self.call("PING") == "PONG"
        except subprocess.CalledProcessError:
            return False

    def call(self, *words: object) -> str:
        """The reply to one command, with a line for each element."""
        command = [program("valkey-cli"), "-e", "-h", self.host, "-p", str(self.port)]
        command += ["--tls", "--cacert", str(self.tls.ca)] if self.tls else []
        return subprocess.run(
            [*command, *map(str, words)],
            env=clean_env({"REDISCLI_AUTH": self.password} if self.password else {}),
            capture_output=True,
            text=True,
            errors="replace",
            check=True,
        ).stdout.strip()

    def stop(self) -> None:
        """Kills it. After `start` it is back on the same port, empty."""
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


@contextmanager
def watched(directory: Path) -> Iterator[tuple[str, Valkey]]:
    """A primary, its replica and a Sentinel. Yields their URL, and the primary."""
    with (
        Valkey(directory / "primary") as primary,
        Valkey(directory / "replica", f"replicaof {primary.host} {primary.port}") as replica,
    ):
        wait_until(lambda: "link_status:up" in replica.call("INFO"), "the replica to catch up")
        with Valkey(
            directory / "sentinel",
            f"sentinel monitor main {primary.host} {primary.port} 1",
            "sentinel down-after-milliseconds main 4000",
            "sentinel failover-timeout main 5000",
            sentinel=True,
        ) as sentinel:
            # After a stall of 2 s it would rest for 30 s, and then find the replica too far behind.
            sentinel.call("SENTINEL", "DEBUG", "TILT-TRIGGER", 600_000)
            wait_until(
                lambda: "link-status\nok" in sentinel.call("SENTINEL", "REPLICAS", "main"),
                "Sentinel to find the replica",
            )
            yield f"redis+sentinel://{sentinel.address}/main", primary


@contextmanager
def sharded(directory: Path) -> Iterator[list[Valkey]]:
    """Two servers in cluster mode, each with half of the slots."""
    with ExitStack() as stack:
        shards: list[Valkey] = []
        for half in range(2):
            bus = free_port()
            settings = ("cluster-enabled yes", f"cluster-port {bus}")
            shard = stack.enter_context(Valkey(directory / f"shard-{half}", *settings))
            shard.call("CLUSTER", "ADDSLOTSRANGE", half * SLOTS // 2, (half + 1) * SLOTS // 2 - 1)
            for earlier in shards:
                earlier.call("CLUSTER", "MEET", shard.host, shard.port, bus)
            shards.append(shard)
        wait_until(
            lambda: all("cluster_state:ok" in shard.call("CLUSTER", "INFO") for shard in shards),
            "the shards to meet",
        )
        yield shards
