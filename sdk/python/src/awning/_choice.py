"""Who orders the epochs, from the arguments that `DataLoader` and `Sampler` share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._definition import job_settings


@dataclass(frozen=True)
class Choice:
    """Who orders the epochs.

    The proxy does with `settings`, the fields of `/job`. Otherwise `batches` gives this rank's
    batches, of `batch_size` if that is known. With neither, the order is the dataset's.
    """

    settings: Mapping[str, Any] | None = None
    batches: Iterable[Sequence[int]] | None = None
    batch_size: int | None = None


def choose(
    sampling: str | None,
    params: Mapping[str, Any] | None,
    seed: int,
    epochs: int | None,
    shuffle: bool | None,
    batches: Iterable[Sequence[int]] | None,
    batch_size: int | None,
) -> Choice:
    if batches is None and (shuffle is None or shuffle):
        return Choice(job_settings(sampling or "policy", params, seed, epochs))
    if shuffle:
        raise ValueError("leave out shuffle=True: the sampler gives the order")
    if sampling is not None or params:
        own = "shuffle=False" if batches is None else "a sampler"
        raise ValueError(
            f"sampling= and params= have the proxy choose the order, but {own} gives your own. "
            "Leave out one or the other"
        )
    return Choice(None, batches, batch_size)
