"""A caller's lists, arrays and tensors, as the plain lists that JSON takes."""

import operator
from collections.abc import Iterable
from typing import Any


def id_list(ids: Any) -> list[int]:
    return list(map(operator.index, ids.tolist() if hasattr(ids, "tolist") else ids))


def float_list(values: Any, name: str) -> list[float]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, Iterable):
        raise ValueError(f'{name} must hold one value per sample, as reduction="none" gives')
    return list(map(float, values))


def key_list(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str):
        raise TypeError(f"expected a list of keys, not the one string {keys!r}")
    return list(keys)
