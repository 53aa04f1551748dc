"""What the processes of one launch agree on, through `torch.distributed` where it is running."""

import os
import secrets
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ._errors import AwningError
from ._place import place

T = TypeVar("T")

_tokens_taken: Counter[str] = Counter()


def _process_group() -> Any:
    """`torch.distributed` if it has been initialised. This never imports torch."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None


def awaits_process_group() -> bool:
    """Whether a launcher has started several ranks, and this one has not joined them yet."""
    return os.environ.get("WORLD_SIZE", "1") != "1" and _process_group() is None


def launch_token(label: str) -> str:
    """A new random token. Every rank's nth for `label` is the same, and none waits for another."""
    token = secrets.token_hex(6)
    dist = _process_group()
    if dist is None:
        return token
    _tokens_taken[label] += 1
    store = dist.distributed_c10d._get_default_store()
    return str(store.compare_set(f"awning/{label}/{_tokens_taken[label]}", "", token).decode())


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that share an epoch."""

    rank: int
    world: int

    @classmethod
    def find(cls, rank: int | None, world: int | None) -> "Ranks":
        """The given place, or else the process group's, or else alone."""
        if rank is None and world is None:
            dist = _process_group()
            return cls(dist.get_rank(), dist.get_world_size()) if dist else cls(0, 1)
        if rank is None or world is None or not 0 <= rank < world:
            raise ValueError(f"give both rank and world, with 0 <= rank < world: {rank=}, {world=}")
        return cls(rank, world)

    @property
    def connected(self) -> bool:
        """Whether there are other ranks, and a process group to reach them."""
        return self.world > 1 and _process_group() is not None

    def gather(self, value: T) -> dict[int, T]:
        """Each connected rank's `value`, by rank."""
        dist = _process_group()
        everyone: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(everyone, (self.rank, value))
        return dict(everyone)

    def meet(self, machine: str | None) -> list[dict[str, Any]] | None:
        """Wait for all ranks. Returns where each runs, unless a plan could make no use of it."""
        if not self.connected:
            return None
        places = self.gather(place(machine))
        apart = len({it["machine"] for it in places.values()}) > 1
        confined = any(it["node"] is not None for it in places.values())
        if len(places) < self.world or not (apart or confined):
            return None
        return [places[rank] for rank in range(self.world)]

    def lead(self, decide: Callable[[], T]) -> T:
        """Call `decide` in the group's first process, and give all its result or its error."""
        if not self.connected:
            return decide()
        dist = _process_group()
        outcome: list[Any] = [None]
        if dist.get_rank() == 0:
            try:
                outcome[0] = decide()
            except AwningError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome, src=0)
        if isinstance(outcome[0], AwningError):
            raise outcome[0]
        result: T = outcome[0]
        return result
