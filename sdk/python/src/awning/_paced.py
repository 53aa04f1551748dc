"""A paced plan, which the proxy makes as it is read. Whatever is asked for is frozen."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ._errors import AwningError
from ._job import Job
from ._order import Draws

# A piece should last about this many seconds, so that the plan can soon change course.
_SHORTEST, _LONGEST = 0.3, 1.0
_FEWEST, _FIRST, _MOST = 16, 128, 1 << 18


@dataclass
class HandedOut:
    """As much of the plan as this rank knows to be frozen."""

    stretches: str
    distinct: float = 1.0


def pieces(job: Job, saved: str, handed: HandedOut, fields: Mapping[str, Any]) -> Iterator[Draws]:
    """The rank's draws from `fields["start"]` on. `saved` is the plan, for a proxy that lost it."""
    start, count = fields["start"], _FIRST
    while start < len(job):
        request = {**fields, "start": start, "count": count, "stretches": handed.stretches}
        try:
            reply = job._plan_as_json(request)
        except AwningError as error:
            if error.code != "PlanDropped":
                raise
            reply = job._plan_as_json(request | {"plan": saved})
        handed.stretches, handed.distinct = reply["stretches"], reply["distinct"]
        began = time.monotonic()
        yield Draws(torch.tensor(reply["ids"]), torch.tensor(reply["weights"]))
        start += count * fields["world"]
        lasted = time.monotonic() - began
        if lasted < _SHORTEST:
            count = min(2 * count, _MOST)
        elif lasted > _LONGEST:
            count = max(count // 2, _FEWEST)
