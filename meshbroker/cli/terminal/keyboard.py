"""Single key presses."""

import os
import select
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def keyboard() -> Iterator[Callable[[float], bytes | None]]:
    """Yields a function that waits so many seconds for a key. Nothing is echoed meanwhile."""
    if sys.stdin is None or not sys.stdin.isatty():
        yield time.sleep
        return
    saved = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield _wait_for_key
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, saved)


def _wait_for_key(timeout_s: float) -> bytes | None:
    if not select.select([sys.stdin], [], [], timeout_s)[0]:
        return None
    return os.read(sys.stdin.fileno(), 1) or b"q"  # a terminal that has gone would be readable for ever
