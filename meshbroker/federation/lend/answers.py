"""Telling a borrower what it would be lent. Its question travels on as a want would, but lends nothing."""

from typing import Final

from meshbroker.broker.base.restriction import allows
from meshbroker.broker.queues.kinds import Kind
from meshbroker.broker.queues.looking import ready_by_restriction
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.queues.workload import share_of
from meshbroker.federation.borrow.links import Links
from meshbroker.federation.lend.session import LendSession
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.places import names_on
from meshbroker.federation.protocol.questions import MOST_NAMES, Answer, Question, QueueReport, write_reports
from meshbroker.wire.values.errors import AmqpError, Code

_REMEMBERED: Final = 20_000  # pairs of a question and a queue


class Answers:
    def __init__(self, links: Links) -> None:
        self._links = links
        self._relayed: dict[tuple[str, str], int] = {}  # after how few hops

    def answer(self, session: LendSession, ask: protocol.Ask) -> None:
        if len(ask.queues) > MOST_NAMES:
            raise AmqpError(Code.COMMAND_INVALID, "a malformed link.ask")
        vhost = session.vhost
        endpoint = session.endpoint
        path = session.vouch(ask.path)

        def tell(answer: Answer) -> None:
            if session.endpoint is endpoint:
                reports = write_reports(answer.reports)
                place, alarm = answer.place, answer.alarm
                session.send(protocol.Tell(question=ask.question, place=place, alarm=alarm, reports=reports))

        def done() -> None:
            if session.endpoint is endpoint:
                session.send(protocol.AskOk(question=ask.question))

        reports: list[QueueReport] = []
        onward: list[Queue] = []
        for name in ask.queues:
            queue = vhost.queues.get(name)
            status = session.status_of(name, path)
            if queue is None or status != Status.SERVING:
                reports.append(QueueReport(name, status))
            else:
                reports.append(_look_at(queue, ask, names_on(path)))
                if queue.supply is not None and queue.consumers.leave_some and self._is_news(ask, name):
                    onward.append(queue)
        alarms = vhost.context.alarms
        tell(Answer(self._links.here, alarms.reason if alarms.raised else "", reports))
        question = Question(ask.question_id, ask.origin, tell, done)
        question.path = path
        question.priority = ask.biased_priority - protocol.PRIORITY_BIAS
        self._links.ask(onward, question)

    def _is_news(self, ask: protocol.Ask, name: str) -> bool:
        """Only a shorter way is passed on again, or a mesh would carry every path."""
        hops = len(ask.path)
        if self._relayed.get((ask.question_id, name), 256) <= hops:
            return False
        if len(self._relayed) >= _REMEMBERED:
            self._relayed.clear()
        self._relayed[ask.question_id, name] = hops
        return True


def _look_at(queue: Queue, ask: protocol.Ask, reached: list[str]) -> QueueReport:
    report = QueueReport(queue.name, Status.SERVING)
    report.ready = queue.ready
    report.share = share_of(queue, ask.origin)
    report.consumers = 0 if queue.consumers.leave_some else len(queue.consumers.all)
    overdue = queue.dispatcher.sorter is not None and queue.dispatcher.sorter.has_overdue()
    lending = queue.lending
    shares = (
        ask.overflow and queue.consumers.sole is None and (lending is None or not lending.has_one_holder())
    )
    priority = ask.biased_priority - protocol.PRIORITY_BIAS
    for restriction, count in (ready_by_restriction(queue) or {queue.lend_to: 0}).items():
        if not all(allows(restriction, node) for node in reached):
            report.barred += count
        elif shares:
            report.lendable += count
        elif not queue.consumers.claim(Kind(restriction, 0, (), overdue)):
            rival = None if lending is None else lending.ahead_of(ask.origin, priority, restriction)
            if rival is None:
                report.lendable += count
            else:
                report.rival = rival.node
    return report
