"""What waits to be written to one socket."""

from collections.abc import Callable
from typing import Final

from meshbroker.wire.body import BodyLost
from meshbroker.wire.memory import Holding, Memory

UNSENT_LIMIT_BYTES: Final = 1 << 20
_WORTH_A_PART_BYTES: Final = 2048  # below this average, one copy is quicker than a write of many parts


class Stream:
    """Output that is made only as the socket takes it, so that a stalled peer holds none of the rest."""

    def __init__(self, left_bytes: int) -> None:
        self.left_bytes = left_bytes  # less whatever frames them

    def make(self, parts: list[bytes], most_bytes: int, wake: Callable[[], None]) -> int:
        """Add to `parts`, and return how many bytes. If none, `wake` follows."""
        raise NotImplementedError


class _Stretch:
    """A stream, and the output before it."""

    def __init__(self, parts: list[bytes], on_written: list[Callable[[bool], None]], stream: Stream) -> None:
        self.parts = parts
        self.on_written = on_written
        self.stream = stream


class Outbox:
    """Collects a turn's output for one write, and counts it until it is written."""

    def __init__(self, memory: Memory, wake: Callable[[], None], lose: Callable[[str], None]) -> None:
        self.unsent_bytes = 0
        self.reply_bytes = 0  # the part that the peer asked for, and so could ask for without end
        self.used = False  # since the heartbeat last looked
        self.starved = False  # whether the socket is waiting for the store
        self._memory = memory
        self._holding = Holding(memory)
        self._wake = wake
        self._lose = lose
        self._stretches: list[_Stretch] = []
        self._parts: list[bytes] = []  # after those
        self._unmade_bytes = 0
        self._taken_bytes = 0
        self._taken_reply_bytes = 0
        self._on_written: list[Callable[[bool], None]] = []
        self._on_taken_written: list[Callable[[bool], None]] = []

    @property
    def full(self) -> bool:
        self.count()
        return self.unsent_bytes >= self._memory.allowance(UNSENT_LIMIT_BYTES)

    @property
    def streaming(self) -> bool:
        """Whether `take` has left something behind."""
        return len(self._stretches) > 0

    def raw(self, data: bytes) -> None:
        self.open().append(data)
        self.unsent_bytes += len(data)
        self.count()

    def open(self) -> list[bytes]:
        """For a writer that appends many small parts, and adds their size to `unsent_bytes`."""
        if not self._parts:
            self.used = True
            self._wake()
        return self._parts

    def stream(self, stream: Stream) -> None:
        self._stretches.append(_Stretch(self.open(), self._on_written, stream))
        self._parts = []
        self._on_written = []
        self.unsent_bytes += stream.left_bytes
        self._unmade_bytes += stream.left_bytes

    def when_written(self, callback: Callable[[bool], None]) -> None:
        """Report whether everything sent so far reached the socket."""
        self._on_written.append(callback)

    def take(self) -> bytes:
        """The next write. Call `written` before taking another."""
        return b"".join(self.take_parts())

    def take_parts(self) -> list[bytes]:
        """As `take`, for a writer that can gather. Large bodies are then not copied."""
        parts: list[bytes] = []
        try:
            finished = self._take_stretches(parts)
        except BodyLost:
            self._lose("a message on its way there is damaged in the store")
            return []
        if finished:
            parts = parts + self._parts if parts else self._parts
            self._parts = []
            self._taken_reply_bytes = self.reply_bytes
            if self._on_written:
                self._on_taken_written += self._on_written
                self._on_written = []
        if parts and self.unsent_bytes - self._unmade_bytes < len(parts) * _WORTH_A_PART_BYTES:
            parts = [b"".join(parts)]
        size_bytes = 0
        for part in parts:
            size_bytes += len(part)
        self._taken_bytes += size_bytes
        self.count()
        return parts if size_bytes else []

    def written(self) -> None:
        self.unsent_bytes -= self._taken_bytes
        self.reply_bytes = min(self.reply_bytes - self._taken_reply_bytes, self.unsent_bytes)
        self._taken_bytes = self._taken_reply_bytes = 0
        self.count()
        callbacks, self._on_taken_written = self._on_taken_written, []
        for callback in callbacks:
            callback(True)
        if self._parts or self._stretches:
            self._wake()

    def abandon(self) -> None:
        """The socket is gone."""
        between = [callback for stretch in self._stretches for callback in stretch.on_written]
        callbacks = self._on_taken_written + between + self._on_written
        self._on_taken_written = []
        self._on_written = []
        self._stretches = []
        self._parts = []
        self._holding.close()
        for callback in callbacks:
            callback(False)

    def _take_stretches(self, parts: list[bytes]) -> bool:
        """Returns whether none is left."""
        room_bytes = self._memory.allowance(UNSENT_LIMIT_BYTES)
        while self._stretches:
            stretch = self._stretches[0]
            parts += stretch.parts
            self._on_taken_written += stretch.on_written
            stretch.parts, stretch.on_written = [], []
            stream = stretch.stream
            while stream.left_bytes:
                left_bytes = stream.left_bytes
                made_bytes = stream.make(parts, room_bytes, self._wake) if room_bytes > 0 else 0
                self.starved = not made_bytes and room_bytes > 0
                if not made_bytes:
                    return False
                room_bytes -= made_bytes
                self._unmade_bytes -= left_bytes - stream.left_bytes
                self.unsent_bytes += made_bytes - (left_bytes - stream.left_bytes)
            del self._stretches[0]
        return True

    def count(self) -> None:
        """Bring the memory account up to date. Deliveries leave that to the next look at `full`."""
        self._holding.add(self.unsent_bytes - self._unmade_bytes - self._holding.size_bytes)
