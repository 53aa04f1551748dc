"""Sending losses in the background, so that a training step waits for neither network nor GPU."""

import atexit
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from ._losses import Download, download

_LINGER_SECONDS = 0.1  # Minibatches that come this close together share a request.
_MOST_LOSSES = 65_536  # In one request.
_EXIT_SECONDS = 2.0

Deliver = Callable[[list[dict[str, list[Any]]]], None]
"""Sends minibatches, each with its `ids` and `losses`, and returns once they are accepted."""


class Reporter:
    """A queue of minibatches, and a thread that lives while the queue holds any."""

    def __init__(self, deliver: Deliver) -> None:
        self._deliver = deliver
        self._queue: deque[tuple[Download, Download]] = deque()
        self._lock = threading.Lock()
        self._hurry = threading.Event()
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None
        _reporters.add(self)

    def submit(self, ids: torch.Tensor, losses: torch.Tensor) -> None:
        """Queue one minibatch, or raise what an earlier one ran into."""
        self._raise_error()
        minibatch = (download(ids), download(losses))
        with self._lock:
            self._queue.append(minibatch)
            if self._thread is None:
                self._hurry.clear()
                self._thread = threading.Thread(target=self._run, name="awning", daemon=True)
                self._thread.start()

    def flush(self) -> None:
        """Return once the proxy has accepted all that was submitted."""
        self._wait(None)
        self._raise_error()

    def __reduce__(self) -> tuple[type["Reporter"], tuple[Deliver]]:
        return (Reporter, (self._deliver,))

    def _wait(self, timeout: float | None) -> None:
        if thread := self._thread:
            self._hurry.set()
            thread.join(timeout)

    def _raise_error(self) -> None:
        if error := self._error:
            self._error = None
            raise error

    def _run(self) -> None:
        while True:
            self._hurry.wait(_LINGER_SECONDS)
            with self._lock:
                if not self._queue:
                    self._thread = None
                    return
            try:
                self._send()
            except Exception as error:
                self._error = error
                self._queue.clear()  # Each request for them would wait out the timeout again.

    def _send(self) -> None:
        batches, count = [], 0
        while self._queue and count < _MOST_LOSSES:
            ids, losses = (finish() for finish in self._queue.popleft())
            batches.append({"ids": ids, "losses": losses})
            count += len(ids)
        self._deliver(batches)


_reporters: "weakref.WeakSet[Reporter]" = weakref.WeakSet()


@atexit.register
def _send_the_rest() -> None:
    for reporter in list(_reporters):
        reporter._wait(_EXIT_SECONDS)
