"""A stand-in for a GPU's pace."""

import time


class Accelerator:
    """It takes `pace` samples a second, and works on a batch while the loop gets the next."""

    def __init__(self, pace: float) -> None:
        self._pace = pace
        self._began = self._free_at = time.monotonic()
        self._worked = 0.0

    def step(self, samples: int) -> None:
        now = time.monotonic()
        time.sleep(max(0, self._free_at - now))
        self._free_at = max(now, self._free_at) + samples / self._pace
        self._worked += samples / self._pace

    @property
    def seconds(self) -> float:
        return self._free_at - self._began

    @property
    def busy(self) -> float:
        return self._worked / self.seconds
