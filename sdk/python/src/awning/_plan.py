"""A plan, and its binary form in the reply of `/plan`."""

import struct
import sys
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from http.client import HTTPResponse


@dataclass(frozen=True)
class Plan:
    """One rank's share of an epoch, or a piece of that share."""

    epoch: int
    ids: Sequence[int] = field(repr=False)
    """The samples to read, in order."""
    weights: Sequence[float] = field(repr=False)
    """What to multiply each one's loss by."""
    padding: int
    """How many of the last ids are fillers, which make all ranks' shares equally long."""
    policy: str
    distinct: float
    """The share of the job's samples that the whole epoch holds."""
    draws: int | None = None
    """The whole epoch's length, for all ranks together. An older proxy does not say."""


def parse_plan(response: HTTPResponse) -> Plan:
    body = memoryview(response.read())
    (count,) = struct.unpack_from("<Q", body)
    ids, weights = array("I"), array("f")
    ids.frombytes(body[8 : 8 + 4 * count])
    weights.frombytes(body[8 + 4 * count :])
    if sys.byteorder == "big":
        ids.byteswap()
        weights.byteswap()
    headers = response.headers
    return Plan(
        epoch=int(headers["x-awning-epoch"]),
        ids=ids,
        weights=weights,
        padding=int(headers["x-awning-padding"]),
        policy=headers["x-awning-policy"],
        distinct=float(headers["x-awning-distinct"]),
        draws=int(headers["x-awning-draws"]) if "x-awning-draws" in headers else None,
    )
