"""Progress lines, which a script sees without configuring `logging`."""

import logging
import sys

logger = logging.getLogger("awning")


def announce(message: str) -> None:
    """Log at INFO, or print where the program has no handler, since `logging` would drop it."""
    if logger.hasHandlers():
        logger.info(message)
    elif logger.level <= logging.INFO:
        print(f"awning: {message}", file=sys.stderr)
