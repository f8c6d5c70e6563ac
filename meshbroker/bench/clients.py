"""The two ends of the load. Synchronous and with no I/O, so compiled with the core."""

import struct
from array import array
from collections import deque
from typing import Final

from meshbroker.bench.workload import STAMP_BYTES, BenchError
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import FRAME_BODY, FRAME_HEADER, FrameReader, FrameWriter
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.memory import Memory
from meshbroker.wire.outbox import Outbox
from meshbroker.wire.values.scalars import u32, u64

CHANNEL: Final = 1
_DELIVER: Final = 60 << 16 | 60
_STAMP: Final = struct.Struct(">QQ").pack
_ACK: Final = struct.Struct(">BHIHHQBB").pack


class Client:
    def __init__(self) -> None:
        self.writer = FrameWriter(Endpoint([], Memory(1 << 30)))
        self.outbox: Outbox = self.writer.outbox
        self._reader = FrameReader(self.writer)
        self.replies: deque[m.Method] = deque()
        self.now_us = 0

    def receive(self, data: bytes) -> None:
        frame = self._reader
        frame.feed(data)
        while frame.next():
            self.on_frame(frame.kind, frame.data, frame.start, frame.stop)

    def on_frame(self, kind: int, data: bytes, start: int, stop: int) -> None:
        self.on_method(m.decode(data[start:stop]))

    def on_method(self, method: m.Method) -> None:
        if isinstance(method, m.ConnectionClose | m.ChannelClose):
            raise BenchError(f"the broker said {method.text}")
        if isinstance(method, m.BasicCancel):
            raise BenchError("the queue was deleted")
        self.replies.append(method)


class Publisher(Client):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.sent = 0
        self.confirmed = 0
        self.nacked = 0
        self._answered = bytearray(count + 2)
        self._lowest_open = 1
        self._head = b""
        self._tail = b""

    def prepare(self, publish: m.BasicPublish, properties: bytes, filler: bytes) -> None:
        """Frame one message, to be repeated with a new stamp each time."""
        template = FrameWriter(Endpoint([], Memory(1 << 30)))
        template.frame_max = self.writer.frame_max
        template.content(CHANNEL, publish, properties, bytes(STAMP_BYTES) + filler)
        frames = template.outbox.take()
        stamp_at = 8 + len(publish.encode()) + 20 + len(properties) + 7
        self._head = frames[:stamp_at]
        self._tail = frames[stamp_at + STAMP_BYTES :]

    def publish(self, count: int) -> None:
        for number in range(self.sent, self.sent + count):
            self.outbox.raw(self._head)
            self.outbox.raw(_STAMP(number, self.now_us))
            self.outbox.raw(self._tail)
        self.sent += count

    def on_method(self, method: m.Method) -> None:
        if not isinstance(method, m.BasicAck | m.BasicNack):
            super().on_method(method)
            return
        last: int = method.tag
        if not 0 < last <= self.sent:
            raise BenchError("the broker confirmed a message that was never sent")
        first = self._lowest_open if method.multiple else last
        fresh = self._answered.count(0, first, last + 1)
        self._answered[first : last + 1] = b"\x01" * (last + 1 - first)
        self._lowest_open = self._answered.index(0, self._lowest_open)
        if isinstance(method, m.BasicAck):
            self.confirmed += fresh
        else:
            self.nacked += fresh


class Receiver(Client):
    """Acks each message by itself, as most applications do."""

    def __init__(self, count: int, filler: bytes) -> None:
        super().__init__()
        self.received = 0
        self.duplicated = 0
        self.damaged = 0
        self.reordered = 0
        self.latencies_us = array("q")
        self._seen = bytearray(count)
        self._count = count
        self._filler = filler
        self._newest = -1
        self._tag = 0
        self._missing_bytes = 0
        self._pieces: list[bytes] = []

    def on_frame(self, kind: int, data: bytes, start: int, stop: int) -> None:
        if kind == FRAME_BODY:
            self._missing_bytes -= stop - start
            if self._missing_bytes <= 0 and not self._pieces:
                self._check(data, start, stop)
                return
            self._pieces.append(data[start:stop])
            if self._missing_bytes <= 0:
                body = b"".join(self._pieces)
                self._pieces = []
                self._check(body, 0, len(body))
        elif kind == FRAME_HEADER:
            self._missing_bytes = u64(data, start + 4)
            if not self._missing_bytes:
                self._check(b"", 0, 0)
        elif u32(data, start) == _DELIVER:
            self._tag = u64(data, start + 5 + data[start + 4])
        else:
            super().on_frame(kind, data, start, stop)

    def _check(self, data: bytes, start: int, stop: int) -> None:
        whole = stop - start >= STAMP_BYTES and data[start + STAMP_BYTES : stop] == self._filler
        number = u64(data, start) if whole else self._count
        if number >= self._count:
            self.damaged += 1  # not acked, as it may be somebody else's
            return
        self.outbox.raw(_ACK(1, CHANNEL, 13, 60, 80, self._tag, 0, 0xCE))
        if self._seen[number]:
            self.duplicated += 1
            return
        self._seen[number] = 1
        self.received += 1
        self.latencies_us.append(self.now_us - u64(data, start + 8))
        if number < self._newest:
            self.reordered += 1
        else:
            self._newest = number
