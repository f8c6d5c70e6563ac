"""Publisher confirms: in order, each after the commit that holds its message."""

from collections import deque

from meshbroker.broker.base.clock import Chore
from meshbroker.broker.context import Context
from meshbroker.broker.routing.exchange import NEEDS_COMMIT, REFUSED
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import FrameWriter


class Confirms:
    """Keeps one record for each run of publishes that wait for the same commit."""

    def __init__(self, context: Context, writer: FrameWriter, channel: int) -> None:
        self._journal = context.journal
        self._writer = writer
        self._channel = channel
        self._open = True
        self._published = 0
        self._answered = 0
        self.ticket = 0  # what the newest run waits for
        self._runs: deque[tuple[int, int, bool]] = deque()  # the older ones: last publish, ticket, accepted
        self._apart: set[int] = set()  # answered by `resolve`, and not yet passed by the runs
        self._unresolved = 0
        self._at_end_of_turn = Chore(context.clock.last, self.flush)

    @property
    def unconfirmed(self) -> int:
        return self._published - self._answered - len(self._apart) + self._unresolved

    def add(self, result: int) -> None:
        """`result` is what the queues said."""
        journal = self._journal
        if result & REFUSED:
            self._runs.append((self._published, self.ticket, True))
            self._runs.append((self._published + 1, self.ticket, False))
        elif result & NEEDS_COMMIT and self.ticket != journal.ticket:
            self._runs.append((self._published, self.ticket, True))
            self.ticket = journal.ticket
            journal.when_committed(self.ticket, self.flush)
        if self.ticket <= journal.committed:
            self._at_end_of_turn.schedule()
        self._published += 1

    def add_apart(self) -> int:
        """A publish that another node must answer for. Later ones do not wait for it."""
        self.add(0)
        self._apart.add(self._published)
        self._unresolved += 1
        return self._published

    def resolve(self, tag: int, accepted: bool) -> None:
        self._unresolved -= 1
        self._writer.method(self._channel, m.BasicAck(tag=tag) if accepted else m.BasicNack(tag=tag))

    def flush(self) -> None:
        if self._open:
            self.send_committed()

    def close(self) -> None:
        self.flush()
        self._open = False

    def send_committed(self) -> None:
        committed = self._journal.committed
        last = self._answered
        while self._runs and self._runs[0][1] <= committed:
            run = self._runs.popleft()
            if not run[2]:
                self._ack(last)
                self._writer.method(self._channel, m.BasicNack(tag=run[0]))
                self._answered = run[0]
            last = run[0]
        self._ack(self._published if self.ticket <= committed else last)

    def _ack(self, last: int) -> None:
        if self._apart or self._unresolved:
            while self._answered < last:
                self._answered += 1
                if self._answered in self._apart:
                    self._apart.remove(self._answered)
                else:
                    self._writer.ack(self._channel, self._answered)
        elif last > self._answered:
            self._writer.ack(self._channel, last, last > self._answered + 1)
            self._answered = last
