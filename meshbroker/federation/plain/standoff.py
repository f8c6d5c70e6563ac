"""Keeps a node from using up the delivery limit of messages that it cannot use.

A quorum queue counts each time that it takes a message back, at its consumer timeout or with a lost
connection, and drops the message at its limit. So what could not be used is not fetched again until
something has changed.
"""

from collections.abc import Callable
from typing import Final

from meshbroker.federation.outbound import HEARTBEAT_S

# By then the server has noticed that an earlier connection is dead, and taken back what that held.
LINGER_S: Final = 4.0 * HEARTBEAT_S
_NONE_CAN_PASS: Final = 1 << 62


class Standoff:
    """With one queue. It outlives connections."""

    def __init__(self) -> None:
        self.reason = ""  # why nothing is taken, while that is so
        self.wary = False  # then credit starts at 1 on each channel, and grows with what is used
        self.until: Callable[[], bool] | None = None  # another way for this one to end
        self._since = 0.0
        self._most_ready = 0
        self._passable = _NONE_CAN_PASS

    def begin(self, reason: str, now: float, passable: int = _NONE_CAN_PASS) -> None:
        """With `passable`, that many messages may be fetched again, for the sake of any behind them."""
        self.reason = reason
        self.until = None
        self._since = now
        self._most_ready = 0
        self._passable = passable

    def end(self) -> None:
        self.reason = ""

    def counted(self, ready: int, now: float) -> None:
        """A queue that has become shorter has lost its head, to a purge or another consumer."""
        emptied = not ready and now > self._since + LINGER_S
        relieved = self.until is not None and self.until()
        if emptied or relieved or not self._most_ready <= ready <= self._passable:
            self.end()
        self._most_ready = ready
