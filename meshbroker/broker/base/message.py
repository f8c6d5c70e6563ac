"""A message, its entry in a queue, and what can become of that."""

from typing import Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.restriction import combine
from meshbroker.wire.body import Body
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.conversion import as_field
from meshbroker.wire.values.envelope import Envelope
from meshbroker.wire.values.scalars import short_string, short_string_at
from meshbroker.wire.values.tables import Encoded, Table, decode_table, encode_table
from meshbroker.wire.values.typed import entries_of

# What became of an entry that was taken from its queue. These numbers also travel on links.
ACK: Final = 0
REJECT: Final = 1
REQUEUE: Final = 2  # a consumer had it and did not finish
GIVE_BACK: Final = 3  # no consumer saw it
INTERRUPT: Final = 4  # a consumer may have seen it, but a node or a link failed it: flagged, not counted
RELEASE: Final = 5  # a consumer had it, and says that it did not begin: flagged, not counted, and no repeat

# What is known of a provisional message.
FIRST_TRY: Final = 1
MAYBE_AGAIN: Final = 2  # an earlier arrival may have been lost in a crash
MAX_TTL_MS: Final = 10 * 365 * 24 * 3600 * 1000

USUAL_PRIORITY: Final = 4  # in AMQP 1.0 and JMS
DURABLE: Final = 1  # set in the identity of a message that its home's restart would keep


class Message:
    """Shared by every queue that it reaches, and never changed once it is routed."""

    def __init__(self, address: bytes, properties: bytes, body: Body, persistent: bool) -> None:
        self.address = address  # the exchange and the routing key, as two short strings
        self.properties = properties
        self.body = body
        self.persistent = persistent
        self.envelope = b""  # if it came over AMQP 1.0
        self.ttl_s = NEVER
        self.publisher = 0  # its connection, for no-local
        self.redelivered = False  # it came from elsewhere, where it may have been delivered already
        self.has_room = False  # its transaction has found room for it, which no queue may now deny
        self.last_hop = False  # a copy from another node that must go to no further one
        self.provisional = 0  # if a crash before the next commit would make it arrive again, as new
        self.trail = b""  # a table that clients never see: BCC keys, deaths, a copy's way through the mesh
        self.lend_to = ""  # a restriction, from the exchanges and queues that it has been through
        self.lend_to_by_way: dict[object, str] | None = None  # what its routing adds, by destination
        self.verdicts: dict[object, bool] | None = None  # what a pending routing has learnt so far

    @property
    def exchange(self) -> str:
        return short_string_at(self.address, 0)

    @property
    def routing_key(self) -> str:
        return short_string_at(self.address, 1 + self.address[0])

    @property
    def priority(self) -> int:
        unset = self.envelope != b"" and not props.has(self.properties, props.PRIORITY)
        return USUAL_PRIORITY if unset else props.priority(self.properties)

    @property
    def size_bytes(self) -> int:
        return self._other_bytes + len(self.body)

    @property
    def memory_bytes(self) -> int:
        """A large body is counted apart, as it leaves memory by itself."""
        body = self.body
        return self._other_bytes + (len(body) if isinstance(body, bytes) else 0)

    @property
    def _other_bytes(self) -> int:
        return (
            len(self.address)
            + len(self.properties)
            + len(self.envelope)
            + len(self.trail)
            + len(self.lend_to)
        )

    def headers(self) -> Table:
        return props.headers(self.properties)

    def cc_keys(self) -> list[str]:
        return strings_in(self.headers().get("CC")) if b"CC" in self.properties else []

    def blind_keys(self) -> list[str]:
        return strings_in(decode_table(self.trail).get("BCC")) if self.trail else []

    def extra_keys(self) -> list[str]:
        return self.cc_keys() + self.blind_keys()

    def set_blind_keys(self, keys: list[str]) -> None:
        self.trail = encode_table({"BCC": keys}) if keys else b""

    def copy(self) -> "Message":
        """The same content, with none of the broker's notes but the time to live and the restriction."""
        message = Message(self.address, self.properties, self.body, self.persistent)
        message.envelope = self.envelope
        message.ttl_s = self.ttl_s
        message.lend_to = self.lend_to
        return message

    def restriction_at(self, destination: object) -> str:
        by_way = self.lend_to_by_way
        return self.lend_to if by_way is None else combine(self.lend_to, by_way.get(destination, ""))

    def as_routed_to(self, destination: object) -> "Message":
        """Itself, unless the way there restricts it further."""
        return self.restricted_to(self.restriction_at(destination))

    def restricted_to(self, lend_to: str) -> "Message":
        if lend_to == self.lend_to:
            return self
        message = self.with_body(self.body)
        message.lend_to = lend_to
        return message

    def with_body(self, body: Body) -> "Message":
        """It has the broker's notes too."""
        message = self.copy()
        message.body = body
        message.publisher = self.publisher
        message.redelivered = self.redelivered
        message.has_room = self.has_room
        message.last_hop = self.last_hop
        message.provisional = self.provisional
        message.trail = self.trail
        return message

    def with_notes(self, notes: bytes) -> "Message":
        """As headers and as annotations, each where there is room."""
        added = entries_of(notes)
        headers = props.split_headers(self.properties)
        headers.update({name: Encoded(as_field(value)) for name, value in added.items()})
        message = self.with_body(self.body)
        properties = props.with_headers(self.properties, headers)
        if len(properties) <= props.MOST_BYTES:
            message.properties = properties
        if self.envelope:
            message.envelope = Envelope(self.envelope).with_more_annotations(added)
        return message

    def with_header(self, name: str, value: object) -> "Message":
        """Without it, if its properties have no room."""
        headers = props.split_headers(self.properties)
        headers[name] = value
        message = self.copy()
        properties = props.with_headers(self.properties, headers)
        if len(properties) <= props.MOST_BYTES:
            message.properties = properties
        return message


def oversize(body_bytes: int, most_bytes: int) -> str:
    return f"larger than limits.max_message_bytes, {most_bytes}" if body_bytes > most_bytes else ""


def expiration_ms(expiration: str) -> int | None:
    """None if the property is no number."""
    digits = expiration.removeprefix("+")
    return int(digits) if digits.isascii() and digits.isdigit() else None


def ttl_s_of(properties: bytes) -> float:
    ttl_ms = expiration_ms(props.text(properties, props.EXPIRATION) or "")
    return NEVER if ttl_ms is None else min(ttl_ms, MAX_TTL_MS) / 1000


def strings_in(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def address_of(exchange: str, routing_key: str) -> bytes:
    return short_string(exchange) + short_string(routing_key)


class Holder:
    """Whoever has entries that are not settled."""

    def evict(self, entries: list["Entry"], reason: str) -> None:
        """Make it let go of these, if it can be made to."""


class Entry:
    """A message's place in a queue: at home, or on loan from there."""

    def __init__(self, message: Message) -> None:
        self.message: Message | None = message  # None while it is only in the store, or elsewhere
        self.body_bytes = len(message.body)
        self.redelivered = message.redelivered
        self.released = False  # it is flagged for that alone
        self.expires_at = NEVER
        self.returns = 0  # how often consumers have requeued it
        self.holder: Holder | None = None
        self.handed_at = 0.0  # when its holder got it, or reclaimed it after a restart
        self.ack_by = NEVER  # while a client holds it

    @property
    def borrowed(self) -> bool:
        return False

    @property
    def lane_id(self) -> int:
        """With `identity`, this names the message in the whole mesh and across boots. 0 if nothing does."""
        return 0

    @property
    def identity(self) -> int:
        """Those of one lane rise in its order."""
        return 0

    @property
    def ack_timeout_s(self) -> float:
        """What the nodes that it came through allow a consumer."""
        return NEVER

    @property
    def delivery_count(self) -> int:
        """As AMQP 1.0 has it, where it is all that says that a message may be a repeat."""
        return self.returns or int(self.redelivered and not self.released)

    @property
    def notes(self) -> bytes:
        """The annotations that consumers have added, unless its message has them already."""
        return b""

    def annotate(self, notes: bytes) -> None:
        """Comes before it is settled."""

    def flag(self, released: bool = False) -> None:
        self.released = released and (self.released or not self.redelivered)
        self.redelivered = True

    def handed_out(self) -> None:
        """Whoever took it has its message now."""

    def settle(self, outcome: int) -> None:
        raise NotImplementedError


def evict(entries: list[Entry], reason: str) -> None:
    by_holder: dict[Holder, list[Entry]] = {}
    for entry in entries:
        if entry.holder is not None:
            by_holder.setdefault(entry.holder, []).append(entry)
    for holder, held in by_holder.items():
        holder.evict(held, reason)


def without_copy_keys(properties: bytes) -> bytes:
    """CC and BCC have been acted on. Published again, they would send the message to more queues."""
    if b"CC" not in properties:
        return properties
    headers = props.split_headers(properties)
    kept = {name: value for name, value in headers.items() if name not in ("CC", "BCC")}
    return properties if len(kept) == len(headers) else props.with_headers(properties, kept)
