"""Lists of keys that hold no string for each sample."""

import operator
from abc import abstractmethod
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import overload

_PAGE = 4096
_MOST_RECENT = 65_536


class _Keys(Sequence[str]):
    @abstractmethod
    def _key(self, index: int) -> str: ...

    def take(self, indices: Sequence[int]) -> list[str]:
        return [self._key(index) for index in indices]

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return self.take(range(len(self))[index])
        return self._key(range(len(self))[index] if index < 0 else index)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Keys | list | tuple):
            return False
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<{len(self)} keys: {', '.join(map(repr, self[:3]))}{', ...' * (len(self) > 3)}>"


class Keys(_Keys):
    """Keys in one buffer.

    Reading a list of strings writes their reference counts, so each forked worker would end up
    with its own copy of millions of them.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        self._text = "".join(keys).encode()
        self._bounds = array("Q", accumulate((len(key.encode()) for key in keys), initial=0))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __iter__(self) -> Iterator[str]:
        return (self._text[start:end].decode() for start, end in pairwise(self._bounds))

    def _key(self, index: int) -> str:
        return self._text[self._bounds[index] : self._bounds[index + 1]].decode()


class RemoteKeys(_Keys):
    """Keys that only the proxy has. Those that were fetched lately are kept."""

    def __init__(self, count: int, fetch: Callable[[list[int]], list[str]]) -> None:
        self._count = count
        self._fetch = fetch
        self._recent: dict[int, str] = {}

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        for first in range(0, len(self), _PAGE):
            yield from self.take(range(len(self))[first : first + _PAGE])

    def take(self, indices: Sequence[int]) -> list[str]:
        """Many keys in few requests."""
        if len(self._recent) > _MOST_RECENT:
            self._recent = {}
        recent = self._recent
        unknown = [index for index in indices if index not in recent]
        for first in range(0, len(unknown), _PAGE):
            page = unknown[first : first + _PAGE]
            recent.update(zip(page, self._fetch(page), strict=True))
        return [recent[index] for index in indices]

    def _key(self, index: int) -> str:
        return self._recent.get(index) or self.take([range(len(self))[index]])[0]
