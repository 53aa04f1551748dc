"""Samples read straight into the caller's buffer: by the proxy, or from its disk tier.

Bytes from disk are handed over only if the lease on them was still held after they were read, and
their checksum matched, unless that was waived. Every other sample comes through `/batch`.
"""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, Literal, Protocol

from ._client import Client
from ._errors import AwningError
from ._frames import read_keys
from ._host import ALIGNMENT, Digest, Extent, HostTarget, Outcome, ReadPath, aligned, is_tensor
from ._job import Job
from ._lists import id_list, key_list
from ._log import logger
from ._shared import Placed, SharedBuffer, address_of

_Location = Mapping[str, Any] | None


class _Target(Protocol):
    bytes: Any

    def load(self, extents: Sequence[Extent], digest: Digest | None) -> list[Outcome]: ...

    def store(self, at: int, body: Any) -> None: ...


@dataclass(frozen=True)
class DirectBatch:
    """Where the samples of one read lie in the buffer. Index it for a view of one."""

    buffer: Any = field(repr=False)
    """The caller's buffer as bytes: a `memoryview`, or a `uint8` tensor."""
    offsets: Sequence[int]
    """In request order. Each sample starts at the next multiple of 4096 after the one before."""
    lengths: Sequence[int]
    paths: Sequence[ReadPath]
    """The way that each sample came."""

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, index: int) -> Any:
        start = self.offsets[operator.index(index)]
        return self.buffer[start : start + self.lengths[index]]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


class DirectReader:
    """Reads samples from a proxy on this host into the caller's buffer.

    Through a `unix://` client, the proxy writes them into a `host_buffer(n, shared=True)`. Any
    other buffer is filled from the files of its disk tier, which needs `--direct-reads`.

    Threads may share a reader, each with its own buffer, and it survives fork and pickle.

    Args:
        source: A job, to read by id, or a bucket's name, to read by key.
        client: The proxy, for a bucket. A job knows its own.
        verify: `"checksum"` checks every byte and the lease, and needs the `xxhash` package.
            `"lease-only"` trusts the drive, so damage on it goes unseen.
        threads: How many reads may be in flight. KvikIO's pool is grown to this many threads.
    """

    def __init__(
        self,
        source: Job | str,
        *,
        client: Client | None = None,
        verify: Literal["checksum", "lease-only"] = "checksum",
        threads: int = 4,
    ) -> None:
        if verify not in ("checksum", "lease-only"):
            raise ValueError(f'verify must be "checksum" or "lease-only", not {verify!r}')
        if operator.index(threads) < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        if isinstance(source, Job):
            if client is not None:
                raise ValueError("a job knows its proxy, so leave client out")
        elif not isinstance(source, str) or not source or "/" in source:
            raise ValueError(f"expected a Job or a bucket's name, not {source!r}")
        self._source = source
        self._transport = (source if isinstance(source, Job) else client or Client())._transport
        self._checks = verify == "checksum"
        if self._checks and not self._transport.is_unix:
            _find_digest()
        self._threads = threads
        self._warned = False

    def read_into(self, samples: Iterable[Any], buffer: Any) -> DirectBatch:
        """Fill `buffer` with these ids or keys, in order.

        The buffer is a CUDA tensor, a CPU tensor, or anything writable that `memoryview` takes;
        `host_buffer` makes one that suits. Each sample takes its length rounded up to 4096 bytes,
        and the padding is overwritten with unspecified bytes.
        """
        target = _target(buffer, self._threads)
        items = id_list(samples) if isinstance(self._source, Job) else key_list(samples)
        if not items:
            return DirectBatch(target.bytes, [], [], [])
        if isinstance(target, HostTarget) and self._transport.is_unix:
            shared = SharedBuffer.holding(target.memory)
            if shared is not None:
                return self._read_shared(items, target, shared)
        return self._read_from_disk(items, target)

    def _read_shared(
        self, items: Sequence[Any], target: HostTarget, shared: SharedBuffer
    ) -> DirectBatch:
        start, source = address_of(target.memory) - shared.address, self._source
        part = range(start, start + len(target.memory))
        fill = partial(shared.fill, self._transport, part=part, alignment=ALIGNMENT)
        if isinstance(source, Job):
            placed = source._call(lambda: fill({**source._identity(), "ids": items}, items))
        else:
            placed = fill({"bucket": source, "keys": items}, range(len(items)))
        if placed is None:  # A plain read tries again, or raises the item's error.
            bodies = self._fetch(items, range(len(items)))
            placed = Placed([len(body) for body in bodies.values()], bodies)
        offsets = _lay_out(placed.lengths, len(part))
        paths: list[ReadPath] = ["shared"] * len(items)
        for number, body in placed.sent.items():
            target.store(offsets[number], body)
            paths[number] = "http"
        return DirectBatch(target.bytes, offsets, placed.lengths, paths)

    def _read_from_disk(self, items: Sequence[Any], target: _Target) -> DirectBatch:
        lease = self._locate(items)
        places: list[_Location] = lease["samples"]
        try:
            if len(places) != len(items):
                raise AwningError(f"asked where {len(items)} samples lie, and got {len(places)}")
            bodies = self._fetch(items, [n for n, place in enumerate(places) if place is None])
            lengths = [p["length"] if p else len(bodies[n]) for n, p in enumerate(places)]
            offsets = _lay_out(lengths, len(target.bytes))
            paths = self._load(target, places, offsets)
        finally:
            held = self._transport.post_json("/release", {"lease": lease["lease"]})["held"]
        if paths and not held:
            self._warn("the lease lapsed during the read")
            paths = {}

        bodies |= self._fetch(items, [n for n, p in enumerate(places) if p and n not in paths])
        if any(len(body) != lengths[n] for n, body in bodies.items()):
            # An object was rewritten meanwhile, which moves those after it.
            bodies |= self._fetch(items, list(paths))
            lengths, paths = [len(bodies[n]) for n in range(len(items))], {}
            offsets = _lay_out(lengths, len(target.bytes))
        for number, body in bodies.items():
            target.store(offsets[number], body)
        taken = [paths.get(number, "http") for number in range(len(items))]
        return DirectBatch(target.bytes, offsets, lengths, taken)

    def _locate(self, items: Sequence[Any]) -> dict[str, Any]:
        post, source = partial(self._transport.post_json, "/locate"), self._source
        if isinstance(source, Job):
            return source._call(lambda: post({**source._identity(), "ids": items}))
        return post({"bucket": source, "keys": items})

    def _fetch(self, items: Sequence[Any], numbers: Sequence[int]) -> dict[int, bytes]:
        wanted = [items[number] for number in numbers]
        if isinstance(self._source, Job):
            bodies = self._source.read(wanted)
        else:
            bodies = read_keys(self._transport, self._source, wanted)
        return dict(zip(numbers, bodies, strict=True))

    def _load(
        self, target: _Target, places: Sequence[_Location], offsets: Sequence[int]
    ) -> dict[int, ReadPath]:
        """The path of each sample that was read whole from disk, by its position."""
        owners, extents = [], []
        for number, place in enumerate(places):
            at = offsets[number]
            for found in place["extents"] if place else ():
                where = found["file"], found["offset"], found["length"], found["checksum"]
                owners.append(number)
                extents.append(Extent(*where, at))
                at += found["length"]
        if not extents:
            return {}
        paths: dict[int, ReadPath] = {}
        failed = set()
        digest = _find_digest() if self._checks else None
        for number, outcome in zip(owners, target.load(extents, digest), strict=True):
            if isinstance(outcome, OSError):
                self._warn(outcome)
                failed.add(number)
            elif paths.get(number) not in ("buffered", "cufile-compat"):
                paths[number] = outcome  # Across drives, a sample is told by its slower path.
        return {number: path for number, path in paths.items() if number not in failed}

    def _warn(self, problem: object) -> None:
        log = logger.debug if self._warned else logger.warning
        log("a direct read failed, so the samples come over HTTP: %s", problem)
        self._warned = True


def _find_digest() -> Digest:
    try:
        from xxhash import xxh3_64_hexdigest
    except ImportError as error:
        raise ImportError("direct reads need xxhash for checksums: pip install xxhash") from error
    return xxh3_64_hexdigest


def _target(buffer: Any, threads: int) -> _Target:
    if is_tensor(buffer) and buffer.is_cuda:
        from ._gpu import GpuTarget

        return GpuTarget(buffer, threads)
    return HostTarget(buffer, threads)


def _lay_out(lengths: Sequence[int], capacity: int) -> list[int]:
    *offsets, needed = accumulate(map(aligned, lengths), initial=0)
    if needed > capacity:
        raise ValueError(f"these samples need a buffer of {needed:,} bytes, not {capacity:,}")
    return offsets
