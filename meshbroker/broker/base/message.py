"""A message, and what can become of it."""

from typing import Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.restriction import combine
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.scalars import short_string, short_string_at
from meshbroker.wire.values.tables import Table, decode_table, encode_table

# What became of an entry that was taken from its queue. These numbers also travel on links.
ACK: Final = 0
REJECT: Final = 1
REQUEUE: Final = 2  # a consumer had it and did not finish
GIVE_BACK: Final = 3  # no consumer saw it
INTERRUPT: Final = 4  # a consumer may have seen it, but a node or a link failed it: flagged, not counted

# What is known of a provisional message.
FIRST_TRY: Final = 1
MAYBE_AGAIN: Final = 2  # an earlier arrival may have been lost in a crash
MAX_TTL_MS: Final = 10 * 365 * 24 * 3600 * 1000


class Message:
    """Shared by every queue that it reaches, and never changed once it is routed."""

    def __init__(self, address: bytes, properties: bytes, body: bytes, persistent: bool) -> None:
        self.address = address  # the exchange and the routing key, as two short strings
        self.properties = properties
        self.body = body
        self.persistent = persistent
        self.ttl_s = NEVER
        self.publisher = 0  # its connection, for no-local
        self.redelivered = False  # it came from elsewhere, where it may have been delivered already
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
    def size_bytes(self) -> int:
        return len(self.address) + len(self.properties) + len(self.body) + len(self.trail) + len(self.lend_to)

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
        message = self.copy()
        message.lend_to = lend_to
        message.publisher = self.publisher
        message.redelivered = self.redelivered
        message.last_hop = self.last_hop
        message.provisional = self.provisional
        message.trail = self.trail
        return message

    def with_header(self, name: str, value: object) -> "Message":
        headers = props.split_headers(self.properties)
        headers[name] = value
        message = self.copy()
        message.properties = props.with_headers(self.properties, headers)
        return message


def strings_in(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def address_of(exchange: str, routing_key: str) -> bytes:
    return short_string(exchange) + short_string(routing_key)
