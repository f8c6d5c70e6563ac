"""The frames that wait for one socket."""

import struct
from collections.abc import Callable
from typing import Final

from meshbroker.wire.amqp091.methods import Method

PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"
FRAME_METHOD: Final = 1
FRAME_HEADER: Final = 2
FRAME_BODY: Final = 3
FRAME_HEARTBEAT: Final = 8
FRAME_END: Final = 0xCE
FRAME_OVERHEAD: Final = 8
FRAME_MIN: Final = 4096
FRAME_MAX: Final = 131072
BASIC_CLASS: Final = 60

UNSENT_LIMIT_BYTES: Final = 1 << 20

_END: Final = b"\xce"
_FRAME: Final = struct.Struct(">BHI").pack
_END_AND_FRAME: Final = struct.Struct(">BBHI").pack
_END_AND_HEADER: Final = struct.Struct(">BBHIHHQ").pack
_DELIVER: Final = struct.Struct(">BHIHH").pack
_TAG: Final = struct.Struct(">Q?").pack


class Outbox:
    """Collects a turn's frames for one write, and counts them until they are written."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.frame_max = FRAME_MAX
        self.unsent_bytes = 0
        self.reply_bytes = 0  # the part that the peer asked for, and so could ask for without end
        self.used = False  # since the heartbeat last looked
        self._wake = wake
        self._parts: list[bytes] = []
        self._taken_bytes = 0
        self._taken_reply_bytes = 0
        self._on_written: list[Callable[[bool], None]] = []
        self._on_taken_written: list[Callable[[bool], None]] = []

    @property
    def full(self) -> bool:
        return self.unsent_bytes >= UNSENT_LIMIT_BYTES

    def raw(self, data: bytes) -> None:
        self._append(data)
        self.unsent_bytes += len(data)

    def heartbeat(self) -> None:
        self.raw(_FRAME(FRAME_HEARTBEAT, 0, 0) + _END)

    def method(self, channel: int, method: Method) -> None:
        """Send a reply or a request."""
        self.reply_bytes += self.push(channel, method)

    def push(self, channel: int, method: Method) -> int:
        """Send a method whose sender stops by itself while the outbox is full. Returns its size."""
        payload = method.encode()
        self.raw(_FRAME(FRAME_METHOD, channel, len(payload)) + payload + _END)
        return len(payload) + FRAME_OVERHEAD

    def content(self, channel: int, method: Method, properties: bytes, body: bytes) -> None:
        before = self.unsent_bytes
        payload = method.encode()
        self.raw(_FRAME(FRAME_METHOD, channel, len(payload)) + payload)
        self._content(channel, properties, body)
        self.reply_bytes += self.unsent_bytes - before

    def deliver(
        self,
        channel: int,
        consumer_tag: bytes,
        tag: int,
        redelivered: bool,
        address: bytes,
        properties: bytes,
        body: bytes,
    ) -> None:
        """basic.deliver, from parts that are encoded already."""
        size = 13 + len(consumer_tag) + len(address)
        self._append(_DELIVER(FRAME_METHOD, channel, size, BASIC_CLASS, 60))
        parts = self._parts
        parts.append(consumer_tag)
        parts.append(_TAG(tag, redelivered))
        parts.append(address)
        self.unsent_bytes += size + 7
        self._content(channel, properties, body)

    def when_written(self, callback: Callable[[bool], None]) -> None:
        """Report whether everything sent so far reached the socket."""
        self._on_written.append(callback)

    def take(self) -> bytes:
        """The next write. Call `written` before taking another."""
        data = b"".join(self._parts)
        self._parts = []
        self._taken_bytes = self.unsent_bytes
        self._taken_reply_bytes = self.reply_bytes
        self._on_taken_written = self._on_written
        self._on_written = []
        return data

    def written(self) -> None:
        self.unsent_bytes -= self._taken_bytes
        self.reply_bytes -= self._taken_reply_bytes
        self._taken_bytes = self._taken_reply_bytes = 0
        callbacks, self._on_taken_written = self._on_taken_written, []
        for callback in callbacks:
            callback(True)
        if self._parts:
            self._wake()

    def abandon(self) -> None:
        """The socket is gone."""
        callbacks = self._on_taken_written + self._on_written
        self._on_taken_written = []
        self._on_written = []
        self._parts = []
        for callback in callbacks:
            callback(False)

    def _append(self, data: bytes) -> None:
        if not self._parts:
            self.used = True
            self._wake()
        self._parts.append(data)

    def _content(self, channel: int, properties: bytes, body: bytes) -> None:
        """Follows a method frame that lacks only its end byte."""
        parts = self._parts
        size = len(body)
        parts.append(
            _END_AND_HEADER(FRAME_END, FRAME_HEADER, channel, 12 + len(properties), BASIC_CLASS, 0, size)
        )
        parts.append(properties)
        self.unsent_bytes += 21 + len(properties) + size
        step = self.frame_max - FRAME_OVERHEAD
        at = 0
        while at < size:
            piece = body if size <= step else body[at : at + step]
            parts.append(_END_AND_FRAME(FRAME_END, FRAME_BODY, channel, len(piece)))
            parts.append(piece)
            self.unsent_bytes += FRAME_OVERHEAD
            at += step
        parts.append(_END)
