"""The random state behind a caller's sampler, so that a resumed run draws the same later epochs.

The first epoch is drawn from PyTorch's global generator, as under PyTorch's loader. Later ones go
on from where that left off, so they do not depend on what else has used the generator since.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

RandomState = list[torch.Tensor]
"""The state of the global generator, and then those of the sampler's own."""


def capture(sampler: object) -> RandomState:
    return [torch.get_rng_state(), *(it.get_state() for it in _generators(sampler))]


@contextmanager
def drawing_from(sampler: object, state: RandomState | None, is_restored: bool) -> Iterator[None]:
    """Go on from `state`. The sampler's own generators are set only after a checkpoint."""
    if state is None:
        yield
        return
    if is_restored:
        for generator, saved in zip(_generators(sampler), state[1:], strict=False):
            generator.set_state(saved)
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(state[0])
        yield


def _generators(sampler: object) -> Iterator[torch.Generator]:
    """Those of the sampler, and of the samplers that it wraps."""
    while sampler is not None:
        generator = getattr(sampler, "generator", None)
        if isinstance(generator, torch.Generator):
            yield generator
        sampler = getattr(sampler, "sampler", None)
