"""A proxy's disk tier and state, seen from outside: its folders, its leases and its restarts."""

import os
import resource
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.process import wait_until
from harness.proxy import Proxy


def on_disk(proxy: Proxy) -> int:
    return int(proxy.metric("awning_cache_objects", tier="disk"))


def wait_for_disk(proxy: Proxy, entries: int) -> None:
    """Disk writes are queued, so they land after the read that caused them."""
    wait_until(lambda: on_disk(proxy) >= entries, f"{entries} entries on disk")


def warm(proxy: Proxy, bucket: str, prefix: str = "") -> None:
    done = proxy.admin("POST", "/warm", {"bucket": bucket, "prefix": prefix}).ok().json()
    assert not done["failed"], done


def restart_cleanly(proxy: Proxy, **flags: object) -> None:
    """Afterwards memory is empty, so the first read of a cached object comes from disk."""
    assert proxy.stop() == 0, proxy.log
    proxy.flags |= flags
    proxy.restart()


def disk_errors(proxy: Proxy, *kinds: str) -> int:
    metrics = proxy.metrics()
    labels = [{"kind": kind} for kind in kinds] or [{}]
    return int(sum(metrics.total("awning_disk_errors_total", **each) for each in labels))


def locate(proxy: Proxy, bucket: str, keys: Sequence[str]) -> Any:
    return proxy.post("/locate", {"bucket": bucket, "keys": list(keys)}).ok().json()


def release(proxy: Proxy, located: Any) -> bool:
    return bool(proxy.post("/release", {"lease": located["lease"]}).ok().json()["held"])


def places(proxy: Proxy, bucket: str, keys: Sequence[str]) -> Any:
    """Where the objects lie, with no lease left behind."""
    located = locate(proxy, bucket, keys)
    release(proxy, located)
    return located["samples"]


def read_extent(extent: Any) -> bytes:
    with open(extent["file"], "rb") as file:
        return os.pread(file.fileno(), extent["length"], extent["offset"])


def read_place(place: Any) -> bytes:
    return b"".join(map(read_extent, place["extents"]))


def overwrite(path: Path | str, offset: int, data: bytes) -> None:
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), data, offset)
        os.fsync(file.fileno())


def flip_bit(path: Path | str, offset: int) -> None:
    with open(path, "rb") as file:
        (byte,) = os.pread(file.fileno(), 1, offset)
    overwrite(path, offset, bytes([byte ^ 0x10]))


def snapshot(folder: Path) -> dict[Path, tuple[int, int, bytes]]:
    """Equal before and after exactly when nothing under `folder` was touched."""
    found = {}
    for path in [folder, *folder.rglob("*")]:
        facts = path.stat()
        body = path.read_bytes() if path.is_file() else b""
        found[path] = facts.st_mtime_ns, facts.st_mode, body
    return found


@contextmanager
def file_size_limit(proxy: Proxy, size: int) -> Iterator[None]:
    """Meanwhile the proxy's writes fail past this offset of any file, as on a full disk."""
    before = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        if proxy.process.poll() is None:
            resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, before)
