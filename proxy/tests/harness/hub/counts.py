"""What the Hub and its CDN were asked for."""

from dataclasses import dataclass


@dataclass
class Counts:
    """A request that gets a 429 counts only as `refused`."""

    api: int = 0
    resolves: int = 0
    # Requests that follow a small file's redirect. They use no quota.
    resolve_cache: int = 0
    refused: int = 0
    cdn_requests: int = 0
    # The bytes of files in the replies of both servers, even if a client hangs up early.
    bytes: int = 0
