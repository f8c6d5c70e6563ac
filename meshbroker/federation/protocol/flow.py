"""Keeps the messages on their way over a link to about what it carries in a round trip, and a moment more.

The rest waits at the sender, where queues take turns and nothing else has to wait behind it. TCP cannot do
this: its buffers, and those of any proxy, take seconds of a narrow link's traffic.
"""

from collections import deque
from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import NEVER, Chore, Clock, Timer
from meshbroker.broker.context import Context
from meshbroker.broker.storage.bodies import PIECE_BYTES
from meshbroker.federation.protocol import methods as protocol
from meshbroker.wire.amqp091.methods import Method

SLICE_BYTES: Final = PIECE_BYTES // 2  # of a large body, at a time
MOST_STREAMS: Final = 32  # large bodies that take turns; others wait for one of these to end

_DELAY_S: Final = 0.2
_LEAST_BYTES: Final = 64 << 10
_FIRST_BYTES: Final = 128 << 10
_MOST_BYTES: Final = 32 << 20
_MOST_GROWTH: Final = 4
_TELL_BYTES: Final = 16 << 10
_ALARM_CHECK_S: Final = 0.05


class Flow:
    """The sending end, for one connection."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._sent_bytes = 0
        self._received_bytes = 0
        self._most_bytes = _FIRST_BYTES
        self._round_trip_s = NEVER
        self._marks: deque[tuple[int, float, int, bool]] = deque()

    @property
    def has_room(self) -> bool:
        return self._sent_bytes - self._received_bytes < self._most_bytes

    def sent(self, size_bytes: int) -> None:
        self._sent_bytes += size_bytes
        ahead_bytes = self._sent_bytes - self._received_bytes
        if ahead_bytes >= _TELL_BYTES:  # so much may have arrived long ago, untold
            least = self._most_bytes == _LEAST_BYTES
            self._marks.append((self._sent_bytes, self._clock.now, ahead_bytes - _TELL_BYTES, least))

    def received(self, size_bytes: int) -> None:
        self._received_bytes = min(size_bytes, self._sent_bytes)
        while self._marks and self._marks[0][0] <= size_bytes:
            through, sent_at, ahead_bytes, least = self._marks.popleft()
            if through == size_bytes:
                self._adjust(ahead_bytes, self._clock.now - sent_at, least)

    def _adjust(self, ahead_bytes: int, took_s: float, least: bool) -> None:
        """The link has carried so much in that time."""
        if least or took_s < self._round_trip_s:  # with so little on its way, any delay is the link's own
            self._round_trip_s = took_s
        aim_s = self._round_trip_s + _DELAY_S
        fitting_bytes = int(ahead_bytes * aim_s / max(took_s, aim_s / _MOST_GROWTH))
        if took_s > aim_s:
            self._most_bytes = max(fitting_bytes, _LEAST_BYTES)
        else:
            self._most_bytes = min(max(fitting_bytes, self._most_bytes), _MOST_BYTES)


class Arrivals:
    """The receiving end, for one connection. Only its silence holds pieces back."""

    def __init__(self, context: Context, send: Callable[[Method], None]) -> None:
        self._alarms = context.alarms
        self._send = send
        self._size_bytes = 0
        self._told_bytes = 0
        self._has_pieces = False
        self._closed = False
        self._at_end_of_turn = Chore(context.clock.last, self._tell)
        self._later = Timer(context.clock, self._tell)

    def add(self, size_bytes: int, is_piece: bool) -> None:
        self._size_bytes += size_bytes
        self._has_pieces = self._has_pieces or is_piece
        if self._size_bytes - self._told_bytes >= _TELL_BYTES:
            self._at_end_of_turn.schedule()

    def close(self) -> None:
        self._closed = True

    def _tell(self) -> None:
        if self._closed:
            return
        if self._has_pieces and self._alarms.memory_low:
            self._later.after(_ALARM_CHECK_S)
        else:
            self._told_bytes, self._has_pieces = self._size_bytes, False
            self._send(protocol.Received(size_bytes=self._size_bytes))
