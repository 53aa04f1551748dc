"""Patterns that name several files, with braces as `webdataset` takes them, and `*`."""

import re
from collections.abc import Iterator

from ._client import Client
from ._definition import split_url
from ._index import index

_INNERMOST_BRACES = re.compile(r"\{(\d+)\.\.(\d+)\}|\{([^{}]*,[^{}]*)\}")


def is_pattern(url: str) -> bool:
    return "::s3://" in url or "*" in url or _INNERMOST_BRACES.search(url) is not None


def expand(url: str, client: Client | None) -> list[str]:
    """The keys that `url` names, in its order. `::` joins patterns, which must share a bucket."""
    bucket = split_url(url)[0]
    keys: list[str] = []
    for pattern in re.split("::(?=s3://)", url):
        home, path = split_url(pattern)
        if home != bucket:
            raise ValueError(
                f"{url} names the buckets {bucket} and {home}; "
                "make a dataset of each, and join them with ConcatDataset"
            )
        # Nested braces give the outer choices once for each inner one.
        for choice in dict.fromkeys(_expand_braces(path)):
            keys += _match_stars(client, bucket, choice) if "*" in choice else [choice]
    return keys


def _match_stars(client: Client | None, bucket: str, path: str) -> list[str]:
    """`*` stands for any text within a name, and `**/` for any number of folders."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}
    parts = re.split(r"(\*\*/|\*\*|\*)", path)
    pattern = re.compile("".join(wildcards.get(part) or re.escape(part) for part in parts))
    listed = index(client, {"bucket": bucket, "format": "objects", "prefix": parts[0]})
    keys = list(filter(pattern.fullmatch, listed.keys))
    if not keys:
        raise ValueError(f"no file matches s3://{bucket}/{path}")
    return keys


def _expand_braces(path: str) -> Iterator[str]:
    """`a-{08..10}` as `a-08`, `a-09` and `a-10`, and `{a,b}` as `a` and `b`."""
    found = _INNERMOST_BRACES.search(path)
    if found is None:
        yield path
        return
    first, last, listed = found.groups()
    if listed is not None:
        choices = listed.split(",")
    elif int(first) <= int(last):
        choices = [f"{number:0{len(first)}}" for number in range(int(first), int(last) + 1)]
    else:
        raise ValueError(f"the range {found[0]} in {path} runs backwards")
    for choice in choices:
        yield from _expand_braces(path[: found.start()] + choice + path[found.end() :])
