"""Publisher confirms: in order, each after the commit that holds its message."""

from collections import deque
from typing import TYPE_CHECKING

from meshbroker.broker.clock import Chore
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
        self._runs: deque[tuple[int, int]] = deque()  # the older ones: last publish, ticket
        self._at_end_of_turn = Chore(channel.clock.last, self.flush)

    def accept(self, needs_commit: bool) -> None:
        journal = self._journal
        if needs_commit and self._ticket != journal.ticket:
            self._runs.append((self._published, self._ticket))
            self._ticket = journal.ticket
            journal.when_committed(self._ticket, self.flush)
        elif self._ticket <= journal.committed:
            self._at_end_of_turn.schedule()
        self._published += 1

    def flush(self) -> None:
        committed = self._journal.committed
        last = self._answered
        while self._runs and self._runs[0][1] <= committed:
            last = self._runs.popleft()[0]
        if self._ticket <= committed:
            last = self._published
        if last > self._answered and self._channel.open:
            self._channel.send(m.BasicAck(tag=last, multiple=last > self._answered + 1))
            self._answered = last
