"""Memory that the proxy writes samples straight into, for a client on its Unix socket."""

import ctypes
import fcntl
import mmap
import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from http.client import HTTPResponse, IncompleteRead
from typing import Any, NamedTuple

from ._errors import AwningError
from ._transport import Transport

_HEADER_BYTES = 16
_SENT, _PLACED = 200, 201
# Conda's Python is built without `os.memfd_create` and these names.
_libc = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK = 1, 2, 1033, 2

_buffers: "weakref.WeakValueDictionary[int, SharedBuffer]" = weakref.WeakValueDictionary()


class Placed(NamedTuple):
    """The samples of one read, each at the next multiple of the alignment."""

    lengths: list[int]
    sent: dict[int, bytes]
    """By position, those that came in the reply because the buffer had no room for them."""


def address_of(memory: memoryview | mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


class SharedBuffer(mmap.mmap):
    """A mapped `memfd`. It has its own connections, so the proxy lets go of it when it is freed."""

    address: int
    _descriptor: int
    _transports: "weakref.WeakKeyDictionary[Transport, Transport]"

    @classmethod
    def allocate(cls, size: int) -> "SharedBuffer":
        descriptor = _libc.memfd_create(b"awning", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), "cannot make shared memory with memfd_create")
        try:
            os.ftruncate(descriptor, size)
            fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK)
            buffer = cls(descriptor, size)
            with suppress(OSError):
                buffer.madvise(mmap.MADV_HUGEPAGE)
            # So the pages are this process's: on its NUMA node, and charged to it.
            os.posix_fallocate(descriptor, 0, size)
        except BaseException:
            os.close(descriptor)
            raise
        weakref.finalize(buffer, os.close, descriptor)
        buffer.address, buffer._descriptor = address_of(buffer), descriptor
        buffer._transports = weakref.WeakKeyDictionary()
        _buffers[buffer.address] = buffer
        return buffer

    @staticmethod
    def holding(memory: memoryview) -> "SharedBuffer | None":
        """The buffer that this view is a part of."""
        address = address_of(memory) if memory else 0
        for reference in _buffers.valuerefs():
            buffer = reference()
            if buffer is not None and 0 <= address - buffer.address < len(buffer):
                return buffer
        return None

    def fill(
        self,
        transport: Transport,
        request: Mapping[str, Any],
        labels: Sequence[int],
        part: range,
        alignment: int,
    ) -> Placed | None:
        """Have the proxy put a batch into this part of it. `None` if an item failed."""
        lending = self._transports.get(transport)
        if lending is None:
            lending = self._transports[transport] = transport.lending(self._descriptor)
        place = {"x-awning-buffer": f"{part.start},{len(part)},{alignment}"}
        return lending.post("/batch", request, partial(_parse, labels), headers=place)


def _parse(labels: Sequence[int], response: HTTPResponse) -> Placed | None:
    reply = memoryview(response.read())
    count = len(labels)
    if len(reply) == count * _HEADER_BYTES:
        words = reply.cast("I")
        if words[::4].tolist() == list(labels) and words[1::4].tolist() == [_PLACED] * count:
            return Placed(reply.cast("Q")[1::2].tolist(), {})

    placed = Placed([], {})
    for position, wanted in enumerate(labels):
        header, reply = reply[:_HEADER_BYTES], reply[_HEADER_BYTES:]
        if len(header) < _HEADER_BYTES:
            raise IncompleteRead(b"")
        (found, status), length = header.cast("I")[:2], header.cast("Q")[1]
        if found != wanted:
            raise AwningError(f"asked for sample {wanted} and was sent sample {found}")
        if status not in (_SENT, _PLACED):
            return None
        if status == _SENT:
            if len(reply) < length:
                raise IncompleteRead(b"")
            placed.sent[position], reply = bytes(reply[:length]), reply[length:]
        placed.lengths.append(length)
    return placed
