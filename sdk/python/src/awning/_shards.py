"""Datasets whose files hold many samples each: tar shards, Parquet files and token files."""

import operator
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any

from . import _patterns, _tar
from ._client import Client, locate
from ._datasets import Dataset
from ._definition import source_fields, split_url
from ._errors import AwningError
from ._origins import Url
from ._rows import row_decoder

_COMPRESSED = (".tar.gz", ".tgz", ".tar.zst", ".tar.xz", ".tar.bz2")


class _Sharded(Dataset):
    def _index_files(
        self,
        url: Url,
        keys: Iterable[str] | None,
        manifest: str | None,
        suffixes: str | Iterable[str] | None,
        client: Client | None,
        **options: Any,
    ) -> None:
        """Index a folder, one file or a pattern, unless `keys` or `manifest` name the files."""
        url = locate(url, client)
        path = split_url(url)[1]
        is_named = keys is not None or manifest is not None
        if not is_named and _patterns.is_pattern(url):
            keys, suffixes = _patterns.expand(url, client), None
        elif not is_named and "." in path.rpartition("/")[2]:
            try:
                self._index_source(client, source_fields(url, [path], **options))
                return
            except AwningError as error:
                # It may be a folder all the same, such as the `table.parquet` that Spark writes.
                if error.code != "NoSuchKey" or path.lower().endswith(".tar"):
                    raise
        self._index_source(client, source_fields(url, keys, manifest, suffixes, **options))


class TarDataset(_Sharded):
    """The samples in WebDataset shards.

    Args:
        url: A folder of `.tar` shards, one shard, or a pattern: `s3://bucket/train-{000..146}.tar`.
        decode: Makes a sample from its key, `SHARD#SAMPLE`, and its members' bytes by lower-case
            extension, such as `{"jpg": ..., "cls": ...}`. Without it a sample is that dictionary.
        index: Where `awning index --to` wrote the shards' indexes, as `s3://bucket/folder`.

    The other arguments are those of `Dataset`, and choose the shards.
    """

    def __init__(
        self,
        url: Url,
        decode: Callable[[str, dict[str, bytes]], Any] | None = None,
        *,
        keys: Iterable[str] | None = None,
        manifest: str | None = None,
        manifest_column: str | None = None,
        suffixes: str | Iterable[str] | None = ".tar",
        index: str | None = None,
        client: Client | None = None,
    ) -> None:
        if str(url).lower().endswith(_COMPRESSED):
            raise ValueError(f"{url} is compressed, so its samples cannot be read one by one")
        self._decode = decode
        if suffixes == ".tar":
            # The proxy must see a compressed shard to refuse it, or it would go missing unnoticed.
            suffixes = (".tar", *_COMPRESSED)
        self._index_files(
            url,
            keys,
            manifest,
            suffixes,
            client,
            manifest_column=manifest_column,
            format="tar",
            index=index,
        )

    def _sample(self, sample_id: int, body: bytes) -> dict[str, bytes]:
        return _tar.members(body)


class ParquetDataset(_Sharded):
    """The rows of Parquet files, each a dictionary as pyarrow's `to_pylist` gives it.

    Args:
        url: A folder of Parquet files, one file, or a pattern.
        decode: Makes a sample from a row's key, `FILE#ROW`, and that dictionary.
        columns: The top-level columns to read, in this order. By default, all.

    The other arguments are those of `Dataset`, and choose the files.
    """

    def __init__(
        self,
        url: Url,
        decode: Callable[[str, dict[str, Any]], Any] | None = None,
        *,
        columns: Iterable[str] | None = None,
        keys: Iterable[str] | None = None,
        manifest: str | None = None,
        manifest_column: str | None = None,
        suffixes: str | Iterable[str] | None = None,
        client: Client | None = None,
    ) -> None:
        _require("pyarrow", "ParquetDataset")
        if isinstance(columns, str):
            raise TypeError(f"expected a list of columns, not the one string {columns!r}")
        chosen = None if columns is None else list(columns)
        if chosen == []:
            raise ValueError("columns is empty; leave it out to read every column")
        self._decode = decode
        self._index_files(
            url,
            keys,
            manifest,
            suffixes,
            client,
            manifest_column=manifest_column,
            format="parquet",
            columns=chosen,
        )
        self._schema: str = self._index._samples.reply["schema"]
        row_decoder(self._schema)

    def _sample(self, sample_id: int, body: bytes) -> Any:
        return row_decoder(self._schema)(body)


class TokenDataset(_Sharded):
    """Runs of `length` tokens, each a numpy array, from raw `.bin`, `.npy` or Megatron files.

    A sample never spans two files, and a shorter rest at the end of a file is left out.

    Args:
        url: A folder of token files, one file, or a pattern.
        length: The tokens in a sample.
        dtype: The tokens' type, such as `"uint16"`. It is needed where the file does not state it.
        stride: A sample starts every so many tokens. By default `length`.

    The other arguments are those of `Dataset`, and choose the files.
    """

    def __init__(
        self,
        url: Url,
        length: int,
        *,
        dtype: Any = None,
        stride: int | None = None,
        keys: Iterable[str] | None = None,
        manifest: str | None = None,
        manifest_column: str | None = None,
        suffixes: str | Iterable[str] | None = None,
        client: Client | None = None,
    ) -> None:
        numpy = _require("numpy", "TokenDataset")
        self.length = operator.index(length)
        self.stride = self.length if stride is None else operator.index(stride)
        if min(self.length, self.stride) < 1:
            raise ValueError(f"length and stride must be at least 1: {length=}, {stride=}")
        options: dict[str, Any] = {"length": self.length, "stride": self.stride}
        if dtype is not None:
            if numpy.dtype(dtype).str.startswith(">"):
                raise ValueError(f"tokens must be little-endian, which {dtype} is not")
            options["dtype"] = numpy.dtype(dtype).name
        self._index_files(
            url,
            keys,
            manifest,
            suffixes,
            client,
            manifest_column=manifest_column,
            format="tokens",
            **options,
        )
        self.dtype = numpy.dtype(self._index._samples.reply["dtype"]).newbyteorder("<")

    def _samples(self, ids: Sequence[int], bodies: Sequence[bytes]) -> list[Any]:
        import numpy

        # One copy for the whole batch makes the arrays writable, as PyTorch wants them.
        tokens = numpy.frombuffer(bytearray().join(bodies), self.dtype)
        return list(tokens.reshape(len(ids), self.length))


def _require(package: str, user: str) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise ImportError(f"awning.{user} needs {package}: pip install {package}") from error
