"""Waiting between attempts."""

import random
import time

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0
_jitter = random.SystemRandom()  # Leaves the trainer's seeded generator alone.


class Backoff:
    """Pauses that grow, for `patience` seconds counted from the first."""

    def __init__(self, patience: float = float("inf")) -> None:
        self.waits = 0
        self._patience = patience
        self._deadline: float | None = None
        self._pause = _FIRST_PAUSE

    def wait(self) -> bool:
        """Sleep before another attempt. False once the time is spent."""
        self.waits += 1
        if self._deadline is None:
            self._deadline = time.monotonic() + self._patience
        left = self._deadline - time.monotonic()
        if left <= 0:
            return False
        time.sleep(min(left, self._pause * _jitter.uniform(0.5, 1)))
        self._pause = min(_LONGEST_PAUSE, self._pause * 1.5)
        return True
