"""Answers questions about another kind of broker's queues, with passive declares."""

from collections import deque
from typing import Final

from meshbroker.amqp091.client.channel import Channel, Channels, Listener
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.questions import Answer, Question, QueueReport
from meshbroker.federation.upstreams.foreign.declaration import status_for
from meshbroker.wire.amqp091 import methods as m

_MOST_WAITING: Final = 100_000
_MOST_IN_FLIGHT: Final = 256


class QueueCounter(Listener):
    """A missing queue closes the channel and voids the declares behind it, so their number grows slowly."""

    def __init__(self, channels: Channels, upstream: str) -> None:
        self._channels = channels
        self._upstream = upstream
        self._channel: Channel | None = None
        self._waiting: deque[tuple[Question, str]] = deque()
        self._in_flight: deque[tuple[Question, str]] = deque()
        self._window = 8
        self._reports: list[QueueReport] = []  # of the oldest question

    def ask(self, question: Question) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            question.done()
            return
        self._waiting.extend([(question, name) for name in question.names])
        self._send()

    def close(self) -> None:
        """The connection is going."""
        questions = {each[0]: None for each in [*self._in_flight, *self._waiting]}
        self._in_flight.clear()
        self._waiting.clear()
        self._send()
        for question in questions:
            question.done()

    def refused(self, code: int, text: str) -> None:
        self._channel = None
        self._window = 1
        self._note(QueueReport(self._in_flight[0][1], status_for(code)))
        while self._in_flight:
            self._waiting.appendleft(self._in_flight.pop())
        self._send()

    def _declared(self, reply: m.Method) -> None:
        if not self._in_flight:
            return
        report = QueueReport(self._in_flight[0][1], Status.SERVING)
        if isinstance(reply, m.QueueDeclareOk):
            # A link gets whatever the consumers there have no room for, which is all that is ready.
            report.ready = report.lendable = reply.messages
            report.consumers = reply.consumers
        self._window = min(self._window + 1, _MOST_IN_FLIGHT)
        self._note(report)
        self._send()

    def _note(self, report: QueueReport) -> None:
        question = self._in_flight.popleft()[0]
        self._reports.append(report)
        if len(self._reports) == len(question.names):
            answer = Answer(self._upstream, "", self._reports)
            answer.link = self._upstream
            self._reports = []
            question.heard(answer)
            question.done()

    def _send(self) -> None:
        while self._waiting and len(self._in_flight) < self._window:
            if self._channel is None:
                self._channel = Channel(self._channels, self)
            self._in_flight.append(self._waiting.popleft())
            declare = m.QueueDeclare(queue=self._in_flight[-1][1], passive=True, arguments={})
            self._channel.call(declare, self._declared)
        if not self._in_flight and self._channel is not None:
            self._channel.close()
            self._channel = None
