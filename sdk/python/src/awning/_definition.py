"""From a caller's arguments to the fields of `/job`: which samples there are, and how to draw."""

import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ._lists import key_list


def split_url(url: str) -> tuple[str, str]:
    """The bucket and the path of `s3://bucket/path`. Keys are opaque, so nothing is decoded."""
    text = os.fspath(url)
    bucket, _, path = text[5:].partition("/")
    if text[:5].lower() != "s3://" or not bucket:
        raise ValueError(f"expected a URL like s3://bucket/folder, not {text!r}")
    return bucket, path


def folder(path: str) -> str:
    """`train` as the prefix `train/`, which leaves out `train-old/`."""
    return path if not path or path.endswith("/") else f"{path}/"


def source_fields(
    url: str,
    keys: Iterable[str] | None = None,
    manifest: str | None = None,
    suffixes: str | Iterable[str] | None = None,
    format: str = "objects",
    **options: Any,
) -> dict[str, Any]:
    bucket, path = split_url(url)
    fields: dict[str, Any] = {"bucket": bucket, "format": format}
    if keys is not None and manifest is not None:
        raise ValueError("give keys or a manifest, not both")
    if keys is not None:
        fields["keys"] = key_list(keys)
    elif manifest is not None:
        home, key = split_url(manifest) if manifest.startswith("s3://") else (bucket, manifest)
        if home != bucket:
            raise ValueError(f"the manifest {manifest} must be in the samples' bucket, {bucket}")
        fields["manifest"] = key
    else:
        fields["prefix"] = folder(path)
    if suffixes is not None:
        fields["suffixes"] = [suffixes] if isinstance(suffixes, str) else list(suffixes)
    return fields | {name: value for name, value in options.items() if value is not None}


def job_settings(
    sampling: str, params: Mapping[str, Any] | None, seed: int, epochs: int | None
) -> dict[str, Any]:
    """The fields of `/job` that say how to sample."""
    settings: dict[str, Any] = {"sampling": sampling, "seed": operator.index(seed)}
    if params:
        settings["params"] = dict(params)
    if epochs is not None:
        settings["epochs"] = operator.index(epochs)
    return settings
