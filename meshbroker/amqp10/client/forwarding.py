"""What a route takes out of a message that came over AMQP 1.0. The rest stays byte for byte."""

from typing import Final

from meshbroker.amqp10.messages.heading import COPY_KEYS
from meshbroker.broker.base.message import Message
from meshbroker.config.addresses import Url
from meshbroker.dialing.writer import passed_on
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import envelope, typed
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.envelope import Envelope

_SPENT: Final = (COPY_KEYS.encode(), envelope.DELIVERY_DELAY.encode())


def without_spent_annotations(raw: bytes) -> bytes:
    """These have been acted on. The next broker would copy the message again, or delay it again."""
    if _SPENT[0] not in raw and _SPENT[1] not in raw:
        return raw
    whole = Envelope(raw)
    items = whole.annotations()
    kept: list[bytes] = []
    for at in range(0, items.count, 2):
        if not typed.is_text(items.code(at)) or items.content(at) not in _SPENT:
            kept += [items.raw(at), items.raw(at + 1)]
    return whole.with_annotations(typed.map_of(kept))


def forwarded(message: Message, url: Url) -> Message:
    properties, raw = passed_on(message.properties, url), without_spent_annotations(message.envelope)
    if properties is message.properties and raw is message.envelope:
        return message
    drops_user = props.has(message.properties, props.USER_ID) and not props.has(properties, props.USER_ID)
    copy = message.copy()
    copy.properties, copy.envelope = properties, _without_user(raw) if raw and drops_user else raw
    return copy


def _without_user(raw: bytes) -> bytes:
    whole = Envelope(raw)
    fields, head = whole.properties(), whole.head()
    if not fields.has(envelope.USER_ID):
        return raw
    kept = [typed.NULL if at == envelope.USER_ID else fields.raw(at) for at in range(fields.count)]
    head = typed.composite(d.PROPERTIES, kept) + head[typed.skip(head, 0, len(head)) :]
    inserts = [envelope.insert(offset, data) for offset, data in whole.inserts()]
    return envelope.wrap(raw[0], raw[1 : whole.annotations().stop], head, inserts)
