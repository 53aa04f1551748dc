"""What an origin has been asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass


@dataclass
class Counts:
    """Subtract an earlier reading from a later one to get what happened between them."""

    gets: int = 0
    heads: int = 0
    listings: int = 0
    puts: int = 0
    slowdowns: int = 0
    """The requests that were refused, which count under no other name."""
    bytes: int = 0
    """Of objects, as far as they were sent."""

    @property
    def requests(self) -> int:
        return self.gets + self.heads + self.listings + self.puts + self.slowdowns

    def __sub__(self, earlier: "Counts") -> "Counts":
        pairs = zip(astuple(self), astuple(earlier), strict=True)
        return Counts(*(now - then for now, then in pairs))


@dataclass(frozen=True)
class Peaks:
    """The most that were under way at one moment, since the last reading."""

    requests: int
    connections: int


class Gauge:
    def __init__(self) -> None:
        self.now = self.most = 0

    @contextmanager
    def raised(self) -> Iterator[None]:
        self.now += 1
        self.most = max(self.most, self.now)
        try:
            yield
        finally:
            self.now -= 1

    def take_peak(self) -> int:
        most, self.most = self.most, self.now
        return most
