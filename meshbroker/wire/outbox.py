"""The bytes that wait for one socket."""

from collections.abc import Callable
from typing import Final

UNSENT_LIMIT_BYTES: Final = 1 << 20


class Outbox:
    """Collects a turn's output for one write, and counts them until they are written."""

    def __init__(self, wake: Callable[[], None]) -> None:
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
        self.open().append(data)
        self.unsent_bytes += len(data)

    def open(self) -> list[bytes]:
        """For a writer that appends many small parts, and adds their size to `unsent_bytes`."""
        if not self._parts:
            self.used = True
            self._wake()
        return self._parts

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
