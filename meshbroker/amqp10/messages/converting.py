"""The sections of a message that came over 0-9-1, and the annotations that the broker's own headers give."""

from typing import Final
from uuid import UUID

from meshbroker.amqp10.messages import heading
from meshbroker.broker.base.message import Message, expiration_ms, strings_in
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import properties as props
from meshbroker.wire.values import typed
from meshbroker.wire.values.conversion import UUID_PREFIX, as_typed, for_typed
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Encoded, Table, Timestamp, decode_value
from meshbroker.wire.values.typed import NULL

_DEATHS: Final = "x-opt-deaths"
_DEATH_PREFIXES: Final = ("x-first-death-", "x-last-death-")
_NOT_ANNOTATIONS: Final = (
    heading.LONG_MESSAGE_ID,
    heading.LONG_CORRELATION_ID,
    heading.COPY_KEYS,  # it had no effect here, and must have none at the next broker
    heading.EXCHANGE,
    heading.ROUTING_KEY,
)
_COMPOUND_TAGS: Final = b"AF"


class Converted:
    def __init__(self, message: Message) -> None:
        raw = message.properties
        self._headers = encoded_headers(raw)
        self.annotations: dict[str, bytes] = {}
        items: list[bytes] = []
        for name, field in self._headers.items():
            if name.startswith("x-"):
                if name.isascii() and name != "x-death" and name not in _NOT_ANNOTATIONS:
                    self.annotations[name] = as_typed(field)
            elif name == "CC" and (keys := strings_in(decode_value(field))):
                self.annotations[heading.COPY_KEYS] = typed.list_of([typed.string(key) for key in keys])
            elif field.raw[0] not in _COMPOUND_TAGS:
                items += [typed.string(name), as_typed(field)]
        self.annotations.update(deaths_in(self._headers))
        kind = props.text(raw, props.TYPE)
        self.encoded_body = kind == heading.ENCODED_BODY and _is_sections(message.body)
        if kind is not None and not self.encoded_body:
            self.annotations[heading.BASIC_TYPE] = typed.string(kind)
        self.head = self._properties(raw)
        if items:
            self.head += typed.descriptor(d.APPLICATION_PROPERTIES) + typed.map_of(items)

    def _properties(self, raw: bytes) -> bytes:
        user, created = props.text(raw, props.USER_ID), NULL
        if props.has(raw, props.TIMESTAMP):
            created = typed.encode(for_typed(Timestamp(props.number(raw, props.TIMESTAMP))))
        fields = [
            self._id(props.text(raw, props.MESSAGE_ID), heading.LONG_MESSAGE_ID),
            NULL if user is None else typed.binary(to_bytes(user)),
            NULL,
            NULL,
            _string(props.text(raw, props.REPLY_TO)),
            self._id(props.text(raw, props.CORRELATION_ID), heading.LONG_CORRELATION_ID),
            _symbol(props.text(raw, props.CONTENT_TYPE)),
            _symbol(props.text(raw, props.CONTENT_ENCODING)),
            NULL,
            created,
            _string(props.text(raw, props.APP_ID)),
        ]
        return typed.composite(d.PROPERTIES, fields)

    def _id(self, text: str | None, header: str) -> bytes:
        if text is None:
            field = self._headers.get(header)
            return as_typed(field) if field is not None and field.raw[0] in b"Sx" else NULL
        if text.startswith(UUID_PREFIX):
            try:
                return typed.encode(UUID(text))
            except ValueError:
                pass
        return typed.encode(for_typed(text))


def encoded_headers(properties: bytes) -> dict[str, Encoded]:
    return {name: each for name, each in props.split_headers(properties).items() if isinstance(each, Encoded)}


def deaths_in(headers: dict[str, Encoded]) -> dict[str, bytes]:
    """As RabbitMQ annotates a dead letter."""
    history = decode_value(headers["x-death"]) if "x-death" in headers else None
    deaths = [_death(each) for each in history if isinstance(each, dict)] if isinstance(history, list) else []
    if not deaths:
        return {}
    found = {name: as_typed(each) for name, each in headers.items() if name.startswith(_DEATH_PREFIXES)}
    return found | {_DEATHS: typed.array_of(deaths)}


def _death(death: Table) -> bytes:
    count, keys = death.get("count"), strings_in(death.get("routing-keys"))
    time = typed.encode(for_typed(death.get("time")))
    entries = {
        "queue": typed.string(str(death.get("queue"))),
        "reason": _symbol(str(death.get("reason"))),
        "count": typed.ulong(max(count, 0) if isinstance(count, int) else 1),
        "first-time": time,
        "last-time": time,
        "exchange": typed.string(str(death.get("exchange"))),
        "routing-keys": typed.array_of([typed.string(key) for key in keys]) if keys else NULL,
    }
    ttl_ms = expiration_ms(str(death.get("original-expiration"))[:20])
    if ttl_ms is not None:
        entries["ttl"] = typed.uint(min(ttl_ms, heading.MOST_TTL_MS))
    return typed.symbol_map(entries)


def _is_sections(body: object) -> bool:
    """Whether a 0-9-1 client has passed on the body of a 1.0 message as it got it."""
    if not isinstance(body, bytes):
        return False
    kinds: list[int] = []
    at = 0
    try:
        while at < len(body):
            kinds.append(d.descriptor_at(body, at, len(body)))
            at = typed.skip(body, at, len(body))
    except AmqpError:
        return False
    return kinds == [d.VALUE] or set(kinds) in ({d.SEQUENCE}, {d.DATA})


def _string(text: str | None) -> bytes:
    return NULL if text is None else typed.string(text)


def _symbol(text: str | None) -> bytes:
    return typed.symbol(text) if text is not None and text.isascii() else NULL
