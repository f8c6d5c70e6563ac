"""A borrower's orders, each kept until the home has applied it, and the pings that ask how far it has got."""

from collections import deque
from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Clock, Timer
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.compression import Compression, Run, carried_bytes
from meshbroker.federation.protocol.flow import Flow
from meshbroker.wire.amqp091.frames import FrameWriter
from meshbroker.wire.amqp091.methods import Method

_PING_EVERY_S: Final = 1.0
_URGENT_PING_EVERY_S: Final = 0.01
_ROUND_TRIP_SAMPLES: Final = 8


class Orders:
    def __init__(self, clock: Clock, compression: Compression) -> None:
        self.unapplied: deque[Method] = deque()
        self.urgent = False  # much memory waits for the home's answer
        self.pinged_at = 0.0
        self.flow = Flow(clock)
        self._clock = clock
        self._compression = compression
        self._writer: FrameWriter | None = None
        self._applied = 0
        self._listeners: list[tuple[int, Callable[[], None]]] = []  # each waits for so many to be applied
        self._awaiting_pong = False
        self._round_trips: deque[float] = deque(maxlen=_ROUND_TRIP_SAMPLES)
        self._timer = Timer(clock, self.ping)

    @property
    def count(self) -> int:
        return self._applied + len(self.unapplied)

    def add(self, order: Method, source: bytes = b"") -> None:
        self.unapplied.append(order)
        if self._writer is not None:
            self._write(self._writer, order, source)
            self.ping_soon()

    def restart(self, first: list[Method]) -> None:
        """For a new session, whose first orders say all that those of the last did."""
        self.unapplied = deque(first)
        self._applied = 0
        self._listeners = [(len(first), callback) for _, callback in self._listeners]

    def connect(self, writer: FrameWriter) -> None:
        self._writer = writer
        self.flow = Flow(self._clock)
        for order in self.unapplied:
            self._write(writer, order, b"")
        if self.unapplied:
            self.ping_soon()

    def _write(self, writer: FrameWriter, order: Method, source: bytes) -> None:
        if size_bytes := carried_bytes(order):
            order = self._compression.compress(order, b"", [Run(source, size_bytes)])
            self.flow.sent(carried_bytes(order))
        writer.method(0, order)

    def disconnect(self) -> None:
        self._writer = None
        self._timer.cancel()

    def when_applied(self, callback: Callable[[], None]) -> None:
        self._listeners.append((self.count, callback))
        self.ping()

    def release_listeners(self, through: int) -> None:
        listeners, self._listeners = self._listeners, []
        for count, callback in listeners:
            if count <= through:
                callback()
            else:
                self._listeners.append((count, callback))

    def ping_soon(self) -> None:
        if not self._awaiting_pong:
            self._timer.by(self.pinged_at + (_URGENT_PING_EVERY_S if self.urgent else _PING_EVERY_S))

    def ping(self) -> None:
        if self._writer is not None and not self._awaiting_pong:
            self._timer.cancel()
            self._awaiting_pong = True
            self.pinged_at = self._clock.now
            self._writer.method(0, protocol.Ping())

    def answered(self, applied: int) -> float:
        """Returns the round trip: the least, or loans that queue on the wire would ask for more loans."""
        self._awaiting_pong = False
        self._round_trips.append(self._clock.now - self.pinged_at)
        while self.unapplied and self._applied < applied:
            self.unapplied.popleft()
            self._applied += 1
        if self.unapplied:
            self.ping_soon()
        return min(self._round_trips)
