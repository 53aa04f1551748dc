"""The limit for anything that delivers bytes: one copy of them, from memory to memory."""

import time
from collections.abc import Callable, Sequence

import numpy as np

import awning

Read = Callable[[Sequence[int]], object]


def plain_copy(data: bytes, size: int, batch: int) -> Read:
    """One call that gathers the batch from huge pages, so no interpreter stands in its way."""
    source = np.frombuffer(awning.host_buffer(len(data)), np.uint8).reshape(-1, size)
    source.reshape(-1)[:] = np.frombuffer(data, np.uint8)
    target = np.frombuffer(awning.host_buffer(batch * size), np.uint8).reshape(-1, size)
    return lambda ids: source.take(ids, axis=0, out=target, mode="clip")


def copy_rates(bodies: list[bytes], rounds: int) -> list[float]:
    """Objects a CPU-second in each round, taken in a random order and about a MiB at a time."""
    size, count = len(bodies[0]), len(bodies)
    batch = min(count, max(1, 2**20 // size))
    copy, order = (
        plain_copy(b"".join(bodies), size, batch),
        np.random.default_rng(0).permutation(count),
    )
    batches = [order[at : at + batch].tolist() for at in range(0, count - batch + 1, batch)]

    def rate() -> float:
        began = time.process_time()
        for ids in batches:
            copy(ids)
        return batch * len(batches) / (time.process_time() - began)

    return [rate() for _ in range(1 + rounds)][1:]
