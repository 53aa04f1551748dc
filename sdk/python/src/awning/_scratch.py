"""Reads large samples through a shared buffer of this process, which costs less than the socket."""

import os
import weakref
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from ._shared import SharedBuffer
from ._transport import Transport

# A batch of fewer bytes is as cheap through the socket, and one of more is not worth the memory.
_FEWEST_BYTES = 256 << 10
_MOST_BYTES = 128 << 20
_SMALLEST_SAMPLE = 8 << 10


class Scratch:
    """The idle buffers for one proxy, and the size of its samples, judging by the last batch."""

    def __init__(self) -> None:
        self._idle: list[SharedBuffer] = []
        self._sample_bytes = 0

    def note(self, bodies: Sequence[bytes]) -> None:
        self._sample_bytes = sum(map(len, bodies)) // len(bodies)

    def read(
        self, transport: Transport, request: Mapping[str, Any], labels: Sequence[int]
    ) -> list[bytes] | None:
        """`None` if the socket is the better way, or an item failed."""
        expected = self._sample_bytes * len(labels)
        if self._sample_bytes < _SMALLEST_SAMPLE or not _FEWEST_BYTES <= expected <= _MOST_BYTES:
            return None
        try:
            buffer = self._take(expected)
        except OSError:  # A sandbox may forbid memfd, and a limit on files' sizes applies to it.
            return None
        placed = buffer.fill(transport, request, labels, range(len(buffer)), 1)
        bodies = None
        if placed:
            bodies = [buffer[a:b] for a, b in pairwise(accumulate(placed.lengths, initial=0))]
            for position, body in placed.sent.items():
                bodies[position] = body
        self._idle.append(buffer)
        return bodies

    def _take(self, size: int) -> SharedBuffer:
        try:
            buffer = self._idle.pop()
            if len(buffer) >= size:
                return buffer
        except IndexError:
            pass
        return SharedBuffer.allocate(size + size // 4)


_scratches: "weakref.WeakKeyDictionary[Transport, Scratch]" = weakref.WeakKeyDictionary()
# A child would share its parent's buffers.
os.register_at_fork(after_in_child=_scratches.clear)


def scratch_of(transport: Transport) -> Scratch | None:
    return _scratches.setdefault(transport, Scratch()) if transport.is_unix else None
