"""A compact list of keys."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import overload


class Keys(Sequence[str]):
    """Keys in one buffer.

    Reading a list of strings writes their reference counts, so each forked worker would end up
    with its own copy of millions of them.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        self._text = "".join(keys).encode()
        self._bounds = array("Q", accumulate((len(key.encode()) for key in keys), initial=0))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        if index < 0:
            index = range(len(self))[index]
        return self._text[self._bounds[index] : self._bounds[index + 1]].decode()

    def __iter__(self) -> Iterator[str]:
        return (self._text[start:end].decode() for start, end in pairwise(self._bounds))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keys | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self)} keys: {', '.join(map(repr, self[:3]))}{', ...' * (len(self) > 3)}>"
