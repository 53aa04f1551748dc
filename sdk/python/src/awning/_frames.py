"""Reading samples through `/batch`. No bytes are returned under an id that was not asked for."""

import io
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from http.client import HTTPResponse, IncompleteRead
from typing import Any

from ._backoff import Backoff
from ._errors import AwningError, SampleError, UnavailableError
from ._scratch import scratch_of
from ._transport import TRANSIENT_STATUSES, Transport

_HEADER = struct.Struct("<IIQ")
_MOST_ITEMS = 65_536
# Small frames are cut from this buffer in C. Most of a larger one bypasses it.
_BUFFER_BYTES = 256 * 1024


def read_ids(
    transport: Transport,
    job: Mapping[str, str],
    ids: Sequence[int],
    key_of: Callable[[int], str],
    errors: dict[int, SampleError] | None = None,
) -> list[bytes]:
    """The samples `ids` of the job whose name and fingerprint are in `job`.

    With `errors`, one that cannot be had is noted there by id, and its bytes are empty.
    """
    return _read(transport, job, "ids", ids, key_of, errors)


def read_keys(transport: Transport, bucket: str, keys: Sequence[str]) -> list[bytes]:
    """The objects `keys`."""
    return _read(transport, {"bucket": bucket}, "keys", keys, str, None)


def _read(
    transport: Transport,
    target: Mapping[str, str],
    field: str,
    items: Sequence[Any],
    key_of: Callable[[Any], str],
    errors: dict[Any, SampleError] | None,
) -> list[bytes]:
    def request(part: Sequence[Any]) -> tuple[list[bytes], dict[int, int]]:
        expected = part if field == "ids" else range(len(part))
        body = {**target, field: part}
        bodies = scratch.read(transport, body, expected) if scratch else None
        reply = (
            (bodies, {}) if bodies else transport.post("/batch", body, partial(_parse, expected))
        )
        if scratch:
            scratch.note(reply[0])
        return reply

    _keep_freed_memory()
    scratch = scratch_of(transport)
    samples: list[bytes] = []
    for first in range(0, len(items), _MOST_ITEMS):
        part = items[first : first + _MOST_ITEMS]
        bodies, failed = request(part)
        backoff = Backoff(transport.timeout)
        while failed:
            position = min(failed, key=lambda at: failed[at] in TRANSIENT_STATUSES)
            key, status = key_of(part[position]), failed[position]
            problem = f"cannot read {key!r}: {bodies[position].decode(errors='replace')}"
            if status not in TRANSIENT_STATUSES:
                if errors is None:
                    raise SampleError(problem, key, status)
                errors[part[position]], bodies[position] = SampleError(problem, key, status), b""
                del failed[position]
                continue
            if not backoff.wait():
                raise UnavailableError(f"the proxy at {transport.endpoint} {problem}", None, status)
            positions = list(failed)
            retried, again = request([part[at] for at in positions])
            for at, body in zip(positions, retried, strict=True):
                bodies[at] = body
            failed = {positions[at]: status for at, status in again.items()}
        samples += bodies
    return samples


@cache
def _keep_freed_memory() -> None:
    """Have each batch reuse the pages of the one before.

    glibc gives freed memory back to the kernel, and faulting it in again costs more than the rest
    of a read. But once it has freed a block of up to 32 MiB, it keeps twice that. This block is
    never touched, so it costs nothing.
    """
    bytes(31 << 20)


def _parse(expected: Sequence[int], response: HTTPResponse) -> tuple[list[bytes], dict[int, int]]:
    """Each frame's body, and the status of the failed ones by position."""
    bodies: list[bytes] = []
    failed: dict[int, int] = {}
    with io.BufferedReader(response, _BUFFER_BYTES) as stream:
        read, unpack, header_size = stream.read, _HEADER.unpack, _HEADER.size
        for wanted in expected:
            try:
                found, status, length = unpack(read(header_size))
            except struct.error:
                raise IncompleteRead(b"") from None
            if found != wanted:
                raise AwningError(f"asked for sample {wanted} and was sent sample {found}")
            body = read(length)
            if len(body) < length:
                raise IncompleteRead(body)
            if status != 200:
                failed[len(bodies)] = status
            bodies.append(body)
        if read(1):
            raise AwningError("was sent more samples than were asked for")
    return bodies, failed
