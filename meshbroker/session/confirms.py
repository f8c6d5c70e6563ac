"""Publisher confirms: in order, each after the commit that holds its message."""

from collections import deque
from typing import TYPE_CHECKING

from meshbroker.broker.clock import Chore
from meshbroker.broker.queue import NEEDS_COMMIT, REFUSED
from meshbroker.wire import methods as m

if TYPE_CHECKING:
    from meshbroker.session.channel import Channel


class Confirms:
    """Keeps one record for each run of publishes that wait for the same commit."""

    def __init__(self, channel: "Channel") -> None:
        self._channel = channel
        self._journal = channel.vhost.journal
        self._published = 0
        self._answered = 0
        self._ticket = 0  # what the newest run waits for
        self._runs: deque[tuple[int, int, bool]] = deque()  # the older ones: last publish, ticket, accepted
        self._at_end_of_turn = Chore(channel.clock.last, self.flush)

    def add(self, result: int) -> None:
        """`result` is what the queues said."""
        journal = self._journal
        if result & REFUSED:
            self._runs.append((self._published, self._ticket, True))
            self._runs.append((self._published + 1, self._ticket, False))
        elif result & NEEDS_COMMIT and self._ticket != journal.ticket:
            self._runs.append((self._published, self._ticket, True))
            self._ticket = journal.ticket
            journal.when_committed(self._ticket, self.flush)
        if self._ticket <= journal.committed:
            self._at_end_of_turn.schedule()
        self._published += 1

    def flush(self) -> None:
        if not self._channel.open:
            return
        committed = self._journal.committed
        last = self._answered
        while self._runs and self._runs[0][1] <= committed:
            run = self._runs.popleft()
            if not run[2]:
                self._ack(last)
                self._channel.send(m.BasicNack(tag=run[0]))
                self._answered = run[0]
            last = run[0]
        self._ack(self._published if self._ticket <= committed else last)

    def _ack(self, last: int) -> None:
        if last > self._answered:
            self._channel.send(m.BasicAck(tag=last, multiple=last > self._answered + 1))
            self._answered = last
