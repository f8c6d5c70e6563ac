"""What a selector's names stand for in a message."""

from typing import Final

from meshbroker.broker.base.message import USUAL_PRIORITY, Message
from meshbroker.broker.base.names import GROUP_ID
from meshbroker.broker.base.selector.ids import binary_id
from meshbroker.broker.base.selector.values import MOST_LONG, NUMBER, OPAQUE, STRING
from meshbroker.wire.values import envelope
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.envelope import Envelope
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.scalars import to_text
from meshbroker.wire.values.tables import Decimal, Table, Timestamp
from meshbroker.wire.values.typed import Millis

PREFIX: Final = "amqp."

# The flag of the property that each name reads.
_FLAGS: Final = {
    "amqp.content_type": props.CONTENT_TYPE,
    "amqp.content_encoding": props.CONTENT_ENCODING,
    "amqp.delivery_mode": props.DELIVERY_MODE,
    "amqp.priority": props.PRIORITY,
    "amqp.correlation_id": props.CORRELATION_ID,
    "amqp.reply_to": props.REPLY_TO,
    "amqp.expiration": props.EXPIRATION,
    "amqp.message_id": props.MESSAGE_ID,
    "amqp.timestamp": props.TIMESTAMP,
    "amqp.type": props.TYPE,
    "amqp.user_id": props.USER_ID,
    "amqp.app_id": props.APP_ID,
    "amqp.cluster_id": 0x0004,
    "JMSCorrelationID": props.CORRELATION_ID,
    "JMSMessageID": props.MESSAGE_ID,
    "JMSType": props.TYPE,
    "JMSXUserID": props.USER_ID,
    "JMSXAppID": props.APP_ID,
}

# What AMQP 1.0 has no 0-9-1 property for, or has more exactly.
_IN_ENVELOPE: Final = {"JMSType": envelope.SUBJECT, "JMSTimestamp": envelope.CREATION_TIME}

# An id that is binary or long fits no property.
IDS: Final = {"JMSMessageID": envelope.MESSAGE_ID, "JMSCorrelationID": envelope.CORRELATION_ID}

# Every name that is not a header, and its kind.
BUILT_INS: Final = {
    **{name: NUMBER if flag in props.NUMBER_BYTES else STRING for name, flag in _FLAGS.items()},
    "amqp.exchange": STRING,
    "amqp.routing_key": STRING,
    "JMSDeliveryMode": STRING,
    "JMSPriority": NUMBER,
    "JMSTimestamp": NUMBER,
}


class Fields:
    """One for a message, shared by every selector that looks at it. What cannot be decoded is null."""

    def __init__(self, message: Message) -> None:
        self._message = message
        self._headers: Table | None = None
        self._built_ins: Table = {}

    def header(self, name: str) -> object:
        headers = self._headers
        if headers is None:
            headers = self._headers = _read_headers(self._message)
        return headers.get(name)

    def built_in(self, name: str) -> object:
        if name not in self._built_ins:
            try:
                self._built_ins[name] = _plain(_read_built_in(self._message, name))
            except (AmqpError, IndexError):
                self._built_ins[name] = None
        return self._built_ins[name]


def _read_headers(message: Message) -> Table:
    try:
        headers = {name: _plain(value) for name, value in message.headers().items()}
        if envelope.group_of(message.envelope):
            properties = Envelope(message.envelope).properties()
            headers[GROUP_ID] = properties.text(envelope.GROUP_ID)
            headers["JMSXGroupSeq"] = _plain(properties.value(envelope.GROUP_SEQUENCE))
        return headers
    except (AmqpError, IndexError):
        return {}


def _read_built_in(message: Message, name: str) -> object:
    if name == "amqp.routing_key":
        return message.routing_key
    if name == "amqp.exchange":
        return message.exchange
    if message.envelope and name in _IN_ENVELOPE:
        value = Envelope(message.envelope).properties().value(_IN_ENVELOPE[name])
        if isinstance(value, str | Millis):
            return value.value if isinstance(value, Millis) else value
    raw = message.properties
    if message.envelope and name in IDS and not props.has(raw, _FLAGS[name]):
        value = Envelope(message.envelope).properties().value(IDS[name])
        return binary_id(value) if isinstance(value, bytes) else value if isinstance(value, str) else None
    if name == "JMSPriority":
        return props.priority(raw) if props.has(raw, props.PRIORITY) else USUAL_PRIORITY
    if name == "JMSDeliveryMode":
        return "PERSISTENT" if _property(raw, props.DELIVERY_MODE) == props.PERSISTENT else "NON_PERSISTENT"
    if name == "JMSTimestamp":
        return props.number(raw, props.TIMESTAMP) * 1000 if props.has(raw, props.TIMESTAMP) else None
    return _property(raw, _FLAGS[name])


def _property(raw: bytes, flag: int) -> object:
    if flag not in props.NUMBER_BYTES:
        return props.text(raw, flag)
    return props.number(raw, flag) if props.has(raw, flag) else None


def _plain(value: object) -> object:
    """As one of the language's few types."""
    if isinstance(value, bytes):
        return to_text(value)
    if isinstance(value, Timestamp):
        return _plain(value.value)
    if isinstance(value, Decimal):
        return float(f"{value.digits}e-{value.scale}")  # rounded just as the same literal is
    if isinstance(value, (dict, list)):
        return OPAQUE
    if isinstance(value, int) and value > MOST_LONG:  # timestamps are unsigned
        return float(value)
    return value
