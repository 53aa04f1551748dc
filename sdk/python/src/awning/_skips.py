"""The samples that `on_error="skip"` has left out, and the limit on them."""

from collections.abc import Iterable

from ._errors import SampleError
from ._log import logger

# This many may always fail in a pass, however few samples it has.
_ALWAYS_ALLOWED = 10
# The share is taken of at least this many draws, so that a bad start does not end a long pass.
_FEWEST_DRAWS = 1000


class Skips:
    def __init__(self, most: float) -> None:
        if not 0 <= most <= 1:
            raise ValueError(f"max_skipped is a share from 0 to 1, not {most}")
        self.keys: dict[str, None] = {}
        self._most = most
        self._floor = self._draws = self._failures = 0
        self._latest: SampleError | None = None

    def begin_pass(self, draws: int) -> None:
        """`draws` is about how many this rank will take."""
        self._floor = min(draws, _FEWEST_DRAWS)
        self._draws = self._failures = 0

    def count(self, draws: int, errors: Iterable[SampleError]) -> None:
        self._draws += draws
        for error in errors:
            self._failures += 1
            self._latest = error
            if error.key not in self.keys:
                self.keys[error.key] = None
                logger.warning("left a sample out: %s", error)
        if self._failures > max(_ALWAYS_ALLOWED, self._most * max(self._draws, self._floor)):
            self.give_up()

    def give_up(self) -> None:
        assert self._latest is not None
        raise SampleError(
            f"{self._failures:,} of the {self._draws:,} samples read in this pass have failed, "
            f"which is over max_skipped={self._most}. The latest: {self._latest}",
            self._latest.key,
            self._latest.status,
        )

    def end_pass(self, is_whole: bool) -> None:
        """A whole epoch in which nothing could be read is a fault, however short it was."""
        if is_whole and 0 < self._failures == self._draws:
            self.give_up()
