"""What an origin has been asked for."""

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
