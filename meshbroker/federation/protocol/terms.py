"""What a run of loans has in common: enough to judge their consumers by, and to reclaim them."""

import struct
import zlib
from typing import Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import INTERRUPT, Message
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes

HELD: Final = INTERRUPT + 1  # in place of an outcome: it is not settled
HOP_BYTES: Final = 5
LEAST_GRACE_S: Final = 4.0  # for a sole consumer, as a shorter lease would lapse between two pings

_CLAIM: Final = struct.Struct(">QQB")
NO_MESSAGE: Final = Message(b"", b"", b"", False)  # for an entry that stands only for its loan


class LoanTerms:
    def __init__(self, queue_name: str, lane_id: int, via: bytes) -> None:
        self.queue_name = queue_name  # empty for loans that are never reclaimed
        self.lane_id = lane_id
        self.via = via  # the hops between the upstream and the home
        self.dead_letters = False  # whether a reject is dead-lettered upstream
        self.ack_timeout_s = NEVER
        self.grace_s = NEVER  # the shortest on their way
        self.ordered = False  # whether no other node's consumers had them first
        # Whom they were borrowed for.
        self.origin = ""
        self.holder = ""
        self.sole = False
        self.relayed = False


NO_TERMS: Final = LoanTerms("", 0, b"")


def hop_of(upstream: str, adopts: bool) -> bytes:
    """How a relay that has restarted finds the way again. `adopts`: it dead-letters for the home."""
    return zlib.crc32(to_bytes(upstream)).to_bytes(HOP_BYTES - 1) + bytes([adopts])


def write_claim(loan: int, identity: int, outcome: int) -> bytes:
    return _CLAIM.pack(loan, identity, outcome)


def read_claims(payload: bytes) -> list[tuple[int, int, int]]:
    if len(payload) % _CLAIM.size:
        raise AmqpError(Code.SYNTAX_ERROR, "link.reclaim holds part of a claim")
    claims: list[tuple[int, int, int]] = [(each[0], each[1], each[2]) for each in _CLAIM.iter_unpack(payload)]
    if any(outcome > HELD for _, _, outcome in claims):
        raise AmqpError(Code.SYNTAX_ERROR, "link.reclaim holds an unknown outcome")
    return claims
