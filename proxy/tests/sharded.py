"""Datasets in each format whose samples' bytes are known, and epochs that check those bytes."""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from samples import Job, chunks, shard, unique

from harness import KIB, MIB, Client, Proxy, run_awning
from harness.cloud import Origin
from harness.store import noise

BUCKET = "data"
SHARDED = ["tar", "tokens", "parquet"]
SAMPLE = 4 * KIB


@dataclass(frozen=True)
class Data:
    objects: dict[str, bytes]
    fields: dict[str, Any]
    """What `/job` must be told."""
    samples: list[bytes]
    """Each id's bytes in a frame."""

    @property
    def size(self) -> int:
        return sum(map(len, self.objects.values()))

    def job(self, proxy: Proxy, bucket: str = BUCKET, **fields: Any) -> Job:
        return Job(proxy.s3, bucket, **self.fields | fields)

    def index(self, origin: Origin) -> None:
        """Writes an index beside each tar shard. The other formats need none."""
        if self.fields.get("format") == "tar":
            run = run_awning("index", f"s3://{BUCKET}/set/", "--endpoint", origin.url)
            assert run.returncode == 0, run.stderr

    def check(self, job: Job, ids: Sequence[int], batch: int = 32, report: bool = False) -> None:
        """Reads these samples in order. Its reports say that higher ids are harder."""
        for minibatch in chunks(list(ids), batch):
            for at, body in zip(minibatch, job.read(minibatch), strict=True):
                assert body == self.samples[at], f"sample {at} has the wrong bytes"
            if report:
                job.report(minibatch, [at / len(self.samples) for at in minibatch])

    def epoch(self, job: Job, epoch: int, batch: int = 32, report: bool = False) -> list[int]:
        ids = job.ids(epoch)
        self.check(job, ids, batch, report)
        return ids


def parquet(table: pa.Table, **options: Any) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    return buffer.getvalue()


def row(*values: int | bytes | None) -> bytes:
    """A row of 64-bit integers, byte strings and nulls, as a frame holds it."""
    encoded = b""
    for value in values:
        if value is None:
            encoded += b"\0"
        elif isinstance(value, int):
            encoded += struct.pack("<Bq", 1, value)
        else:
            encoded += struct.pack("<BI", 1, len(value)) + value
    return encoded


def tar_data(shards: Sequence[Sequence[bytes]]) -> Data:
    """Each body is a sample of one member."""
    objects, samples = {}, []
    for number, bodies in enumerate(shards):
        archive = shard({f"{at:05}.bin": body for at, body in enumerate(bodies)})
        objects[f"set/{number:03}.tar"] = archive
        stream = io.BytesIO(archive)
        samples += [stream.read(512 + len(body) + -len(body) % 512) for body in bodies]
    return Data(objects, {"format": "tar", "prefix": "set/"}, samples)


def parquet_data(files: Sequence[Sequence[bytes]], **options: Any) -> Data:
    """Each body is a row, with its id beside it."""
    objects: dict[str, bytes] = {}
    samples: list[bytes] = []
    for number, bodies in enumerate(files):
        ids = range(len(samples), len(samples) + len(bodies))
        table = pa.table({"id": ids, "body": bodies})
        objects[f"set/{number:03}.parquet"] = parquet(table, write_statistics=False, **options)
        samples += map(row, ids, bodies)
    return Data(objects, {"format": "parquet", "prefix": "set/"}, samples)


@cache
def dataset(kind: str, files: int = 20, each: int = 400, seed: int = 0) -> Data:
    """By default 8,000 samples of 4 KiB. Loose objects are fewer, since each costs a request."""
    size = SAMPLE - 512 if kind == "tar" else SAMPLE
    whole = (noise(each * size, (seed, number)) for number in range(files))
    shards = [list(map(bytes, chunks(body, size))) for body in whole]
    if kind == "tar":
        return tar_data(shards)
    if kind == "parquet":
        return parquet_data(shards, row_group_size=20)
    if kind == "tokens":
        objects = {f"set/{number:03}.bin": b"".join(part) for number, part in enumerate(shards)}
        fields = {"format": "tokens", "prefix": "set/", "length": SAMPLE // 2, "dtype": "uint16"}
        return Data(objects, fields, [sample for part in shards for sample in part])
    bodies = [b"".join(run) for part in shards for run in chunks(part, 8)]
    return Data(
        {f"set/{at:05}": body for at, body in enumerate(bodies)}, {"prefix": "set/"}, bodies
    )


@cache
def large_samples(count: int) -> Data:
    """Tar samples from just over 1 MiB to 8 MiB, of which most are near the lower end."""
    sizes = [8 * MIB if at % 20 == 0 else MIB + 1 + at % 4 * 300 * KIB for at in range(count)]
    return tar_data(list(chunks([noise(size, at) for at, size in enumerate(sizes)], 10)))


class KeylessJob(Job):
    """A job that does not ask for its keys, which may be too many to list."""

    def __init__(self, client: Client, bucket: str, **fields: Any) -> None:
        self.client = client
        self.definition = {"job": unique("job"), "bucket": bucket, **fields}
        self.name = self.definition["job"]
        self.reply = self.send().ok().json()


def pieces(job: Job, epoch: int, count: int, start: int = 0, **fields: Any) -> Iterator[Any]:
    """One rank's plan from `start` to the epoch's end, a piece at a time."""
    fields |= {"count": count, "from": start}
    while (piece := job.plan(epoch, start=start, **fields))["ids"]:
        yield piece
        start += count * fields.get("world", 1)


def refusal(proxy: Proxy, bucket: str, status: int = 400, **fields: Any) -> str:
    """The message with which a job is refused."""
    name = unique("job")
    reply = proxy.post("/job", {"job": name, "bucket": bucket, **fields})
    assert reply.status == status, reply
    assert proxy.post("/plan", {"job": name, "epoch": 0}).error == (404, "UnknownJob")
    return str(reply.json()["error"]["message"])
