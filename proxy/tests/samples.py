"""Small datasets whose bytes follow from their keys, and the training routes as plain HTTP."""

import io
import itertools
import os
import struct
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness import Client, Proxy, Response

_numbers: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def unique(stem: str) -> str:
    """A name that is new in this test file, and the same whichever files ran before it.

    A bucket's name decides where its keys hash to, so a failure in CI must come back with it.
    """
    file = os.environ.get("PYTEST_CURRENT_TEST", "").partition("::")[0]
    return f"{stem}-{next(_numbers[file])}"


def numbered(count: int, prefix: str = "train/") -> list[str]:
    """Keys whose sorted order is their number."""
    return [f"{prefix}{number:06}" for number in range(count)]


def body_of(key: str, size: int = 64) -> bytes:
    text = f"{key};".encode()
    return (text * (size // len(text) + 1))[:size]


def write(root: Path, bucket: str, objects: Mapping[str, bytes]) -> str:
    (root / bucket).mkdir(exist_ok=True)
    for key, body in objects.items():
        path = root / bucket / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(body)
    return bucket


def lay_out(root: Path, keys: Iterable[str], size: int = 64) -> str:
    """Makes a new bucket in a directory origin, and returns its name."""
    return write(root, unique("data"), {key: body_of(key, size) for key in keys})


def shard(members: Mapping[str, bytes], format: int = tarfile.USTAR_FORMAT) -> bytes:
    """A tar file. A name that ends in a slash is a directory."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name, body in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(body)
            info.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            archive.addfile(info, io.BytesIO(body))
    return buffer.getvalue()


class Frame(NamedTuple):
    id: int
    status: int
    body: bytes


def frames(response: Response) -> list[Frame]:
    stream, found = io.BytesIO(response.ok().body), []
    while header := stream.read(16):
        sample, status, length = struct.unpack("<IIQ", header)
        found.append(Frame(sample, status, stream.read(length)))
        assert len(found[-1].body) == length
    return found


def chunks(items: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (items[at : at + size] for at in range(0, len(items), size))


def reads(proxy: Proxy) -> dict[str, int]:
    """Reads so far, by source."""
    metrics, sources = proxy.metrics(), ("hit", "prefetched", "miss")
    return {source: int(metrics.total("awning_reads_total", source=source)) for source in sources}


class Job:
    """A job that exists on the proxy."""

    def __init__(self, client: Client, bucket: str, **fields: Any) -> None:
        self.client = client
        self.definition = {"job": unique("job"), "bucket": bucket, **fields}
        self.name = self.definition["job"]
        reply = self.send(return_keys=True).ok().json()
        self.keys, self.fingerprint = reply["keys"], reply["fingerprint"]
        assert (reply["job"], reply["samples"]) == (self.name, len(self.keys))

    def send(self, **changes: Any) -> Response:
        return self.client.post("/job", self.definition | changes)

    def post(self, route: str, **fields: Any) -> Response:
        return self.client.post(route, {"job": self.name, **fields})

    def plan(self, epoch: int, **fields: Any) -> Any:
        return self.post("/plan", epoch=epoch, **fields).ok().json()

    def ids(self, epoch: int, **fields: Any) -> list[int]:
        return list(self.plan(epoch, **fields)["ids"])

    def report(self, ids: Sequence[int], losses: Sequence[float | None]) -> Any:
        return self.post("/importance", ids=ids, losses=losses).ok().json()

    def read(self, ids: Sequence[int]) -> list[bytes]:
        found = frames(self.post("/batch", ids=ids))
        assert [(frame.id, frame.status) for frame in found] == [(at, 200) for at in ids]
        return [frame.body for frame in found]

    def step(self, ids: Sequence[int], size: int = 64) -> None:
        """Reads a minibatch, checks its bytes, and reports that higher ids are harder."""
        assert self.read(ids) == [body_of(self.keys[at], size) for at in ids]
        self.report(ids, [at / len(self.keys) for at in ids])

    def train(self, epoch: int, size: int = 64, batch: int = 32) -> list[int]:
        ids = self.ids(epoch)
        for minibatch in chunks(ids, batch):
            self.step(minibatch, size)
        return ids
