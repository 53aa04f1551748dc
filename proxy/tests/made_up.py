"""Samples and ranges that a cloud-like origin makes up, and reads that check their bytes."""

from collections.abc import Iterable, Mapping, Sequence

from samples import Job, chunks, frames, numbered

from harness import Proxy
from harness.cloud import MadeUp

BUCKET = "data"


def made_up(count: int, size: int, prefix: str = "train/") -> dict[str, MadeUp]:
    return {key: MadeUp(key, size) for key in numbered(count, prefix)}


def check(body: bytes, source: MadeUp, start: int = 0, stop: int | None = None) -> None:
    # Compared apart, so that a failure does not print megabytes.
    is_right = body == source.read(start, source.size if stop is None else stop)
    assert is_right, f"{source.key} has the wrong bytes from {start} on"


def read_whole(proxy: Proxy, source: MadeUp) -> None:
    check(proxy.s3.get(BUCKET, source.key).ok().body, source)


def read_ranges(proxy: Proxy, source: MadeUp, starts: Iterable[int], length: int) -> None:
    for start in starts:
        stop = min(start + length, source.size)
        reply = proxy.s3.get(BUCKET, source.key, {"range": f"bytes={start}-{stop - 1}"})
        check(reply.ok().body, source, start, stop)


def read_keys(proxy: Proxy, objects: Mapping[str, MadeUp], keys: Sequence[str], batch: int) -> None:
    """Reads through `/batch`, with no job and so with no plan."""
    for some in chunks(keys, batch):
        found = frames(proxy.post("/batch", {"bucket": BUCKET, "keys": some}))
        for key, frame in zip(some, found, strict=True):
            assert frame.status == 200, frame
            check(frame.body, objects[key])


def read_ids(job: Job, objects: Mapping[str, MadeUp], ids: Sequence[int], batch: int) -> None:
    for some in chunks(ids, batch):
        for at, body in zip(some, job.read(some), strict=True):
            check(body, objects[job.keys[at]])
