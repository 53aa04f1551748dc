"""Reading extents of the disk tier into host memory, with `O_DIRECT` wherever that is possible."""

import ctypes
import errno
import mmap
import operator
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from itertools import groupby
from threading import Event, Lock
from typing import Any, Literal, NamedTuple

from ._shared import SharedBuffer, address_of

ALIGNMENT = 4096
_HUGE_PAGE = 2 << 20
_MOST_HELPERS = 256

ReadPath = Literal["gds", "cufile", "cufile-compat", "o_direct", "buffered", "shared", "http"]
Outcome = ReadPath | OSError
"""The way that an extent was read, or why it was not."""
Digest = Callable[[memoryview], str]


class Extent(NamedTuple):
    """Up to 1 MiB of one sample: where it lies on disk, and `at` which byte of the buffer."""

    file: str
    offset: int
    length: int
    checksum: str
    at: int

    def check(self, count: int, memory: memoryview | None, digest: Digest | None) -> None:
        """Raise unless the `count` bytes that were read hold the extent."""
        if count < self.length:
            raise OSError(f"{self.file} ends before byte {self.offset + self.length}")
        if digest and memory and digest(memory[self.at : self.at + self.length]) != self.checksum:
            raise OSError(f"the checksum at byte {self.offset} of {self.file} is wrong")


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def host_buffer(size: int, *, pinned: bool = False, shared: bool = False) -> Any:
    """`size` bytes of host memory, aligned for `O_DIRECT`.

    It is a `memoryview`, on huge pages where the kernel grants them. With `pinned`, it is a
    page-locked `torch.uint8` tensor, which a GPU copies from without staging. With `shared`, a
    proxy on a Unix socket can write samples straight into it, and forked processes share it too.
    """
    if operator.index(size) < 1:
        raise ValueError(f"size must be at least 1 byte, not {size}")
    if shared:
        memory = memoryview(SharedBuffer.allocate(size))
        return _pin(memory) if pinned else memory
    if pinned:
        import torch

        tensor = torch.empty(size + ALIGNMENT, dtype=torch.uint8, pin_memory=True)
        start = -tensor.data_ptr() % ALIGNMENT
        return tensor[start : start + size]
    # A direct read pins each page that it fills, so huge pages cut its CPU time to a third.
    pages = mmap.mmap(-1, size + 2 * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    memory = memoryview(pages)
    start = -address_of(memory) % _HUGE_PAGE
    return memory[start : start + size]


def _pin(memory: memoryview) -> Any:
    """Lock memory that exists already, for as long as a tensor uses it."""
    import torch

    runtime = torch.cuda.cudart()  # type: ignore[no-untyped-call]
    address = address_of(memory)
    torch.cuda.check_error(runtime.cudaHostRegister(address, len(memory), 0))
    # The mapping is an argument so that it outlives the call.
    unlock = weakref.finalize(memory, lambda _: runtime.cudaHostUnregister(address), memory.obj)
    unlock.atexit = False
    return torch.frombuffer(memory, dtype=torch.uint8)


def is_tensor(buffer: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(buffer, torch.Tensor)


def flat_bytes(tensor: Any) -> Any:
    """A tensor's memory as a one-dimensional `uint8` tensor."""
    import torch

    if not tensor.is_contiguous():
        raise ValueError("the buffer must be contiguous")
    return tensor.detach().view(-1).view(torch.uint8)


@cache
def _helpers() -> ThreadPoolExecutor:
    """Threads that outlive a call, since starting one costs as much as reading several MiB."""
    return ThreadPoolExecutor(_MOST_HELPERS, "awning-direct")


os.register_at_fork(after_in_child=_helpers.cache_clear)


class HostTarget:
    """A caller's buffer in host memory: a CPU tensor, or anything that `memoryview` takes."""

    def __init__(self, buffer: Any, threads: int) -> None:
        self._threads = threads
        self.bytes: Any
        if is_tensor(buffer):
            if buffer.device.type != "cpu":
                raise ValueError(f"the buffer must be on the CPU or CUDA, not {buffer.device}")
            self.bytes = flat_bytes(buffer)
            array = ctypes.c_char * len(self.bytes)
            self.memory = memoryview(array.from_address(self.bytes.data_ptr())).cast("B")
        else:
            view = memoryview(buffer)
            if view.readonly or not view.c_contiguous:
                raise ValueError("the buffer must be writable and contiguous")
            self.bytes = self.memory = view.cast("B")

    def store(self, at: int, body: bytes) -> None:
        self.memory[at : at + len(body)] = body

    def load(self, extents: Sequence[Extent], digest: Digest | None) -> list[Outcome]:
        """Read the extents, up to `threads` at a time, since a drive needs a queue to be fast."""
        is_aligned = address_of(self.memory) % ALIGNMENT == 0
        outcomes: dict[int, Outcome] = {}
        order = sorted(range(len(extents)), key=extents.__getitem__)
        count = min(self._threads, len(order))
        locks, ended = [Lock() for _ in range(count)], Event()

        def read(share: int) -> None:
            # A descriptor that was kept any longer could read the bytes of a deleted segment.
            for file, numbers in groupby(order[share::count], lambda number: extents[number].file):
                with locks[share], closing(_Segment(file, is_aligned)) as segment:
                    for number in numbers:
                        if ended.is_set():
                            return
                        try:
                            outcomes[number] = self._read(segment, extents[number], digest)
                        except OSError as error:
                            outcomes[number] = error

        try:
            others = [_helpers().submit(read, share) for share in range(1, count)]
            read(0)
            for other in others:
                other.result()
        finally:
            # Even after an interrupt, no helper may write to a buffer that the caller has back.
            ended.set()
            for lock in locks[1:]:
                with lock:
                    pass
        return [outcomes[number] for number in range(len(extents))]

    def _read(self, segment: "_Segment", extent: Extent, digest: Digest | None) -> ReadPath:
        space = self.memory[extent.at : extent.at + aligned(extent.length)]
        extent.check(segment.read(space, extent.offset), self.memory, digest)
        return "o_direct" if segment.is_direct else "buffered"


class _Segment:
    """A file that is opened at its first read, and without `O_DIRECT` if that is refused."""

    def __init__(self, path: str, is_direct: bool) -> None:
        self.is_direct = is_direct
        self._path = path
        self._descriptor: int | None = None

    def read(self, space: memoryview, offset: int) -> int:
        try:
            if self._descriptor is None:
                flags = os.O_RDONLY | (os.O_DIRECT if self.is_direct else 0)
                self._descriptor = os.open(self._path, flags)
            return os.preadv(self._descriptor, [space], offset)
        except OSError as error:
            if not self.is_direct or error.errno != errno.EINVAL:
                raise
        self.close()
        self.is_direct = False
        return self.read(space, offset)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
