"""One end of a connection, as the code that owns the socket sees it."""

from typing import Final

from meshbroker.wire.outbox import FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD, Outbox
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import u16, u32

_FRAME_HEAD_BYTES: Final = 7
# `pulse` runs twice per heartbeat interval, and a peer is dead after two silent intervals.
_SILENT_PULSES: Final = 4
_OVERDUE_PULSES: Final = 3


class Endpoint:
    """Splits bytes into frames for a subclass, and joins `attention` when its socket has work.

    The socket's owner calls `receive` while `reading`, writes what `outbox.take()` gives and calls
    `written`, closes the socket once `finished`, and always ends with `lost`.
    """

    def __init__(self, attention: list["Endpoint"]) -> None:
        self.outbox = Outbox(self.ask_attention)
        self.finished = False
        self.wants_attention = False
        self._attention = attention
        self._partial = bytearray()
        self._needed_bytes = 0
        self.silent_pulses = 0
        self.frames = 0  # received so far

    @property
    def reading(self) -> bool:
        return True

    @property
    def silent(self) -> bool:
        """Whether the peer's heartbeat is overdue."""
        return self.silent_pulses >= _OVERDUE_PULSES

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def on_frame(self, kind: int, channel: int, data: bytes, start: int, stop: int) -> None:
        """Handle the frame whose payload is data[start:stop]."""
        raise NotImplementedError

    def written(self) -> None:
        self.outbox.written()

    def lost(self, reason: str) -> None:
        raise NotImplementedError

    def ask_attention(self) -> None:
        if not self.wants_attention:
            self.wants_attention = True
            self._attention.append(self)

    def finish(self) -> None:
        """Have the socket closed, after a last try at writing the outbox."""
        self.finished = True
        self.ask_attention()

    def pulse(self) -> bool:
        """Send a heartbeat if nothing else was sent. Returns whether the peer is alive."""
        if not self.outbox.used and not self.outbox.unsent_bytes:
            self.outbox.heartbeat()
        self.outbox.used = False
        self.silent_pulses += 1
        return self.silent_pulses <= _SILENT_PULSES

    def heard(self) -> None:
        self.silent_pulses = 0

    def split_frames(self, data: bytes) -> None:
        """Pass on each whole frame. An error from here means that the framing is lost for good."""
        self.heard()
        at = 0
        while self._needed_bytes:  # only the frame that spans two reads is copied
            piece = data[at : at + self._needed_bytes - len(self._partial)]
            at += len(piece)
            if len(self._partial) + len(piece) < self._needed_bytes:
                self._partial += piece
                return
            frame = b"".join([self._partial, piece])
            self._partial = bytearray()
            self._needed_bytes = 0
            self._split(frame, 0)
        self._split(data, at)

    def _split(self, data: bytes, at: int) -> None:
        end = len(data)
        while at < end and not self.finished:
            if end - at < _FRAME_HEAD_BYTES:
                self._keep(data[at:], _FRAME_HEAD_BYTES)
                return
            kind = data[at]
            size = u32(data, at + 3)
            if kind not in (FRAME_METHOD, FRAME_HEADER, FRAME_BODY, FRAME_HEARTBEAT):
                raise AmqpError(Code.FRAME_ERROR, f"unknown frame type {kind}")
            # Like RabbitMQ, forgive clients that leave the frame's own 8 bytes out of frame_max.
            if size > self.outbox.frame_max:
                raise AmqpError(
                    Code.FRAME_ERROR, f"a frame of {size} bytes is over frame_max, {self.outbox.frame_max}"
                )
            stop = at + _FRAME_HEAD_BYTES + size
            if stop >= end:
                self._keep(data[at:], stop + 1 - at)
                return
            if data[stop] != FRAME_END:
                raise AmqpError(Code.FRAME_ERROR, "a frame does not end with 0xCE")
            self.frames += 1
            channel = u16(data, at + 1)
            if kind != FRAME_HEARTBEAT:
                self.on_frame(kind, channel, data, at + _FRAME_HEAD_BYTES, stop)
            elif channel:
                raise AmqpError(Code.UNEXPECTED_FRAME, f"a heartbeat on channel {channel}")
            at = stop + 1

    def _keep(self, partial: bytes, needed_bytes: int) -> None:
        self._partial = bytearray(partial)
        self._needed_bytes = needed_bytes
