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

# What may queue on the way: a time, and some bytes, by which links that share a line come to equal shares.
_QUEUED_S: Final = 0.1
_QUEUED_BYTES: Final = 48 << 10
# While it is slow, the link is let run empty now and then, to see how much of that is not this end's doing.
_PROBE_EVERY_S: Final = 10.0
_MOST_LONGER_S: Final = 0.4  # or links that share a line would outbid each other for ever
_FIRST_GROWTH: Final = 3.0  # in a round trip, until the link has been full
_LATER_GROWTH: Final = 1.3
_CLOCK_DRIFT: Final = 0.0002
_IDLE_S: Final = 5.0
_LEAST_BYTES: Final = 64 << 10
_FIRST_BYTES: Final = 128 << 10
_MOST_BYTES: Final = 32 << 20
_TELL_BYTES: Final = 16 << 10
_ALARM_CHECK_S: Final = 0.05


class _Mark:
    def __init__(self, through_bytes: int, at: float, ahead_bytes: int, is_probe: bool) -> None:
        self.is_probe = is_probe
        self.through_bytes = through_bytes
        self.at = at
        self.ahead_bytes = ahead_bytes  # that were surely still on their way


class Flow:
    """The sending end, for one connection."""

    def __init__(self, clock: Clock) -> None:
        self.streams = MOST_STREAMS  # how many large bodies may go on
        self._clock = clock
        self._sent_bytes = 0
        self._received_bytes = 0
        self._most_bytes = _FIRST_BYTES
        # What the way there takes when empty, and the least that it ever took; plus the clocks' difference.
        self._way_s = self._least_way_s = NEVER
        self._growth = _FIRST_GROWTH
        self._probing = False
        self._probe_at = clock.now + _PROBE_EVERY_S
        self._adjusted_at = clock.now
        self._marks: deque[_Mark] = deque()

    @property
    def has_room(self) -> bool:
        return self._sent_bytes - self._received_bytes < (_TELL_BYTES if self._probing else self._most_bytes)

    def sent(self, size_bytes: int) -> None:
        self._sent_bytes += size_bytes
        ahead_bytes, now = self._sent_bytes - self._received_bytes, self._clock.now
        if ahead_bytes >= _TELL_BYTES:  # so much may have arrived long ago, untold
            was_empty = ahead_bytes - size_bytes < _TELL_BYTES
            if was_empty and now > self._adjusted_at + _IDLE_S:  # the link may have changed
                self._most_bytes, self._growth = min(self._most_bytes, _FIRST_BYTES), _FIRST_GROWTH
            is_probe = self._probing and was_empty
            self._probing = self._probing and not is_probe
            self._marks.append(_Mark(self._sent_bytes, now, ahead_bytes - _TELL_BYTES, is_probe))

    def received(self, received: protocol.Received) -> None:
        self.streams = min(received.streams, MOST_STREAMS)
        self._received_bytes = min(received.size_bytes, self._sent_bytes)
        while self._marks and self._marks[0].through_bytes <= received.size_bytes:
            mark = self._marks.popleft()
            way_s = received.clock_ms / 1000 - mark.at
            if mark.is_probe:
                self._way_s = min(way_s, self._least_way_s + _MOST_LONGER_S)
            if mark.through_bytes == received.size_bytes:
                self._adjust(mark.ahead_bytes, self._clock.now - mark.at, way_s)

    def _adjust(self, ahead_bytes: int, took_s: float, way_s: float) -> None:
        """The link has carried so much in that round trip. A queue on the way back does not count."""
        now = self._clock.now
        self._least_way_s = min(self._least_way_s + _CLOCK_DRIFT * (now - self._adjusted_at), way_s)
        self._way_s = min(self._way_s, way_s)
        self._adjusted_at = now
        queued_s = min(way_s - self._way_s, took_s)
        growth = (took_s - queued_s + _QUEUED_S) / max(took_s, _QUEUED_S / _FIRST_GROWTH)
        if queued_s < _QUEUED_S / 2:  # or a far link would take long to fill
            growth = max(self._growth, min(growth, _FIRST_GROWTH))
        elif queued_s > _QUEUED_S:
            self._growth = _LATER_GROWTH
        fitting_bytes = max(int(ahead_bytes * growth) + _QUEUED_BYTES, _LEAST_BYTES)
        if queued_s <= _QUEUED_S:
            fitting_bytes = max(fitting_bytes, self._most_bytes)
        elif now >= self._probe_at:
            self._probing, self._probe_at = True, now + max(_PROBE_EVERY_S, 20 * took_s)
        self._most_bytes = min(fitting_bytes, _MOST_BYTES)


class Arrivals:
    """The receiving end, for one connection."""

    def __init__(self, context: Context, send: Callable[[Method], None]) -> None:
        self._clock = context.clock
        self._alarms = context.alarms
        self._journal = context.journal
        self._send = send
        self._size_bytes = 0
        self._told_bytes = 0
        self._told_streams = MOST_STREAMS
        self._closed = False
        self._at_end_of_turn = Chore(context.clock.last, self._tell)
        self._later = Timer(context.clock, self._tell)

    def add(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        if size_bytes and self._size_bytes - self._told_bytes >= _TELL_BYTES:
            self._at_end_of_turn.schedule()

    def close(self) -> None:
        self._closed = True

    def _tell(self) -> None:
        if self._closed:
            return
        streams = MOST_STREAMS
        if self._alarms.memory_low:  # pieces need no credit. On a full disk, only whole bodies leave memory
            streams = 0 if self._journal.refusal is None else 1
            self._later.after(_ALARM_CHECK_S)
        if self._size_bytes > self._told_bytes or streams != self._told_streams:
            self._told_bytes, self._told_streams = self._size_bytes, streams
            self._send(
                protocol.Received(
                    size_bytes=self._size_bytes, streams=streams, clock_ms=int(self._clock.now * 1000)
                )
            )
