"""What stands around a message's body as it leaves over AMQP 1.0."""

from typing import Final

from meshbroker.amqp10.messages.converting import Converted, deaths_in, encoded_headers
from meshbroker.amqp10.messages.heading import ENCODED_BODY, EXCHANGE, MOST_TTL_MS, ROUTING_KEY
from meshbroker.broker.base.message import Message, expiration_ms
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import properties as props
from meshbroker.wire.values import typed
from meshbroker.wire.values.envelope import Envelope, merged
from meshbroker.wire.values.typed import FALSE, MAP_CODES, NULL, TRUE

_ANNOTATIONS: Final = typed.descriptor(d.MESSAGE_ANNOTATIONS)
_DATA: Final = typed.descriptor(d.DATA)
_FIRST_HEADERS: Final = [typed.composite(d.HEADER, [durable, NULL, NULL, TRUE]) for durable in (FALSE, TRUE)]
_ENCODED_BODY: Final = ENCODED_BODY.encode()
_MOST_REMEMBERED_BYTES: Final = 1024


class Sections:
    """One link's. `lead` returns all that comes before the body, and leaves the rest in `inserts`.

    With `addressed`, each message says to which exchange and with which key it was published.
    """

    def __init__(self, addressed: bool) -> None:
        self.inserts: list[tuple[int, bytes]] = []
        self._addressed = addressed
        self._address = b""
        self._address_items = b""
        # The next message is often like the last.
        self._properties = b""
        self._envelope = b""
        self._body_bytes = -1
        self._lead = b""

    def lead(self, message: Message, first: bool, delivery_count: int) -> bytes:
        """It is the `first` if no consumer can have had it."""
        body_bytes = len(message.body)
        if self._addressed and message.address != self._address:
            self._address, self._body_bytes = message.address, -1
            self._address_items = b"".join(
                [
                    typed.symbol(EXCHANGE),
                    typed.string(message.exchange),
                    typed.symbol(ROUTING_KEY),
                    typed.string(message.routing_key),
                ]
            )
        alike = message.properties == self._properties and message.envelope == self._envelope
        if first and alike and body_bytes == self._body_bytes:
            return self._lead
        rest = self._as_it_came(message) if message.envelope else self._converted(message)
        lead = _header(message, first, delivery_count) + rest
        self._body_bytes = -1
        by_body = not message.envelope and _ENCODED_BODY in message.properties
        if first and not by_body and len(lead) <= _MOST_REMEMBERED_BYTES and not self.inserts:
            self._properties, self._envelope = message.properties, message.envelope
            self._body_bytes, self._lead = body_bytes, lead
        return lead

    def _as_it_came(self, message: Message) -> bytes:
        envelope = Envelope(message.envelope)
        if props.has(message.properties, props.HEADERS) and b"x-death" in message.properties:
            deaths = deaths_in(encoded_headers(message.properties))
            envelope = Envelope(envelope.with_annotations(merged(envelope.annotations(), deaths)))
        self.inserts = envelope.inserts()
        annotations = envelope.annotations_with(4 if self._addressed else 0, self._address_items)
        return b"".join([_ANNOTATIONS, annotations, envelope.head()])

    def _converted(self, message: Message) -> bytes:
        converted = Converted(message)
        self.inserts = []
        items = [
            part for name, value in converted.annotations.items() for part in (typed.symbol(name), value)
        ]
        count = len(items) + (4 if self._addressed else 0)
        annotations = typed.compound(MAP_CODES[0], count, b"".join([*items, self._address_items]))
        data = b"" if converted.encoded_body else _DATA + typed.binary_head(len(message.body))
        return b"".join([_ANNOTATIONS, annotations, converted.head, data])


def _header(message: Message, first: bool, delivery_count: int) -> bytes:
    raw = message.properties
    if first and not props.has(raw, props.PRIORITY | props.EXPIRATION):
        return _FIRST_HEADERS[message.persistent]
    ttl_ms = expiration_ms(props.text(raw, props.EXPIRATION) or "")
    fields = [
        typed.boolean(message.persistent),
        typed.ubyte(props.priority(raw)) if props.has(raw, props.PRIORITY) else NULL,
        NULL if ttl_ms is None else typed.uint(min(ttl_ms, MOST_TTL_MS)),
        typed.boolean(first),
        typed.uint(delivery_count) if delivery_count else NULL,
    ]
    return typed.composite(d.HEADER, fields)
