"""A message in transfer has a *label* for a trail: where it goes, its time, and its own trail."""

import math
from typing import Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import Message
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import decode_table, encode_table, skip_table

READY: Final = 0  # for a queue; its time is when it expires
KEPT: Final = 1  # a dead letter that a queue could not send yet
DELAYED: Final = 2  # for an exchange; its time is when it is due
STORED: Final = 3  # as READY, for a queue that must be durable

_NO_TIME: Final = -1


def labelled(message: Message, kind: int, name: str, store_time_s: float) -> Message:
    at_ms = _NO_TIME if store_time_s == NEVER else max(math.ceil(store_time_s * 1000) + 1, 0)
    result = message.copy()
    result.trail = encode_table({"kind": kind, "name": name, "at_ms": at_ms, "trail": message.trail})
    return result


class Label:
    def __init__(self, message: Message) -> None:
        fields = decode_table(message.trail) if message.trail else {}
        kind, name, at_ms, trail = [fields.get(key) for key in ("kind", "name", "at_ms", "trail")]
        if not (
            isinstance(kind, int)
            and isinstance(name, str)
            and isinstance(at_ms, int)
            and isinstance(trail, bytes)
        ):
            raise AmqpError(Code.SYNTAX_ERROR, "a message in transfer has a malformed label")
        if trail:
            skip_table(trail, 0, len(trail))
        self.kind: int = kind
        self.name: str = name
        self.store_time_s: float = NEVER if at_ms == _NO_TIME else at_ms / 1000
        self.trail: bytes = trail
