"""What a message that came over AMQP 1.0 has beside its properties and body, so that it can leave as it came.

The broker and 0-9-1 read only those two. The body is the content of the body's sections, and the *envelope*
is all that stood around it: flags; the message annotations, as a map; the *head*, which is the bare message
up to its first content; and any *inserts*, each an offset in the body and the bytes that stood there.
"""

import struct
from typing import Final

from meshbroker.wire.values import descriptors, typed
from meshbroker.wire.values.descriptors import Composite, descriptor_at
from meshbroker.wire.values.scalars import sized, skip_sized, u32
from meshbroker.wire.values.typed import MAP_CODES, Items, Millis

MOST_BYTES: Final = 256 << 10
HAS_GROUP: Final = 1
SCHEDULED: Final = 2

# The fields of the properties section.
MESSAGE_ID: Final = 0
USER_ID: Final = 1
TO: Final = 2
SUBJECT: Final = 3
REPLY_TO: Final = 4
CORRELATION_ID: Final = 5
CONTENT_TYPE: Final = 6
CONTENT_ENCODING: Final = 7
CREATION_TIME: Final = 9
GROUP_ID: Final = 10
GROUP_SEQUENCE: Final = 11

DELIVERY_TIME: Final = "x-opt-delivery-time"
DELIVERY_DELAY: Final = "x-opt-delivery-delay"

_NO_PROPERTIES: Final = Items(typed.NULL, 0, 1)
_INSERT: Final = struct.Struct(">II").pack


def wrap(flags: int, annotations: bytes, head: bytes, inserts: list[bytes]) -> bytes:
    return b"".join([bytes((flags,)), annotations, sized(head), *inserts])


def insert(offset: int, data: bytes) -> bytes:
    return _INSERT(offset, len(data)) + data


class Envelope:
    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self._annotations_end = typed.skip(raw, 1, len(raw))
        self._head_end = skip_sized(raw, self._annotations_end, len(raw))

    def annotations(self) -> Items:
        return Items(self.raw, 1, self._annotations_end, MAP_CODES)

    def annotations_with(self, count: int, items: bytes) -> bytes:
        """So many more keys and values, which it does not have yet."""
        raw = self.raw
        small = raw[1] == MAP_CODES[0]
        own = raw[4 if small else 10 : self._annotations_end]
        return typed.compound(MAP_CODES[0], count + (raw[3] if small else u32(raw, 6)), own + items)

    def annotation(self, name: str) -> object:
        raw = typed.entries_of(self.raw[1 : self._annotations_end]).get(name)
        return None if raw is None else typed.decode(raw)

    def with_annotations(self, annotations: bytes) -> bytes:
        return self.raw[:1] + annotations + self.raw[self._annotations_end :]

    def with_more_annotations(self, added: dict[str, bytes]) -> bytes:
        """Without them, if it could then not be read again, or not cross a link."""
        older = self.annotations()
        raw = self.with_annotations(merged(older, added))
        fits = older.count + 2 * len(added) <= typed.MOST_ITEMS and len(raw) <= MOST_BYTES
        return raw if fits else self.raw

    def head(self) -> bytes:
        return self.raw[self._annotations_end + 4 : self._head_end]

    def properties(self) -> Items:
        at, end = self._annotations_end + 4, self._head_end
        there = at < end and descriptor_at(self.raw, at, end) == descriptors.PROPERTIES
        return Composite(self.raw, at, end) if there else _NO_PROPERTIES

    def inserts(self) -> list[tuple[int, bytes]]:
        raw, at = self.raw, self._head_end
        found: list[tuple[int, bytes]] = []
        while at < len(raw):
            stop = skip_sized(raw, at + 4, len(raw))
            found.append((u32(raw, at), raw[at + 8 : stop]))
            at = stop
        return found

    def wait_ms(self, wall_ms: int) -> int:
        """Until it is to be delivered."""
        time = _milliseconds(self.annotation(DELIVERY_TIME))
        return max(time - wall_ms if time else _milliseconds(self.annotation(DELIVERY_DELAY)), 0)


def check(raw: bytes, body_bytes: int) -> None:
    """One from another node, so that nothing here can fail on it later."""
    envelope = Envelope(raw)
    if raw[1] not in MAP_CODES:
        raise typed.malformed("a message's envelope has no annotations")
    envelope.wait_ms(0)
    for index in (TO, SUBJECT, GROUP_ID):
        envelope.properties().content(index)
    offsets = [0, *[offset for offset, _ in envelope.inserts()], body_bytes]
    if offsets != sorted(offsets):
        raise typed.malformed("a message's envelope does not fit its body")


def group_of(raw: bytes) -> bytes:
    return Envelope(raw).properties().content(GROUP_ID) if raw and raw[0] & HAS_GROUP else b""


def merged(older: Items, newer: dict[str, bytes]) -> bytes:
    """A map of annotations."""
    items: list[bytes] = []
    for at in range(0, older.count, 2):
        if not typed.is_text(older.code(at)) or older.text(at) not in newer:
            items += [older.raw(at), older.raw(at + 1)]
    for key, value in newer.items():
        items += [typed.symbol(key), value]
    return typed.map_of(items)


def _milliseconds(value: object) -> int:
    if isinstance(value, Millis):
        return value.value
    return value if isinstance(value, int) and not isinstance(value, bool) else 0
