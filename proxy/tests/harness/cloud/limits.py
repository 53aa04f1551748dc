"""How slow an origin is, and the clocks that hold it to that."""

import math
from collections import Counter
from dataclasses import dataclass

# Timers fire late. A pipe may make up for this many seconds of that, and for no more idleness.
SLACK = 0.004


@dataclass(frozen=True)
class Limits:
    first_byte: float = 0
    """Seconds from a request to its answer."""
    listing_page: float = 0
    """The same for a page of a listing."""
    connection: float = math.inf
    """Bytes a second on each connection."""
    link: float = math.inf
    """Bytes a second on all connections together."""
    prefix_reads: float = math.inf
    """GETs and HEADs a second in one folder. The rest get `SlowDown`."""


INSTANT = Limits()
# S3 from within its region. From another region, the first byte takes 0.1 to 0.2 s.
CLOUD = Limits(first_byte=0.03, listing_page=0.15, connection=90e6, prefix_reads=5500)


class Pipe:
    """Carries so many bytes a second, in the order in which they are booked."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.free_at = 0.0

    def book(self, size: int, now: float) -> float:
        """Returns the time at which these bytes will have passed."""
        self.free_at = max(self.free_at, now - SLACK) + size / self.rate
        return self.free_at


class PrefixQuota:
    """Admits so many reads of each folder in each second of the clock."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.second = 0
        self.reads: Counter[str] = Counter()

    def take(self, key: str, now: float) -> bool:
        """Counts a read, and returns whether it is within the quota."""
        if int(now) != self.second:
            self.second = int(now)
            self.reads.clear()
        prefix = key.rpartition("/")[0]
        self.reads[prefix] += 1
        return self.reads[prefix] <= self.rate
