"""A caller's lists, arrays and tensors, as the plain lists that JSON takes."""

import json
import operator
from collections.abc import Iterable, Mapping
from typing import Any


def id_list(ids: Any) -> list[int]:
    return list(map(operator.index, ids.tolist() if hasattr(ids, "tolist") else ids))


def float_list(values: Any, name: str) -> list[float]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, Iterable):
        raise ValueError(f'{name} must hold one value per sample, as reduction="none" gives')
    return list(map(float, values))


def report_json(job: Mapping[str, str], batches: Iterable[Mapping[str, Any]]) -> str:
    """The body of `/importance`.

    Nine digits keep a 32-bit loss exactly, and take a third of the time that `json` needs for 17.
    """
    texts = []
    for batch in batches:
        losses = ",".join(["%.9g"] * len(batch["losses"])) % tuple(batch["losses"])
        losses = losses.replace("nan", "NaN").replace("inf", "Infinity")
        texts.append(f'{{"ids":{json.dumps(batch["ids"])},"losses":[{losses}]}}')
    return f'{json.dumps(job).removesuffix("}")},"batches":[{",".join(texts)}]}}'


def key_list(keys: Iterable[str]) -> list[str]:
    if isinstance(keys, str):
        raise TypeError(f"expected a list of keys, not the one string {keys!r}")
    return list(keys)
