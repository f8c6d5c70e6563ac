"""What travels about loans: the terms that a run of them shares, their settlements, and claims to them."""

import struct
import zlib
from typing import Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import RELEASE, Message
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes

HELD: Final = RELEASE + 1  # in place of an outcome: it is not settled
HOP_BYTES: Final = 5
LEAST_GRACE_S: Final = 4.0  # for a sole consumer, as a shorter lease would lapse between two pings

_CLAIM: Final = struct.Struct(">QQB")
NO_MESSAGE: Final = Message(b"", b"", b"", False)  # for an entry that stands only for its loan

_RUN: Final = struct.Struct(">QIB")
_RUNS_PER_FRAME: Final = 256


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
        self.path_sum = 0  # if they were relayed


NO_TERMS: Final = LoanTerms("", 0, b"")


def hop_of(upstream: str, adopts: bool) -> bytes:
    """How a relay that has restarted finds the way again. `adopts`: it dead-letters for the home."""
    return zlib.crc32(to_bytes(upstream)).to_bytes(HOP_BYTES - 1) + bytes([adopts])


def write_claim(loan: int, identity: int, outcome: int) -> bytes:
    return _CLAIM.pack(loan, identity, outcome)


def read_claims(payload: bytes) -> list[tuple[int, int, int]]:
    return _read(payload, _CLAIM, HELD, "link.reclaim", "claim")


class Settlements:
    """What became of loans, as runs of neighbours with one outcome."""

    def __init__(self) -> None:
        self._runs: list[bytes] = []
        self._first = 0
        self._count = 0
        self._outcome = 0

    def add(self, loan: int, outcome: int) -> None:
        if loan != self._first + self._count or outcome != self._outcome:
            self._close_run()
            self._first = loan
            self._outcome = outcome
        self._count += 1

    def take(self) -> list[bytes]:
        """Payloads for link.settle."""
        self._close_run()
        runs, self._runs = self._runs, []
        return [b"".join(runs[at : at + _RUNS_PER_FRAME]) for at in range(0, len(runs), _RUNS_PER_FRAME)]

    def _close_run(self) -> None:
        if self._count:
            self._runs.append(_RUN.pack(self._first, self._count, self._outcome))
            self._first += self._count
            self._count = 0


def read_runs(payload: bytes) -> list[tuple[int, int, int]]:
    return _read(payload, _RUN, RELEASE, "link.settle", "run")


def _read(
    payload: bytes, layout: struct.Struct, most: int, method: str, noun: str
) -> list[tuple[int, int, int]]:
    if len(payload) % layout.size:
        raise AmqpError(Code.SYNTAX_ERROR, f"{method} holds part of a {noun}")
    rows: list[tuple[int, int, int]] = list(layout.iter_unpack(payload))
    if any(outcome > most for _, _, outcome in rows):
        raise AmqpError(Code.SYNTAX_ERROR, f"{method} holds an unknown outcome")
    return rows
