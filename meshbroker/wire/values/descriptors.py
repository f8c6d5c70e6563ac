"""The descriptors of AMQP 1.0. A peer may send the number or the name."""

from typing import Final

from meshbroker.wire.values.scalars import u64
from meshbroker.wire.values.typed import DESCRIBED, Items, decode, malformed, skip

OPEN: Final = 0x10
BEGIN: Final = 0x11
ATTACH: Final = 0x12
FLOW: Final = 0x13
TRANSFER: Final = 0x14
DISPOSITION: Final = 0x15
DETACH: Final = 0x16
END: Final = 0x17
CLOSE: Final = 0x18
ERROR: Final = 0x1D
RECEIVED: Final = 0x23
ACCEPTED: Final = 0x24
REJECTED: Final = 0x25
RELEASED: Final = 0x26
MODIFIED: Final = 0x27
SOURCE: Final = 0x28
TARGET: Final = 0x29
COORDINATOR: Final = 0x30
DECLARE: Final = 0x31
DISCHARGE: Final = 0x32
DECLARED: Final = 0x33
TRANSACTIONAL_STATE: Final = 0x34
SASL_MECHANISMS: Final = 0x40
SASL_INIT: Final = 0x41
SASL_CHALLENGE: Final = 0x42
SASL_RESPONSE: Final = 0x43
SASL_OUTCOME: Final = 0x44
HEADER: Final = 0x70
DELIVERY_ANNOTATIONS: Final = 0x71
MESSAGE_ANNOTATIONS: Final = 0x72
PROPERTIES: Final = 0x73
APPLICATION_PROPERTIES: Final = 0x74
DATA: Final = 0x75
SEQUENCE: Final = 0x76
VALUE: Final = 0x77
FOOTER: Final = 0x78
NO_LOCAL_FILTER: Final = 0x0000468C00000003
SELECTOR_FILTER: Final = 0x0000468C00000004
UNKNOWN: Final = -1


def _lists(first: int, names: str) -> dict[str, int]:
    return {f"amqp:{name}:list": code for code, name in enumerate(names.split(), first)}


_BY_NAME: Final = {
    **_lists(OPEN, "open begin attach flow transfer disposition detach end close"),
    **_lists(ERROR, "error"),
    **_lists(RECEIVED, "received accepted rejected released modified source target"),
    **_lists(COORDINATOR, "coordinator declare discharge declared transactional-state"),
    **_lists(SASL_MECHANISMS, "sasl-mechanisms sasl-init sasl-challenge sasl-response sasl-outcome"),
    "amqp:header:list": HEADER,
    "amqp:delivery-annotations:map": DELIVERY_ANNOTATIONS,
    "amqp:message-annotations:map": MESSAGE_ANNOTATIONS,
    "amqp:properties:list": PROPERTIES,
    "amqp:application-properties:map": APPLICATION_PROPERTIES,
    "amqp:data:binary": DATA,
    "amqp:amqp-sequence:list": SEQUENCE,
    "amqp:amqp-value:*": VALUE,
    "amqp:footer:map": FOOTER,
    "apache.org:no-local-filter:list": NO_LOCAL_FILTER,
    "apache.org:selector-filter:string": SELECTOR_FILTER,
}


def descriptor_at(data: bytes, at: int, end: int) -> int:
    """That of a described value."""
    start = value_at(data, at, end)
    if data[at + 1] == 0x53:
        return data[at + 2]
    if data[at + 1] == 0x80:
        return u64(data, at + 2)
    name = decode(data[at + 1 : start])
    return _BY_NAME.get(name, UNKNOWN) if isinstance(name, str) else UNKNOWN


def value_at(data: bytes, at: int, end: int) -> int:
    """Where a described value goes on after its descriptor."""
    if at >= end or data[at] != DESCRIBED:
        raise malformed("expected a described value")
    return skip(data, at + 1, end)


class Composite(Items):
    """A described list."""

    def __init__(self, data: bytes, at: int, end: int) -> None:
        super().__init__(data, value_at(data, at, end), end)
        self.kind = descriptor_at(data, at, end)

    def inner(self, index: int) -> "Composite | None":
        return Composite(self.data, self.starts[index], self.starts[index + 1]) if self.has(index) else None


def composite_of(raw: bytes) -> Composite:
    return Composite(raw, 0, len(raw))
