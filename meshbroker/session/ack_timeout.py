"""The optional limit on how long a delivery may stay unacknowledged."""

from collections import deque
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Timer
from meshbroker.wire.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.session.channel import Channel

_CHECKS: Final = 8  # per timeout


class AckTimeout:
    """Notes the newest tag at each check, so that a delivery needs no time of its own."""

    def __init__(self, channel: "Channel", timeout_s: float) -> None:
        self._channel = channel
        self._timeout_s = timeout_s
        self._tags: deque[int] = deque([0] * _CHECKS)
        self.timer = Timer(channel.clock, self._check)
        self.timer.after(timeout_s / _CHECKS)

    def _check(self) -> None:
        consuming = self._channel.consuming
        overdue = self._tags.popleft()
        self._tags.append(consuming.last_tag)
        if consuming.unacked and next(iter(consuming.unacked)) <= overdue:
            reason = f"delivery acknowledgement timed out: limits.ack_timeout_s is {self._timeout_s:g}"
            self._channel.fail(AmqpError(Code.PRECONDITION_FAILED, reason), 0)
        else:
            self.timer.after(self._timeout_s / _CHECKS)
