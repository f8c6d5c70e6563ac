"""Compresses the methods that carry messages, where that pays.

A *source* is the exchange that a message was published to, or its queue if that is the default one.
A method's bytes are *runs* from one source each. A source's runs make one *section*, which is compressed
alone and with a fresh context. So what one source's messages hold never changes the size of another's.
"""

import struct
from typing import Final

from meshbroker import zstd
from meshbroker.broker.base.clock import BYTES_PER_STEP
from meshbroker.broker.context import Context
from meshbroker.federation.protocol import methods as protocol
from meshbroker.wire.amqp091.frames import FRAME_MAX
from meshbroker.wire.amqp091.methods import Method, decode
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import u16, u32
from meshbroker.wire.values.tables import Table

FEATURE: Final = "zstd"
# With the size of a read, this bounds a turn's work and memory. What shrinks further is padded.
MOST_RATIO: Final = 16

_LEAST_BYTES: Final = 256
_LEAST_SAVING_DIVISOR: Final = 8
_MOST_REST: Final = 32  # times the size of the section that did not shrink
_MOST_RESTING: Final = 1024
_BURST_S: Final = 0.125
_RUN: Final = struct.Struct(">HI").pack
_RUN_BYTES: Final = 6
_SIZE_BYTES: Final = 4


def source_of(address: bytes) -> bytes:
    return address[: 1 + address[0]] if address[0] else address


def carried_bytes(method: Method) -> int:
    """What both ends count of it, to pace the link."""
    if isinstance(method, protocol.Compressed):
        return len(method.runs) + len(method.sections)
    if isinstance(method, protocol.Lend):
        return len(method.records)
    if isinstance(method, protocol.Piece):
        return len(method.data)
    return len(method.record) if isinstance(method, protocol.Reply) else 0


class Run:
    def __init__(self, source: bytes, size_bytes: int) -> None:
        self.source = source
        self.size_bytes = size_bytes


class Runs:
    """Whose the bytes of a batch are."""

    def __init__(self) -> None:
        self._runs: list[Run] = []
        self._address = b""

    def add(self, address: bytes, size_bytes: int) -> None:
        if address != self._address:
            self._address = address
            source = source_of(address)
            if not self._runs or self._runs[-1].source != source:
                self._runs.append(Run(source, 0))
        self._runs[-1].size_bytes += size_bytes

    def take(self, size_bytes: int) -> list[Run]:
        """Those of the batch's next frame."""
        for index, run in enumerate(self._runs):
            if run.size_bytes > size_bytes:
                run.size_bytes -= size_bytes
                taken, self._runs = self._runs[:index], self._runs[index:]
                return [*taken, Run(run.source, size_bytes)] if size_bytes else taken
            size_bytes -= run.size_bytes
        return self._runs


class _Rest:
    """A source that has not shrunk is left alone for so many of its bytes, and for more each time."""

    def __init__(self) -> None:
        self.times = 1
        self.left_bytes = 0


class Compression:
    """One end of a link."""

    def __init__(self, context: Context) -> None:
        self.on = False  # for the present connection
        self.saved_bytes = 0  # in both directions
        self._clock = context.clock
        self._bytes_per_s = context.limits.compress_bytes_per_s
        self._allowed_bytes = 0.0
        self._allowed_at = 0.0
        self._resting: dict[bytes, _Rest] = {}

    @property
    def features(self) -> Table:
        """What this end names on attaching."""
        return {FEATURE: True} if self.on else {}

    def agree(self, wanted: bool) -> None:
        self.on = wanted and self._bytes_per_s > 0 and zstd.is_available()

    def compress(self, method: Method, want: bytes, runs: list[Run]) -> Method:
        """Itself, unless this pays. `runs` cover its messages; its other fields go with the first."""
        size_bytes = carried_bytes(method)
        if not self.on or size_bytes < _LEAST_BYTES or self._is_fast(size_bytes):
            return method
        sizes: dict[bytes, int] = {}
        for run in runs:
            sizes[run.source] = sizes.get(run.source, 0) + run.size_bytes
        tried = {source for source, size in sizes.items() if self._is_due(want + source, size)}
        if not tried:
            return method
        plain = method.encode()
        runs[0].size_bytes += len(plain) - size_bytes
        numbers = {source: number for number, source in enumerate(sizes)}
        parts: list[list[bytes]] = [[] for _ in sizes]
        at = 0
        for run in runs:
            parts[numbers[run.source]].append(plain[at : at + run.size_bytes])
            at += run.size_bytes
        sections: list[bytes] = []
        for source, number in numbers.items():
            section = b"".join(parts[number])
            if source in tried:
                section = self._shrink(want + source, section)
            sections += [len(section).to_bytes(_SIZE_BYTES), section]
        compressed = protocol.Compressed(
            runs=b"".join([_RUN(numbers[run.source], run.size_bytes) for run in runs]),
            sections=b"".join(sections).ljust(len(plain) // MOST_RATIO + 1, b"\0"),
        )
        saved_bytes = size_bytes - carried_bytes(compressed)
        if saved_bytes <= 0:
            return method
        self.saved_bytes += saved_bytes
        return compressed

    def expand(self, compressed: protocol.Compressed) -> Method:
        if not self.on:
            raise AmqpError(Code.COMMAND_INVALID, "link.compressed on a link that has not agreed to it")
        method = expanded(compressed)
        self._clock.steps += 1 + carried_bytes(method) // BYTES_PER_STEP
        self.saved_bytes += max(carried_bytes(method) - carried_bytes(compressed), 0)
        return method

    def _is_fast(self, size_bytes: int) -> bool:
        """What goes as it is counts too, so a link that keeps above the limit spends nothing on this."""
        now, burst_bytes = self._clock.now, _BURST_S * self._bytes_per_s
        earned_bytes = (now - self._allowed_at) * self._bytes_per_s
        allowed_bytes = min(self._allowed_bytes + earned_bytes, burst_bytes)
        self._allowed_bytes, self._allowed_at = max(allowed_bytes - size_bytes, -burst_bytes), now
        return allowed_bytes <= 0

    def _is_due(self, key: bytes, size_bytes: int) -> bool:
        rest = self._resting.get(key)
        if rest is not None and rest.left_bytes > 0:
            rest.left_bytes -= size_bytes
            if rest.left_bytes >= 0:
                return False
        return size_bytes >= _LEAST_BYTES

    def _shrink(self, key: bytes, section: bytes) -> bytes:
        self._clock.steps += 1 + len(section) // BYTES_PER_STEP
        frame = zstd.compress(section)
        rest = self._resting.pop(key, None)
        if len(frame) <= len(section) - len(section) // _LEAST_SAVING_DIVISOR:
            return frame
        if len(self._resting) >= _MOST_RESTING:
            del self._resting[next(iter(self._resting))]
        rest = self._resting[key] = rest or _Rest()
        rest.left_bytes = rest.times * len(section)
        rest.times = min(2 * rest.times, _MOST_REST)
        return section


def expanded(compressed: protocol.Compressed) -> Method:
    """All sizes are checked before anything is expanded."""
    runs = compressed.runs
    if len(runs) % _RUN_BYTES:
        raise _malformed("holds part of a run")
    sizes: list[int] = []
    for at in range(0, len(runs), _RUN_BYTES):
        number = u16(runs, at)
        if number > len(sizes):
            raise _malformed("skips a section")
        if number == len(sizes):
            sizes.append(0)
        sizes[number] += u32(runs, at + 2)
    most_bytes = min(FRAME_MAX, MOST_RATIO * len(compressed.sections))
    if sum(sizes) > most_bytes:
        raise _malformed(f"would expand to {sum(sizes)} bytes, and may to {most_bytes}")
    sections = _read_sections(compressed.sections, sizes)
    starts = [0] * len(sizes)
    parts: list[bytes] = []
    for at in range(0, len(runs), _RUN_BYTES):
        number = u16(runs, at)
        start = starts[number]
        starts[number] = start + u32(runs, at + 2)
        parts.append(sections[number][start : starts[number]])
    method = decode(b"".join(parts))
    if not isinstance(method, protocol.Lend | protocol.Piece | protocol.Reply):
        raise _malformed(f"holds {method.NAME}")
    return method


def _read_sections(data: bytes, sizes: list[int]) -> list[bytes]:
    sections: list[bytes] = []
    at = 0
    for size_bytes in sizes:
        start = at + _SIZE_BYTES
        at = start + int.from_bytes(data[at:start])
        if at > len(data):
            raise _malformed("holds part of a section")
        section = data[start:at]
        try:
            sections.append(section if len(section) == size_bytes else zstd.expand(section, size_bytes))
        except ValueError as error:
            raise _malformed(f"has a damaged section: {error}") from None
    return sections


def _malformed(what: str) -> AmqpError:
    return AmqpError(Code.SYNTAX_ERROR, f"link.compressed {what}")
