"""A client that reads as a training process does: plain GETs on one kept-alive connection."""

import random
from collections.abc import Sequence
from typing import Self

from samples import body_of

from harness import Proxy, Response


class Reader:
    """Checks every byte, and fails rather than reconnect."""

    def __init__(self, proxy: Proxy, seed: int = 0) -> None:
        self.client = proxy.s3
        self.rng = random.Random(seed)
        self.connection = self.client.connect()
        self.connection.connect()
        self.connection.auto_open = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def read(self, bucket: str, key: str, size: int) -> bool:
        """Returns whether the read hit."""
        path = f"/{bucket}/{key}"
        self.connection.request("GET", path, headers=self.client.sign("GET", path))
        response = Response.read(self.connection.getresponse()).ok()
        # Compared apart, so that a failure does not print megabytes.
        is_right = response.body == body_of(key, size)
        assert is_right, f"{key}: {response}"
        return response.source == "hit"

    def epoch(self, bucket: str, keys: Sequence[str], size: int) -> int:
        """Reads every key once, in a new random order, and returns how many hit."""
        return sum(self.read(bucket, key, size) for key in self.rng.sample(keys, len(keys)))
