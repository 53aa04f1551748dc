"""Child processes that see none of the developer's credentials or settings."""

import contextlib
import itertools
import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

REPOSITORY = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("AWNING_BIN", REPOSITORY / "target/release/awning")).absolute()

ISOLATION = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "MINIO_UPDATE": "off",
    # Nothing listens on the discard port, so these look-ups fail without leaving the machine.
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "AZURE_MSI_ENDPOINT": "http://127.0.0.1:9",
    "NO_GCE_CHECK": "true",
    "HF_ENDPOINT": "http://127.0.0.1:9",
    "HF_TOKEN_PATH": os.devnull,
    "HF_HUB_DISABLE_TELEMETRY": "1",
}

_port_turns = itertools.count(random.SystemRandom().randrange(1000))


def is_ambient(name: str) -> bool:
    """Whether a variable could point a test at somebody's real account or server."""
    prefixes: tuple[str, ...] = (
        "AWS_",
        "AWNING_",
        "MINIO_",
        "RCLONE_",
        "S3_",
        "AZURE_",
        "GOOGLE_",
        "HF_TOKEN",
    )
    prefixes += ("STORAGE_EMULATOR_HOST", "SERVICE_ACCOUNT", "IDENTITY_ENDPOINT")
    proxies = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    return name.startswith(prefixes) or name.lower() in proxies


def clean_env(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not is_ambient(name)}
    kept.pop("PYTEST_CURRENT_TEST", None)  # A child is no test, and must not print as one does.
    return {**kept, **ISOLATION, **(extra or {})}


def awning_command(*args: object, binary: Path = BINARY) -> list[str]:
    if not binary.is_file():
        raise FileNotFoundError(f"{binary} is missing: run `cargo build --release`")
    return [str(binary), *map(str, args)]


def run_awning(
    *args: object,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float = 120,
) -> subprocess.CompletedProcess[str]:
    """Runs one `awning` command to its end, whatever its exit status."""
    return subprocess.run(
        awning_command(*args),
        env=clean_env(env),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


def free_port() -> int:
    """A port that stays free for the caller, whatever other tests start meanwhile."""
    # Linux gives out ports from 32768 up, and each pytest worker has a thousand of its own below.
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    for turn in itertools.islice(_port_turns, 1000):
        port = 20_000 + worker % 12 * 1000 + turn % 1000
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free")


def reserved_port() -> socket.socket:
    """Holds a port that the kernel then gives to nobody else, but on which a server may listen."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


def wait_until(condition: Callable[[], T], what: str = "a condition", timeout: float = 60) -> T:
    """Returns the condition's first true value. The timeout only bounds a failing test."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value


def wait_for_start(serving: Callable[[], bool], stop: Callable[[], object], name: str) -> None:
    """Stops a server that fails to start, since no `with` holds it yet."""
    try:
        wait_until(serving, f"{name} to start")
    except BaseException:
        stop()
        raise
