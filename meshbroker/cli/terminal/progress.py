"""How far long work has come. It goes to standard error, so that the result stands alone."""

import time

from meshbroker.cli.terminal.failures import report

_FIRST_PAUSE_S = 0.02
_LAST_PAUSE_S = 0.25
_EVERY_S = 2.0


class Progress:
    """For a command that works in steps, or asks the node again and again. Quick work shows nothing."""

    def __init__(self) -> None:
        self._pause_s = _FIRST_PAUSE_S
        self._due = time.monotonic() + _EVERY_S / 2

    def show(self, state: str) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _EVERY_S
            report(state)

    def wait(self, state: str) -> None:
        self.show(state)
        time.sleep(self._pause_s)
        self._pause_s = min(2 * self._pause_s, _LAST_PAUSE_S)
