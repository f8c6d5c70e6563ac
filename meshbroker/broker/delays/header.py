"""How a message asks to wait: by `x-delay`, as RabbitMQ's plugin has it, or by its annotations."""

import math
from typing import Final

from meshbroker.broker.base.clock import Clock
from meshbroker.broker.base.message import Message
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.envelope import SCHEDULED, Envelope
from meshbroker.wire.values.tables import Decimal, Encoded, decode_value

MOST_DELAY_MS: Final = 100 * 365 * 24 * 3600 * 1000
_MOST_DIGITS: Final = 20


def delay_ms(properties: bytes) -> int:
    """0 for a message that is not to wait."""
    if b"x-delay" not in properties:
        return 0
    field = props.split_headers(properties).get("x-delay")
    if not isinstance(field, Encoded):
        return 0
    return max(0, min(_number(decode_value(field)), MOST_DELAY_MS))


def scheduled_ms(message: Message, clock: Clock) -> int:
    if not message.envelope or not message.envelope[0] & SCHEDULED:
        return 0
    return min(Envelope(message.envelope).wait_ms(int(clock.wall(clock.now) * 1000)), MOST_DELAY_MS)


def _number(value: object) -> int:
    if isinstance(value, bool):
        return 0
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        return int(value) if math.isfinite(value) else 0
    if isinstance(value, Decimal):
        return int(value.digits // 10**value.scale)
    if isinstance(value, str):
        digits = value.removeprefix("+")
        if digits.isascii() and digits.isdigit():
            return int(digits.lstrip("0")[:_MOST_DIGITS] or "0")
    return 0


def as_delayed(properties: bytes, waited_ms: int) -> bytes:
    """With the header negated, so that nothing delays the message again. Without it, if there is no room."""
    headers = props.split_headers(properties)
    narrow = waited_ms <= 1 << 31  # clients of the plugin expect 32 bits
    headers["x-delay"] = Encoded(b"I" + (-waited_ms).to_bytes(4, signed=True)) if narrow else -waited_ms
    negated = props.with_headers(properties, headers)
    if len(negated) <= props.MOST_BYTES:
        return negated
    del headers["x-delay"]
    return props.with_headers(properties, headers)
