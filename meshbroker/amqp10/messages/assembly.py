"""Puts a message together from the payloads of its transfers. Its content is paged as it comes."""

from typing import Final

from meshbroker.amqp10.messages.heading import Heading
from meshbroker.broker.base.message import Message
from meshbroker.broker.context import Context
from meshbroker.broker.storage.bodies import PIECE_BYTES, PagedBody
from meshbroker.wire.body import Body
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import envelope, typed
from meshbroker.wire.values.errors import Refusal
from meshbroker.wire.values.typed import BINARY_CODES, STRING_CODES, extent, malformed

# RabbitMQ's Python client writes an empty body in the place of the header, and then the properties.
_BODY_FIRST: Final = b"\x00\x53\x77\x40\x00\x53\x73"
_ITEMS_PER_STEP: Final = 4
_ITEM_BYTES: Final = 64  # what keeping a section or an item costs beyond its size
_MOST_REMEMBERED_BYTES: Final = 1024


class Assembly:
    """One message. The caller sees to it that all it adds is within limits.max_message_bytes."""

    def __init__(self, context: Context) -> None:
        self.heading = Heading()
        self.size_bytes = 0
        self._context = context
        self._kind = 0  # of the last section
        self._unread = bytearray()  # the start of the next
        self._needed_bytes = 0
        self._left_bytes = 0  # of this one's content
        self._head: list[bytes] = []
        self._inserts: list[bytes] = []
        self._early_footer = b""  # rhea writes it before the body
        self._around_bytes = 0
        self._encoded = False
        self._content_bytes = 0
        self._first = b""  # all the content, unless it has come in several parts
        self._paged: PagedBody | None = None

    @property
    def unpaged_bytes(self) -> int:
        partial_bytes = 0 if self._paged is None else len(self._paged.partial)
        items = self.heading.items + len(self._head) + len(self._inserts)
        return len(self._unread) + self._around_bytes + _ITEM_BYTES * items + len(self._first) + partial_bytes

    @property
    def ends_in_body(self) -> bool:
        """Whether all that is not content comes first."""
        return not self._inserts and not self._encoded

    def add(self, data: bytes, at: int, stop: int) -> None:
        self.size_bytes += stop - at
        if not len(self._unread):
            self._read(data, at, stop)
            return
        self._unread += data[at:stop]
        if len(self._unread) >= self._needed_bytes:
            self._read_unread()

    def finish(self) -> Message:
        """It has no address yet."""
        if len(self._unread):
            self._read_unread()
        if self._left_bytes or len(self._unread):
            raise malformed("a message ends in the middle of a section")
        if self._early_footer:
            self._follow(d.FOOTER)
            self._around_bytes -= len(self._early_footer)
            self._surround(self._early_footer)
        body: Body = self._first
        if self._paged is not None:
            self._paged.end()
            body = self._paged.compact()
        heading = self.heading
        message = Message(b"", heading.as_properties(self._encoded), body, heading.durable)
        message.envelope = envelope.wrap(
            heading.flags, heading.annotations, b"".join(self._head), self._inserts
        )
        return message

    def _read_unread(self) -> None:
        data, self._unread = bytes(self._unread), bytearray()
        self._read(data, 0, len(data))

    def _read(self, data: bytes, at: int, stop: int) -> None:
        while at < stop:
            if self._left_bytes:
                size = min(self._left_bytes, stop - at)
                self._left_bytes -= size
                self._add_content(data[at : at + size])
                at += size
            else:
                at = self._begin_section(data, at, stop)

    def _begin_section(self, data: bytes, at: int, stop: int) -> int:
        """Returns where to go on."""
        if data[at] != typed.DESCRIBED:
            raise malformed("a message holds a value that is no section")
        value_at = extent(data, at + 1, stop)
        end = extent(data, value_at, stop) if value_at else 0
        if not end:
            return self._wait(data, at, stop, 2 * (stop - at))
        kind = d.descriptor_at(data, at, stop)
        in_body = d.DATA <= kind <= d.VALUE
        if end > stop and not in_body:
            return self._wait(data, at, stop, end - at)
        if kind == d.FOOTER and self._kind < d.DATA and not self._early_footer:
            self._take_room(end - at)
            self._early_footer = data[at:end]
            return end
        self._follow(kind)
        if in_body:
            return self._begin_content(kind, data, at, value_at, end)
        if kind >= d.PROPERTIES:
            self._surround(data[at:end])
        else:
            self._take_room(end - at)
        if kind != d.FOOTER:
            heading, items = self.heading, self.heading.items
            try:
                heading.read(kind, data, value_at, end)
            finally:
                self._context.clock.steps += (heading.items - items) // _ITEMS_PER_STEP
        return end

    def _follow(self, kind: int) -> None:
        last, self._kind = self._kind, kind
        if not d.HEADER <= kind <= d.FOOTER:
            raise malformed("a message holds a section of an unknown kind")
        repeats = kind == last and kind in (d.DATA, d.SEQUENCE)
        self._context.clock.steps += int(repeats)
        if not repeats and (kind <= last or (last >= d.DATA and kind != d.FOOTER)):
            raise malformed("a message's sections are repeated, or out of order")

    def _begin_content(self, kind: int, data: bytes, at: int, value_at: int, end: int) -> int:
        code = data[value_at]
        if kind == d.DATA and code not in BINARY_CODES and code != typed.NULL_CODE:
            raise malformed("a data section holds no binary")
        if kind == d.DATA or (kind == d.VALUE and (code in BINARY_CODES or code in STRING_CODES)):
            start = typed.content_at(data, value_at)
            self._surround(data[at:start])
            at = start
        else:
            self._encoded = True
        self._left_bytes = end - at
        return at

    def _wait(self, data: bytes, at: int, stop: int, needed_bytes: int) -> int:
        self._require_room(max(needed_bytes // 2, stop - at))
        self._unread, self._needed_bytes = bytearray(data[at:stop]), needed_bytes
        return stop

    def _surround(self, data: bytes) -> None:
        if self._content_bytes:
            data = envelope.insert(self._content_bytes, data)
        (self._inserts if self._content_bytes else self._head).append(data)
        self._take_room(len(data))

    def _take_room(self, size_bytes: int) -> None:
        self._require_room(size_bytes)
        self._around_bytes += size_bytes

    def _require_room(self, size_bytes: int) -> None:
        if self._around_bytes + size_bytes > envelope.MOST_BYTES:
            raise Refusal(f"a message may have {envelope.MOST_BYTES} bytes beside the content of its body")

    def _add_content(self, data: bytes) -> None:
        self._content_bytes += len(data)
        if self._paged is None:
            if not self._first and len(data) <= PIECE_BYTES:
                self._first = data
                return
            self._paged = self._context.bodies.begin(self._context.limits.max_message_bytes)
            self._paged.add(self._first)
            self._first = b""
        self._paged.add(data)


_NO_HEADING: Final = Heading()


class Reader:
    """Reads messages that come in one transfer each. A sender's are often alike but for their bodies."""

    def __init__(self, context: Context) -> None:
        self.heading = _NO_HEADING  # of the last
        self._context = context
        self._lead = b""
        self._size_bytes = -1
        self._properties = b""
        self._envelope = b""

    def read(self, data: bytes, at: int, stop: int) -> Message:
        body_at = at + len(self._lead)
        if stop - at == self._size_bytes and data[at:body_at] == self._lead:
            message = Message(b"", self._properties, data[body_at:stop], self.heading.durable)
            message.envelope = self._envelope
            return message
        if data[at : min(at + len(_BODY_FIRST), stop)] == _BODY_FIRST:
            at += 4
        assembly = Assembly(self._context)
        assembly.add(data, at, stop)
        message = self.finish(assembly)
        body_at = stop - len(message.body)
        if (
            assembly.ends_in_body
            and isinstance(message.body, bytes)
            and body_at - at <= _MOST_REMEMBERED_BYTES
        ):
            self._lead, self._size_bytes = data[at:body_at], stop - at
            self._properties, self._envelope = message.properties, message.envelope
        return message

    def forget(self) -> None:
        """The last message is dealt with. Only a small heading is worth keeping."""
        if self._size_bytes < 0:
            self.heading = _NO_HEADING

    def finish(self, assembly: Assembly) -> Message:
        message = assembly.finish()
        self.heading, self._size_bytes = assembly.heading, -1
        return message
