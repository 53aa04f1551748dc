"""Shows how far a long indexing has come: as a bar on a terminal, and elsewhere in the log."""

import logging
import sys
import time
from collections.abc import Mapping
from typing import Any

from ._log import announce, logger

_BAR_SECONDS = 1.0
_LINE_SECONDS = 5.0
_BAR_WIDTH = 20
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    def __init__(self, bucket: str) -> None:
        self._bucket = bucket
        self._shown = time.monotonic()
        self._is_bar = sys.stderr.isatty() and logger.level <= logging.INFO
        self._has_drawn = False

    def show(self, reply: Mapping[str, Any]) -> None:
        """`reply` is what `/job` says while it indexes."""
        if time.monotonic() - self._shown < (_BAR_SECONDS if self._is_bar else _LINE_SECONDS):
            return
        self._shown = time.monotonic()
        text = f"{reply['indexed']:,} samples so far"
        if total := reply.get("shards"):
            done = reply["shards_done"]
            bar = "#" * (_BAR_WIDTH * done // total)
            text = f"[{bar:.<{_BAR_WIDTH}}] {done:,} of {total:,} files, {text}"
        text = f"indexing s3://{self._bucket}: {text}"
        if self._is_bar:
            self._has_drawn = True
            print(f"{_CLEAR_LINE}awning: {text}", end="", file=sys.stderr, flush=True)
        else:
            announce(text)

    def close(self) -> None:
        if self._has_drawn:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
