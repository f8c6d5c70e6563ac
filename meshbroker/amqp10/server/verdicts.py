"""The outcomes of what a client sends in one session: in order, each after the commit that it needs."""

from collections import deque

from meshbroker.broker.base.clock import Chore
from meshbroker.broker.context import Context
from meshbroker.wire.amqp10.frames import FrameWriter
from meshbroker.wire.amqp10.performatives import disposition


class _Run:
    def __init__(self, first: int, state: bytes, settled: bool, ticket: int) -> None:
        self.first = self.last = first
        self.state = state
        self.settled = settled
        self.ticket = ticket


class Verdicts:
    def __init__(self, context: Context, writer: FrameWriter, channel: int) -> None:
        self._journal = context.journal
        self._writer = writer
        self._channel = channel
        self._open = True
        self._runs: deque[_Run] = deque()
        self._newest: _Run | None = None
        self._ticket = 0  # what that waits for
        self._at_end_of_turn = Chore(context.clock.last, self.flush)

    @property
    def backlog(self) -> int:
        """How many dispositions wait."""
        return len(self._runs)

    @property
    def unconfirmed(self) -> int:
        return sum(run.last - run.first + 1 for run in self._runs)

    def add(self, delivery_id: int, state: bytes, settled: bool, ticket: int) -> None:
        if ticket > self._ticket:
            self._ticket = ticket
            if ticket > self._journal.committed:
                self._journal.when_committed(ticket, self.flush)
        run = self._newest
        follows = run is not None and run.last + 1 == delivery_id and run.ticket == self._ticket
        if run is not None and follows and run.state is state and run.settled == settled:
            run.last = delivery_id
            return
        run = self._newest = _Run(delivery_id, state, settled, self._ticket)
        self._runs.append(run)
        self._at_end_of_turn.schedule()

    def flush(self) -> None:
        while self._runs and self._runs[0].ticket <= self._journal.committed:
            run = self._runs.popleft()
            if self._open:
                self._writer.send(
                    self._channel, disposition(True, run.first, run.last, run.settled, run.state)
                )
        if not self._runs:
            self._newest = None

    def close(self) -> None:
        self.flush()
        self._open = False
