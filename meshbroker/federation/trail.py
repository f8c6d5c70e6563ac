"""What a copy from a federated exchange carries beside its content. No header is involved."""

from typing import Final

from meshbroker.broker.message import strings_in
from meshbroker.wire.errors import AmqpError, Code
from meshbroker.wire.tables import Table, decode_table, encode_table

_MAX_NUMBER: Final = 1 << 62


class Trail:
    def __init__(self, origin: str, number: int, hops_left: int) -> None:
        # The boot that published it, as a later one may use its number again. Empty if it came from
        # another kind of broker, which gives a message no identity.
        self.origin = origin
        self.number = number
        self.hops_left = hops_left
        self.visited: list[str] = []  # nodes
        self.exchanges: list[str] = []  # where it enters the next node
        self.extra_keys: list[str] = []
        # Queues that have it, or will: the node whose twin is to take it, or "" if one already has.
        self.twins: Table = {}
        self.deaths: list[str] = []  # for a dead letter, those that make a cycle
        self.redelivered = False  # it may have entered the mesh before, under another identity

    def encode(self) -> bytes:
        fields = [
            self.origin,
            self.number,
            self.hops_left,
            self.visited,
            self.exchanges,
            self.extra_keys,
            self.twins,
            False,
        ]
        table: Table = {"": fields}
        if self.deaths:
            table["deaths"] = self.deaths
        if self.redelivered:
            table["redelivered"] = True
        return encode_table(table)


def decode_trail(raw: bytes) -> Trail:
    table = decode_table(raw)
    fields = table.get("")
    if isinstance(fields, list) and len(fields) == 8:
        origin, number, hops_left, twins = fields[0], fields[1], fields[2], fields[6]
        if (
            isinstance(origin, str)
            and isinstance(number, int)
            and isinstance(hops_left, int)
            and isinstance(twins, dict)
            and len(origin) < 64
            and 0 <= number < _MAX_NUMBER
            and 0 <= hops_left < 255
        ):
            trail = Trail(origin, number, hops_left)
            trail.visited = strings_in(fields[3])
            trail.exchanges = strings_in(fields[4])
            trail.extra_keys = strings_in(fields[5])
            trail.twins = twins
            trail.deaths = strings_in(table.get("deaths"))
            trail.redelivered = "redelivered" in table
            return trail
    raise AmqpError(Code.SYNTAX_ERROR, "a copy has a malformed trail")
