"""A session's windows, which count transfer frames, and the deliveries that it sends through them."""

import struct
from collections import deque
from collections.abc import Callable
from typing import Final

from meshbroker.wire.amqp10.frames import FRAME_MAX, FrameWriter
from meshbroker.wire.amqp10.performatives import SERIAL, Flow, distance, required
from meshbroker.wire.body import Body, LargeBody
from meshbroker.wire.outbox import Outbox, Stream
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.typed import composite, uint

WINDOW: Final = (
    1 << 16
)  # what the peer may send. It is renewed unasked, as credit is what holds a sender back.

# A frame's size; its channel and handle, among constants; the delivery's id, and that again as its tag;
# the message format, `settled` and `more`. Later frames of a delivery repeat it all, as some clients need.
_TRANSFER: Final = struct.Struct(">I16sIHIBBB").pack
_PREFIX: Final = struct.Struct(">BBH7sIB").pack
_TRANSFER_BYTES: Final = 33


def transfer_prefix(channel: int, handle: int) -> bytes:
    return _PREFIX(2, 0, channel, b"\x00\x53\x14\xc0\x14\x06\x70", handle, 0x70)


class _Slice(Stream):
    def __init__(self, body: LargeBody, start: int, stop: int) -> None:
        super().__init__(stop - start)
        self._body = body
        self._stop = stop

    def make(self, parts: list[bytes], most_bytes: int, wake: Callable[[], None]) -> int:
        data = self._body.read(self._stop - self.left_bytes, min(most_bytes, self.left_bytes), wake)
        if data:
            parts.append(data)
            self.left_bytes -= len(data)
        return len(data)


class Unfinished:
    """A delivery of several frames."""

    def __init__(
        self,
        prefix: bytes,
        settled: bool,
        lead: bytes,
        body: Body,
        inserts: list[tuple[int, bytes]],
        done: Callable[[], None],
    ) -> None:
        self.id = 0
        self.prefix = prefix
        self.settled = settled
        self.done = done  # once its last frame is in the outbox
        self._parts: deque[tuple[Body, int, int]] = deque([(lead, 0, len(lead))])
        at = 0
        for offset, data in inserts:
            self._parts.extend([(body, at, offset), (data, 0, len(data))])
            at = offset
        self._parts.append((body, at, len(body)))
        self.left_bytes = sum([stop - start for _, start, stop in self._parts])

    def write(self, outbox: Outbox, size_bytes: int) -> None:
        self.left_bytes -= size_bytes
        while size_bytes:
            part, start, stop = self._parts.popleft()
            until = min(stop, start + size_bytes)
            if until < stop:
                self._parts.appendleft((part, until, stop))
            if isinstance(part, bytes):
                outbox.raw(part[start:until])
            elif until > start:
                outbox.stream(_Slice(part, start, until))
            size_bytes -= until - start


class Windows:
    """Deliveries are not interleaved: while one is `unfinished`, there is no room for another."""

    def __init__(self, writer: FrameWriter, channel: int) -> None:
        self.channel = channel
        self.next_id = 0  # the next delivery's
        self.unfinished: Unfinished | None = None
        self._writer = writer
        self._outbox = writer.outbox
        self._sent = 0
        self._remote_window = 0
        self._received = 0
        self._renew_at = 0

    @property
    def has_room(self) -> bool:
        return self._remote_window > 0 and self.unfinished is None

    def begun(self, begin: Composite) -> None:
        self._received = required(begin, 1, "next-outgoing-id")
        self._renew_at = self._received + WINDOW // 2
        self._remote_window = required(begin, 2, "incoming-window")

    def on_flow(self, flow: Flow) -> None:
        self._remote_window = flow.incoming_window - max(distance(flow.next_incoming_id, self._sent), 0)

    def on_transfer(self) -> None:
        self._received += 1
        if self._received >= self._renew_at:
            self.send_flow([])

    def send_flow(self, link_fields: list[bytes]) -> None:
        self._renew_at = self._received + WINDOW // 2
        fields = [uint(self._received & SERIAL), uint(WINDOW), uint(self._sent & SERIAL), uint(SERIAL >> 1)]
        self._writer.send(self.channel, composite(d.FLOW, fields + link_fields))

    def send_whole(self, prefix: bytes, settled: bool, lead: bytes, body: Body) -> bool:
        """There must be room. Returns False, and sends nothing, unless it fits one frame."""
        size_bytes = len(lead) + len(body)
        if not isinstance(body, bytes) or size_bytes > self._room_bytes:
            return False
        parts = self._outbox.open()
        parts.append(self._begin_frame(prefix, self._take_id(), settled, False, size_bytes))
        parts.append(lead)
        parts.append(body)
        self._outbox.unsent_bytes += _TRANSFER_BYTES + size_bytes
        return True

    def send(self, delivery: Unfinished) -> None:
        """There must be room."""
        delivery.id = self._take_id()
        self.unfinished = delivery
        self._send_frame(delivery)
        self.go_on()

    def go_on(self) -> None:
        """The outbox or the peer's window may have room again."""
        while self.unfinished is not None and self._remote_window > 0 and not self._outbox.full:
            self._send_frame(self.unfinished)

    def abort(self) -> None:
        """The unfinished delivery's link is about to be detached, which tells the peer enough."""
        self.unfinished = None

    @property
    def _room_bytes(self) -> int:
        return min(self._writer.frame_max, FRAME_MAX) - _TRANSFER_BYTES

    def _take_id(self) -> int:
        taken, self.next_id = self.next_id, (self.next_id + 1) & SERIAL
        return taken

    def _send_frame(self, delivery: Unfinished) -> None:
        size_bytes = min(delivery.left_bytes, self._room_bytes)
        more = size_bytes < delivery.left_bytes
        self._outbox.raw(self._begin_frame(delivery.prefix, delivery.id, delivery.settled, more, size_bytes))
        delivery.write(self._outbox, size_bytes)
        if not more:
            self.unfinished = None
            delivery.done()

    def _begin_frame(
        self, prefix: bytes, delivery_id: int, settled: bool, more: bool, size_bytes: int
    ) -> bytes:
        self._sent += 1
        self._remote_window -= 1
        flags = 0x41 if settled else 0x42, 0x41 if more else 0x42
        return _TRANSFER(
            _TRANSFER_BYTES + size_bytes, prefix, delivery_id, 0xA004, delivery_id, 0x43, flags[0], flags[1]
        )
