"""What became of loans, as runs of neighbours with one outcome."""

import struct
from typing import Final

from meshbroker.broker.base.message import INTERRUPT
from meshbroker.wire.values.errors import AmqpError, Code

_RUN: Final = struct.Struct(">QIB")
_RUNS_PER_FRAME: Final = 256


class Settlements:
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
    if len(payload) % _RUN.size:
        raise AmqpError(Code.SYNTAX_ERROR, "link.settle holds part of a run")
    runs: list[tuple[int, int, int]] = [(run[0], run[1], run[2]) for run in _RUN.iter_unpack(payload)]
    if any(outcome > INTERRUPT for _, _, outcome in runs):
        raise AmqpError(Code.SYNTAX_ERROR, "link.settle holds an unknown outcome")
    return runs
