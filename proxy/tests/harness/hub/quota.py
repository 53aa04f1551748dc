"""The Hub's rate limits: so many requests of one class in each fixed window."""

import math
import time


class Quota:
    """The first request opens a window. All clients share it, whatever their tokens."""

    def __init__(self, name: str, limit: int, window: float) -> None:
        self.name = name
        self.limit = limit
        self.window = window
        self.left = limit
        self.ends = -math.inf

    def take(self) -> bool:
        now = time.monotonic()
        if now >= self.ends:
            self.left = self.limit
            self.ends = now + self.window
        if self.left == 0:
            return False
        self.left -= 1
        return True

    def headers(self) -> dict[str, str]:
        seconds = max(math.ceil(self.ends - time.monotonic()), 0)
        policy = f'"fixed window";"{self.name}";q={self.limit};w={math.ceil(self.window)}'
        return {"RateLimit": f'"{self.name}";r={self.left};t={seconds}', "RateLimit-Policy": policy}
