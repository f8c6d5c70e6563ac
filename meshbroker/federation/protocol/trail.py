"""What a copy from a federated exchange carries beside its content. No header is involved.

A federated queue and its twins take a message once between them: that is the queue's *share*. Where a message
enters the mesh, each share is given an *owner*, the place whose twin is to take it, and one way there. Other
copies of the message may come to that place first, so the shares in a copy have an identity of their own on
each link, their *parcel*.

A relay that finds a twin which the trail does not name cannot know what other relays do. It gives an owner to
a *loose* share, which goes by every way under the message's own identity.

An exchange type that picks one binding of many leaves that to each node. A share from it is *tentative*: the
twin takes it only if the exchange there picks that queue.
"""

from typing import Final

from meshbroker.broker.base.message import FIRST_TRY, Message, strings_in
from meshbroker.broker.queues.cycles import note_deaths
from meshbroker.federation.protocol.places import MOST_HOPS, node_at
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table, decode_table, encode_table

_MAX_NUMBER: Final = 1 << 62
_ANY_VHOST: Final = " *"
_FIELDS: Final = 7
_FORMAT_1_FIELDS: Final = 8


class Trail:
    def __init__(self, origin: str, number: int, hops_left: int) -> None:
        # The boot that published it, as a later one may use its number again. Empty if it came from
        # another kind of broker, which gives a message no identity.
        self.origin = origin
        self.number = number
        self.hops_left = hops_left
        self.visited: list[str] = []  # places
        self.exchanges: list[str] = []  # where it enters the next node
        self.extra_keys: list[str] = []
        self.deaths: list[str] = []  # for a dead letter, those that make a cycle
        self.redelivered = False  # it may have entered the mesh before, under another identity
        self.owners: dict[str, str] = {}  # by queue; "" if a twin on the way has taken the share
        self.loose: list[str] = []
        self.tentative: list[str] = []
        self.shares: list[str] = []  # the queues whose shares this copy carries
        self.knows_shares = True  # format 1 did not list them
        self.only_shares = False  # no other queue is to take this copy
        self.parcel_origin = ""
        self.parcel_number = 0
        self.receipts: list[bytes] = []  # one from each node that sent the shares on; see `receipts`
        self.dead_ends: list[str] = []  # ways to an owner by which the shares have come back

    def copy(self) -> "Trail":
        """The message's own part, with no share in it. The lists are never changed in place."""
        trail = Trail(self.origin, self.number, self.hops_left)
        trail.visited = self.visited
        trail.exchanges = self.exchanges
        trail.extra_keys = self.extra_keys
        trail.deaths = self.deaths
        trail.redelivered = self.redelivered
        trail.owners = self.owners.copy()
        trail.loose = self.loose
        trail.tentative = self.tentative
        trail.receipts = self.receipts
        trail.dead_ends = self.dead_ends
        return trail

    def parcelled(self) -> list[str]:
        return [name for name in self.shares if name not in self.loose]

    def has_visited(self, place: str) -> bool:
        return any(same_place(each, place) for each in self.visited)

    def unwrap(self, copy: Message, ttl_s: float) -> Message:
        """The message as a queue takes it."""
        message = copy.copy()
        message.ttl_s = ttl_s
        message.last_hop = not self.hops_left or not self.origin
        message.redelivered = self.redelivered
        message.provisional = FIRST_TRY if self.origin else 0
        if self.extra_keys:
            in_sight = message.cc_keys()
            message.set_blind_keys([key for key in self.extra_keys if key not in in_sight])
        note_deaths(message, self.deaths)
        return message

    def encode(self) -> bytes:
        identity = [self.origin, self.number]
        table: Table = {
            "": [*identity, self.hops_left, self.visited, self.exchanges, self.extra_keys, self.owners]
        }
        if self.loose:
            table["loose"] = self.loose
        if self.tentative:
            table["tentative"] = self.tentative
        if self.shares:
            parcel = [self.parcel_origin, self.parcel_number]
            table["shares"] = [*parcel, self.shares, self.only_shares, self.receipts, self.dead_ends]
        if self.deaths:
            table["deaths"] = self.deaths
        if self.redelivered:
            table["redelivered"] = True
        return encode_table(table)


def decode_trail(raw: bytes) -> Trail:
    table = decode_table(raw)
    fields = table.get("")
    if not isinstance(fields, list) or len(fields) not in (_FIELDS, _FORMAT_1_FIELDS):
        raise _malformed()
    hops_left, owners = fields[2], fields[6]
    if not (isinstance(hops_left, int) and 0 <= hops_left < MOST_HOPS and isinstance(owners, dict)):
        raise _malformed()
    origin, number = _identity(fields)
    trail = Trail(origin, number, hops_left)
    trail.visited = strings_in(fields[3])
    trail.exchanges = strings_in(fields[4])
    trail.extra_keys = strings_in(fields[5])
    trail.owners = {name: owner for name, owner in owners.items() if isinstance(owner, str)}
    if len(fields) == _FORMAT_1_FIELDS:
        trail.visited = [anywhere_at(node) for node in trail.visited]
        trail.owners = {name: node and anywhere_at(node) for name, node in trail.owners.items()}
        trail.loose = [name for name, owner in trail.owners.items() if owner]
        trail.knows_shares = False
    if len(table) > 1:
        trail.deaths = strings_in(table.get("deaths"))
        trail.redelivered = "redelivered" in table
        trail.loose = strings_in(table.get("loose", trail.loose))
        trail.tentative = strings_in(table.get("tentative"))
        if "shares" in table:
            _read_shares(trail, table["shares"])
    return trail


def carries_shares(message: Message) -> bool:
    return message.trail != b"" and "shares" in decode_table(message.trail)


def _read_shares(trail: Trail, fields: object) -> None:
    if not (isinstance(fields, list) and len(fields) == 6 and isinstance(fields[4], list) and trail.origin):
        raise _malformed()
    trail.parcel_origin, trail.parcel_number = _identity(fields)
    trail.shares = [name for name in dict.fromkeys(strings_in(fields[2])) if trail.owners.get(name)]
    trail.only_shares = fields[3] is True
    trail.receipts = [each for each in fields[4] if isinstance(each, bytes)]
    trail.dead_ends = strings_in(fields[5])


def _identity(fields: list[object]) -> tuple[str, int]:
    origin, number = fields[0], fields[1]
    if isinstance(origin, str) and len(origin) < 64 and isinstance(number, int) and 0 <= number < _MAX_NUMBER:
        return origin, number
    raise _malformed()


def _malformed() -> AmqpError:
    return AmqpError(Code.SYNTAX_ERROR, "a copy has a malformed trail")


def anywhere_at(node: str) -> str:
    """Format 1 stored a node where there is now a place."""
    return node + _ANY_VHOST


def same_place(one: str, other: str) -> bool:
    if one == other:
        return True
    node = node_at(one)
    return node == node_at(other) and anywhere_at(node) in (one, other)
