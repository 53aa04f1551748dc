"""Other stores' URLs and local paths, which a started proxy is asked to serve as buckets."""

import os
import re
from contextlib import closing
from pathlib import Path

from ._transport import Transport

Url = str | os.PathLike[str]

_WILDCARD = re.compile(r"[*{]")


def as_s3(url: Url, admin: str | None, timeout: float) -> str:
    """`url` as `s3://bucket/path`. `admin` is the admin socket of the proxy, if it has one."""
    text = os.fspath(url)
    if text[:5].lower() == "s3://":
        return text
    if admin is None:
        raise ValueError(
            f"expected a URL like s3://bucket/folder, not {text!r}. For a folder or another store, "
            "call awning.start() first, or give the proxy --bucket NAME=URL and read s3://NAME"
        )
    store, rest = (text, "") if "://" in text else _split_path(text)
    with closing(Transport(admin, None, None, timeout)) as transport:
        reply = transport.post_json("/buckets", {"url": store})
    return f"s3://{reply['bucket']}/{reply['path'] or rest}"


def _split_path(text: str) -> tuple[str, str]:
    """The deepest folder of a path or a pattern, and the rest."""
    path = folder = Path(text).expanduser().absolute()
    while not folder.exists() and _WILDCARD.search(str(folder)):
        folder = folder.parent
    if not folder.exists():
        raise FileNotFoundError(f"there is no {folder}; for a bucket, give s3://bucket/folder")
    if folder.is_file():
        path = folder.resolve()  # The proxy follows no link out of a folder.
        return str(path.parent), path.name
    return str(folder), "/".join(path.parts[len(folder.parts) :])
