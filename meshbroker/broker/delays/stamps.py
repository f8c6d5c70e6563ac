"""What a waiting message has in its trail: when it is due, a serial number for ties, and its own trail.

The trail stays a field table, as a salvage may put the message in a queue.
"""

import struct
from typing import Final

from meshbroker.broker.base.message import Message
from meshbroker.wire.values.scalars import u64
from meshbroker.wire.values.tables import encode_table

_STAMP: Final = struct.Struct(">QQ").pack
_DUE_AT: Final = len(encode_table({"": b""}))
_SERIAL_AT: Final = _DUE_AT + 8
_TRAIL_AT: Final = _SERIAL_AT + 8


def stamped(message: Message, due_us: int, serial: int) -> Message:
    waiting = message.with_body(message.body)
    waiting.trail = encode_table({"": _STAMP(due_us, serial) + message.trail})
    return waiting


def unstamped(waiting: Message) -> Message:
    message = waiting.with_body(waiting.body)
    message.trail = waiting.trail[_TRAIL_AT:]
    return message


def due_of(waiting: Message) -> int:
    """In microseconds of the store's time."""
    return u64(waiting.trail, _DUE_AT)


def serial_of(waiting: Message) -> int:
    return u64(waiting.trail, _SERIAL_AT)
