"""A binding as it travels upstream."""

from meshbroker.broker.base.message import strings_in
from meshbroker.config.topology import DELAYED_TYPE
from meshbroker.federation.protocol.trail import anywhere_at
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table, decode_table, encode_table, fingerprint


class Interest:
    """For a federated queue it names the queue and its place, the owner."""

    def __init__(self, exchange: str, kind: str, key: str, arguments: Table, twin: str, owner: str) -> None:
        self.exchange = exchange
        self.kind = kind
        self.key = key
        self.arguments = arguments
        self.twin = twin
        self.owner = owner
        # What a relay knows of the owner.
        self.away = False
        self.vouched = False

    @property
    def by_topic(self) -> bool:
        """It is served only by an exchange of its own kind, so this holds for that too."""
        return self.kind in ("topic", f"{DELAYED_TYPE} (topic)")

    def encode(self) -> bytes:
        """Equal for equal interests."""
        names = [self.exchange, self.kind, self.key, self.twin, self.owner]
        table: Table = {"": names, "arguments": fingerprint(self.arguments)[1:]}
        if self.twin:
            table |= {"away": self.away, "vouched": self.vouched}
        return encode_table(table)


def decode_interest(raw: bytes) -> Interest:
    table = decode_table(raw)
    names = strings_in(table.get(""))
    arguments = table.get("arguments")
    too_long = any(len(to_bytes(name)) > 255 for name in names)
    if len(names) != 5 or too_long or not isinstance(arguments, bytes):
        raise AmqpError(Code.SYNTAX_ERROR, "link.bind holds a malformed interest")
    interest = Interest(names[0], names[1], names[2], decode_table(arguments), names[3], names[4])
    if interest.twin and "away" not in table:
        interest.owner = anywhere_at(interest.owner)
    interest.away = table.get("away") is True
    interest.vouched = table.get("vouched") is True
    return interest
