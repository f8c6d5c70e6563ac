"""The bodies of frames, and what they hold. A number that is absent is -1.

Transfers and dispositions come with each message, so they are read where they are used, by these indexes.
"""

from typing import Final

from meshbroker.wire.amqp10.errors import INVALID_FIELD, Fault, write_error
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.typed import NULL, boolean, composite, string, symbol, symbols, uint

SERIAL: Final = 0xFFFFFFFF  # counts and ids wrap after it

# A sender's settle mode.
UNSETTLED: Final = 0
SETTLED: Final = 1
MIXED: Final = 2

TRANSFER_HANDLE: Final = 0
TRANSFER_ID: Final = 1
TRANSFER_FORMAT: Final = 3
TRANSFER_SETTLED: Final = 4
TRANSFER_MORE: Final = 5
TRANSFER_STATE: Final = 7
TRANSFER_ABORTED: Final = 9
DISPOSITION_RECEIVER: Final = 0
DISPOSITION_FIRST: Final = 1
DISPOSITION_LAST: Final = 2
DISPOSITION_SETTLED: Final = 3
DISPOSITION_STATE: Final = 4

ACCEPTED: Final = composite(d.ACCEPTED, [])
RELEASED: Final = composite(d.RELEASED, [])


def distance(start: int, stop: int) -> int:
    """From one serial number to another. It is negative if that comes before."""
    ahead = (stop - start) & SERIAL
    return ahead if ahead <= SERIAL >> 1 else ahead - SERIAL - 1


def required(fields: Composite, index: int, name: str) -> int:
    number = fields.number(index)
    if not 0 <= number <= SERIAL:
        raise Fault(INVALID_FIELD, f"the field {name} is missing, or is no uint")
    return number


def _optional(number: int) -> bytes:
    return NULL if number < 0 else uint(number)


def _text(text: str | None) -> bytes:
    return NULL if text is None else string(text)


def _map(entries: dict[str, bytes]) -> bytes:
    return typed.symbol_map(entries) if entries else NULL


class Open:
    def __init__(self, container: str) -> None:
        self.container = container
        self.hostname: str | None = None
        self.frame_max = SERIAL
        self.channel_max = 0xFFFF
        self.idle_ms = 0
        self.offered: list[str] = []
        self.desired: list[str] = []
        self.properties: dict[str, bytes] = {}

    def encode(self) -> bytes:
        fields = [string(self.container), _text(self.hostname), uint(self.frame_max)]
        fields += [typed.ushort(self.channel_max), _optional(self.idle_ms or -1), NULL, NULL]
        return composite(
            d.OPEN, [*fields, symbols(self.offered), symbols(self.desired), _map(self.properties)]
        )


def read_open(fields: Composite) -> Open:
    read = Open(fields.text(0))
    read.hostname = fields.text(1)
    read.frame_max = fields.number(2, SERIAL)
    read.channel_max = fields.number(3, 0xFFFF)
    read.idle_ms = fields.number(4, 0)
    read.offered, read.desired, read.properties = fields.texts(7), fields.texts(8), fields.entries(9)
    return read


def begin(remote_channel: int, window: int, handle_max: int) -> bytes:
    """Its first transfer has the id 0."""
    remote = NULL if remote_channel < 0 else typed.ushort(remote_channel)
    return composite(d.BEGIN, [remote, uint(0), uint(window), uint(SERIAL >> 1), uint(handle_max)])


class Terminus:
    """A source, a target or a coordinator."""

    def __init__(self, kind: int, address: str | None = None) -> None:
        self.kind = kind
        self.address = address
        self.durable = 0
        self.expiry = ""
        self.dynamic = False
        self.node_properties: dict[str, bytes] = {}
        self.capabilities: list[str] = []
        # A source's alone.
        self.distribution = ""
        self.filters: dict[str, bytes] = {}
        self.default_outcome = NULL
        self.outcomes: list[str] = []

    def encode(self) -> bytes:
        if self.kind == d.COORDINATOR:
            return composite(self.kind, [symbols(self.capabilities)])
        fields = [_text(self.address), uint(self.durable), symbol(self.expiry) if self.expiry else NULL]
        fields += [NULL, boolean(self.dynamic), _map(self.node_properties)]
        if self.kind == d.SOURCE:
            fields += [symbol(self.distribution) if self.distribution else NULL, _map(self.filters)]
            fields += [self.default_outcome, symbols(self.outcomes)]
        return composite(self.kind, [*fields, symbols(self.capabilities)])


def _read_terminus(fields: Composite | None, kinds: tuple[int, ...]) -> Terminus | None:
    if fields is None:
        return None
    if fields.kind not in kinds:
        raise Fault(INVALID_FIELD, f"a source or target has the descriptor {fields.kind:#x}")
    read = Terminus(fields.kind)
    if fields.kind == d.COORDINATOR:
        read.capabilities = fields.texts(0)
        return read
    read.address = fields.text(0) if fields.has(0) else None
    read.durable, read.expiry, read.dynamic = min(fields.number(1, 0), 2), fields.text(2), fields.flag(4)
    read.node_properties = fields.entries(5)
    if fields.kind == d.SOURCE:
        read.distribution, read.filters = fields.text(6), fields.entries(7)
        read.default_outcome, read.outcomes = fields.raw(8), fields.texts(9)
    read.capabilities = fields.texts(10 if fields.kind == d.SOURCE else 6)
    return read


class Attach:
    def __init__(self, name: str, handle: int, receiver: bool) -> None:
        self.name = name
        self.handle = handle
        self.receiver = receiver  # the role of whoever sends this
        self.settle_mode = MIXED
        self.settles_second = False
        self.source: Terminus | None = None
        self.target: Terminus | None = None
        self.delivery_count = 0  # a sender's first
        self.most_bytes = 0  # of a message, if there is a limit
        self.offered: list[str] = []
        self.desired: list[str] = []
        self.properties: dict[str, bytes] = {}

    def encode(self) -> bytes:
        fields = [string(self.name), uint(self.handle), boolean(self.receiver)]
        fields += [typed.ubyte(self.settle_mode), typed.ubyte(int(self.settles_second))]
        fields += [NULL if each is None else each.encode() for each in (self.source, self.target)]
        fields += [NULL, NULL, NULL if self.receiver else uint(self.delivery_count)]
        fields += [typed.ulong(self.most_bytes) if self.most_bytes else NULL]
        return composite(
            d.ATTACH, [*fields, symbols(self.offered), symbols(self.desired), _map(self.properties)]
        )

    def answer(self) -> "Attach":
        """It has the peer's own terminus. Until it gets the other, it refuses the link."""
        answer = Attach(self.name, self.handle, not self.receiver)
        answer.settle_mode, answer.settles_second = self.settle_mode, self.settles_second
        if self.receiver:
            answer.target = self.target
        else:
            answer.source = self.source
        return answer


def read_attach(fields: Composite) -> Attach:
    read = Attach(fields.text(0), required(fields, 1, "handle"), fields.flag(2))
    read.settle_mode, read.settles_second = min(fields.number(3, MIXED), MIXED), fields.number(4, 0) > 0
    read.source = _read_terminus(fields.inner(5), (d.SOURCE,))
    read.target = _read_terminus(fields.inner(6), (d.TARGET, d.COORDINATOR))
    read.delivery_count, read.most_bytes = fields.number(9, 0) & SERIAL, fields.number(10, 0)
    read.offered, read.desired, read.properties = fields.texts(11), fields.texts(12), fields.entries(13)
    return read


class Flow:
    def __init__(self, fields: Composite) -> None:
        self.next_incoming_id = fields.number(0, 0)
        self.incoming_window = required(fields, 1, "incoming-window")
        self.handle = fields.number(4)
        self.delivery_count = fields.number(5)
        self.credit = fields.number(6)
        self.drain = fields.flag(8)
        self.echo = fields.flag(9)


def link_flow(
    handle: int, delivery_count: int, credit: int, available: int = -1, drain: bool = False
) -> list[bytes]:
    """A link's fields of a flow."""
    return [
        uint(handle),
        uint(delivery_count),
        uint(credit),
        _optional(min(available, SERIAL)),
        boolean(drain),
    ]


def disposition(receiver: bool, first: int, last: int, settled: bool, state: bytes) -> bytes:
    return composite(d.DISPOSITION, [boolean(receiver), uint(first), uint(last), boolean(settled), state])


def rejected(error: AmqpError | None) -> bytes:
    return composite(d.REJECTED, [write_error(error)])


def modified(failed: bool, undeliverable: bool) -> bytes:
    return composite(d.MODIFIED, [boolean(failed), boolean(undeliverable)])


def transactional(transaction_id: bytes, outcome: bytes) -> bytes:
    return composite(d.TRANSACTIONAL_STATE, [typed.binary(transaction_id), outcome])


def detach(handle: int, closed: bool, error: AmqpError | None) -> bytes:
    return composite(d.DETACH, [uint(handle), boolean(closed), write_error(error)])


def end(error: AmqpError | None) -> bytes:
    return composite(d.END, [write_error(error)])


def close(error: AmqpError | None) -> bytes:
    return composite(d.CLOSE, [write_error(error)])
