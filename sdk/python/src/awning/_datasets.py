"""The base of the map-style datasets. They import no torch, and work with any loader."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, SupportsIndex

from ._client import Client, locate
from ._definition import source_fields
from ._errors import SampleError
from ._frames import read_ids
from ._index import index
from ._job import Job
from ._manifests import with_keys_of_column
from ._origins import Url

Held = Mapping[tuple[int, int], bytes | SampleError]
"""What a batch's request brought, by the `id` of a dataset and the index of a sample in it."""

_held: ContextVar[Held | None] = ContextVar("held", default=None)


@contextmanager
def holding(bodies: Held) -> Iterator[None]:
    """Have datasets take these bytes, so a subclass's `__getitem__` needs no request of its own."""
    token = _held.set(bodies)
    try:
        yield
    finally:
        _held.reset(token)


class Dataset:
    """The objects in a folder, each one sample, in the order of their keys.

    Args:
        url: `s3://bucket/folder`. After `awning.start`, also any other URL or a path.
        decode: Makes a sample from an object's key and bytes. Without it a sample is the bytes.
        keys: The objects' whole keys in the bucket, in place of a listing of the folder.
        manifest: An object in the bucket that lists them, in place of a listing.
        manifest_column: The column that has the keys, if the manifest is a CSV or Parquet table.
        suffixes: Only keys that end so, in any letter case.
        client: The proxy to use. By default `Client()`.
    """

    _index: Job
    _decode: Callable[[str, Any], Any] | None = None

    def __init__(
        self,
        url: Url,
        decode: Callable[[str, bytes], Any] | None = None,
        *,
        keys: Iterable[str] | None = None,
        manifest: str | None = None,
        manifest_column: str | None = None,
        suffixes: str | Iterable[str] | None = None,
        client: Client | None = None,
    ) -> None:
        self._decode = decode
        url = locate(url, client)
        source = source_fields(url, keys, manifest, suffixes, manifest_column=manifest_column)
        self._index_source(client, source)

    @property
    def keys(self) -> Sequence[str]:
        """The samples' keys, by index."""
        return self._index.keys

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: SupportsIndex) -> Any:
        if type(self).__getitem__ is Dataset.__getitem__:
            return self.__getitems__([index])[0]
        return self._read_samples(self._sample_ids([index]))[0]

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """Many samples in one request. `torch.utils.data.DataLoader` calls this by itself."""
        if type(self).__getitem__ is Dataset.__getitem__:
            return self._read_samples(self._sample_ids(indices))
        if len(self) != len(self._index) or _held.get() is not None:
            return [self[at] for at in indices]
        job, wanted = self._index, list(indices)
        ids = self._sample_ids(wanted)
        errors: dict[int, SampleError] = {}
        bodies = job._call(lambda: read_ids(job._transport, job._identity(), ids, job._key, errors))
        held = {(id(self), at): errors.get(at, body) for at, body in zip(ids, bodies, strict=True)}
        self._decoding_keys(ids)
        with holding(held):
            return [self[at] for at in wanted]

    def __add__(self, other: Any) -> Any:
        """A `ConcatDataset` of the two, as with PyTorch's datasets."""
        from torch.utils.data import ConcatDataset

        both: list[Any] = [self, other]
        return ConcatDataset(both)

    def __repr__(self) -> str:
        return f"<awning.{type(self).__name__} of {len(self)} samples>"

    def _index_source(self, client: Client | None, source: Mapping[str, Any]) -> None:
        self._index_client = client or Client()
        source = with_keys_of_column(self._index_client, source)
        self._adopt_index(self._find_samples(source))
        # No rule has changed for a list of objects, so there is no need to keep a long one.
        listed = source["format"] == "objects" and "keys" in source
        self._index_fields = None if listed else source

    def _find_samples(self, source: Mapping[str, Any]) -> Job:
        return index(self._index_client, source)

    def _adopt_index(self, found: Job) -> None:
        self._index = found

    def _revert(self, fingerprint: str) -> bool:
        """Take the samples that the first release found here, if they have this fingerprint."""
        if self._index_fields is None or not self._index._has_pieces:
            return False
        try:
            found = self._find_samples({**self._index_fields, "rules": 1})
        except ValueError:
            return False
        if found.fingerprint != fingerprint:
            return False
        self._adopt_index(found)
        return True

    def _sample_ids(self, indices: Iterable[SupportsIndex]) -> list[int]:
        valid = range(len(self._index))
        return [valid[at] for at in indices]

    def _read_samples(self, ids: Sequence[int]) -> list[Any]:
        held = _held.get()
        if held is None or not all((id(self), at) in held for at in ids):
            return self._samples(ids, self._index.read(ids))
        bodies = []
        for at in ids:
            body = held[id(self), at]
            if isinstance(body, SampleError):
                raise body
            bodies.append(body)
        return self._samples(ids, bodies)

    def _decoding_keys(self, ids: Sequence[int]) -> list[str]:
        """The keys that `decode` needs. Asking for a batch's at once saves later requests."""
        return self._index._lookup.take(ids) if self._decode else []

    def _samples(self, ids: Sequence[int], bodies: Sequence[bytes]) -> list[Any]:
        decode, keys = self._decode, self._decoding_keys(ids)
        if decode is None and type(self)._sample is Dataset._sample:
            return list(bodies)
        samples: list[Any] = []
        try:
            for sample_id, body in zip(ids, bodies, strict=True):
                sample = self._sample(sample_id, body)
                samples.append(decode(keys[len(samples)], sample) if decode else sample)
        except Exception as error:
            key = self._index._key(ids[len(samples)])
            problem = f"{type(error).__name__}: {error}"
            raise SampleError(f"cannot decode {key!r}: {problem}", key) from error
        return samples

    def _sample(self, sample_id: int, body: bytes) -> Any:
        """What `decode` is given."""
        return body
