"""The sections before a message's body, and the properties that they amount to."""

from typing import Final
from uuid import UUID

from meshbroker.amqp10.addresses import queue_named
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import envelope, typed
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.conversion import UUID_PREFIX, as_field
from meshbroker.wire.values.errors import Refusal
from meshbroker.wire.values.scalars import sized, to_bytes, to_text
from meshbroker.wire.values.typed import MAP_CODES, NULL, Items, Millis

ENCODED_BODY: Final = "amqp-1.0"  # the type of a message whose body is still its sections
# Annotations.
EXCHANGE: Final = "x-exchange"
ROUTING_KEY: Final = "x-routing-key"
COPY_KEYS: Final = "x-cc"
BASIC_TYPE: Final = "x-basic-type"
# Headers, for ids that no property can hold.
LONG_MESSAGE_ID: Final = "x-message-id"
LONG_CORRELATION_ID: Final = "x-correlation-id"

_NONE: Final = Items(NULL, 0, 1)
_NO_ANNOTATIONS: Final = typed.map_of([])
_FIRST_COMPOUND: Final = 0xC0  # of the format codes
MOST_TTL_MS: Final = 0xFFFFFFFF
_BYTES: Final = [bytes((number,)) for number in range(256)]


class Heading:
    def __init__(self) -> None:
        self.durable = False
        self.first_acquirer = False
        self.delivery_count = 0
        self.routing_key: bytes | None = None  # if the broker that delivers it says so
        self.flags = 0  # the envelope's
        self.annotations = _NO_ANNOTATIONS
        self.properties = _NONE
        self.items = 0  # that it has been through
        self._priority = -1
        self._ttl_ms = -1
        self._type = b""
        self._annotated: dict[bytes, bytes] = {}
        self._headers: dict[bytes, bytes] = {}
        self._parts = [b""]
        self._present = 0

    def read(self, kind: int, data: bytes, at: int, stop: int) -> None:
        """One section's value."""
        if kind == d.HEADER:
            header = Items(data, at, stop)
            self.durable, self._priority = header.flag(0), min(header.number(1), 255)
            self._ttl_ms, self.delivery_count = min(header.number(2), MOST_TTL_MS), header.number(4, 0)
            self.first_acquirer = header.flag(3)
        elif kind == d.PROPERTIES:
            self.properties = Items(data[at:stop], 0, stop - at)  # or it would keep the whole read
            self.items += self.properties.count
        elif kind == d.APPLICATION_PROPERTIES:
            self._read_headers(Items(data, at, stop, MAP_CODES))
        elif kind == d.MESSAGE_ANNOTATIONS:
            self._read_annotations(Items(data, at, stop, MAP_CODES))

    def as_properties(self, encoded_body: bool) -> bytes:
        """Call it once."""
        fields = self.properties
        message_id = self._id(envelope.MESSAGE_ID, LONG_MESSAGE_ID)
        correlation_id = self._id(envelope.CORRELATION_ID, LONG_CORRELATION_ID)
        user, group = fields.content(envelope.USER_ID), fields.content(envelope.GROUP_ID)
        if len(user) > 255:
            raise Refusal("the user-id is no user's name")
        self.flags |= envelope.HAS_GROUP if group else 0
        fields.content(envelope.TO)
        fields.content(envelope.SUBJECT)
        self._add_text(props.CONTENT_TYPE, fields.content(envelope.CONTENT_TYPE))
        self._add_text(props.CONTENT_ENCODING, fields.content(envelope.CONTENT_ENCODING))
        if self._headers or self._annotated:
            headers = self._annotated | self._headers
            self._add(
                props.HEADERS, sized(b"".join([_short(name) + value for name, value in headers.items()]))
            )
        self._add(props.DELIVERY_MODE, _BYTES[props.PERSISTENT if self.durable else 1])
        if self._priority >= 0:
            self._add(props.PRIORITY, _BYTES[self._priority])
        self._add_text(props.CORRELATION_ID, correlation_id)
        if fields.has(envelope.REPLY_TO):
            self._add_text(props.REPLY_TO, to_bytes(queue_named(fields.text(envelope.REPLY_TO))))
        if self._ttl_ms >= 0:
            self._add_text(props.EXPIRATION, str(self._ttl_ms).encode())
        self._add_text(props.MESSAGE_ID, message_id)
        created = fields.value(envelope.CREATION_TIME) if fields.has(envelope.CREATION_TIME) else None
        if isinstance(created, Millis) and created.value > 0:
            self._add(props.TIMESTAMP, (created.value // 1000).to_bytes(8))
        self._add_text(props.TYPE, ENCODED_BODY.encode() if encoded_body else self._type)
        self._add_text(props.USER_ID, user)
        self._add_text(props.APP_ID, group)
        self._parts[0] = _BYTES[self._present >> 8] + _BYTES[self._present & 0xFF]
        properties = b"".join(self._parts)
        if len(properties) > props.MOST_BYTES:
            raise Refusal(f"a message's properties and annotations may have {props.MOST_BYTES} bytes")
        return properties

    def _read_headers(self, items: Items) -> None:
        self.items += items.count
        for at in range(0, items.count, 2):
            if typed.is_text(items.code(at)) and len(name := items.content(at)) < 256:
                field = self._field(items.raw(at + 1))
                if name != b"CC" or field[:1] != b"A":  # only x-cc adds keys, as a route can take that out
                    self._headers[name] = field

    def _read_annotations(self, items: Items) -> None:
        self.items += items.count
        kept: list[bytes] = []
        for at in range(0, items.count, 2):
            name = items.content(at) if typed.is_text(items.code(at)) else b""
            text, value = to_text(name), items.raw(at + 1)
            if text == ROUTING_KEY and typed.is_text(value[0]):
                self.routing_key = items.content(at + 1)
            if text in (EXCHANGE, ROUTING_KEY):  # each delivery has its own
                continue
            kept += [items.raw(at), value]
            if text == BASIC_TYPE and typed.is_text(value[0]):
                self._type = items.content(at + 1)
            elif text.startswith("x-") and len(name) < 256:
                self._annotated[b"CC" if text == COPY_KEYS else name] = self._field(value)
            if text in (envelope.DELIVERY_TIME, envelope.DELIVERY_DELAY):
                self.flags |= envelope.SCHEDULED
        self.annotations = typed.map_of(kept)

    def _field(self, raw: bytes) -> bytes:
        field = as_field(raw)
        if raw[0] >= _FIRST_COMPOUND or raw[0] == typed.DESCRIBED:
            self.items += max(len(raw), len(field))  # at most
        return field

    def _id(self, index: int, header: str) -> bytes:
        fields = self.properties
        if not fields.has(index):
            return b""
        if typed.is_text(fields.code(index)):
            if len(text := fields.content(index)) < 256:
                return text
        elif isinstance(value := fields.value(index), UUID | int):
            return f"{UUID_PREFIX if isinstance(value, UUID) else ''}{value}".encode()
        self._headers[header.encode()] = as_field(fields.raw(index))
        return b""

    def _add_text(self, flag: int, text: bytes) -> None:
        if 0 < len(text) < 256:
            self._add(flag, _short(text))

    def _add(self, flag: int, encoded: bytes) -> None:
        self._present |= flag
        self._parts.append(encoded)


def _short(text: bytes) -> bytes:
    return _BYTES[len(text)] + text
