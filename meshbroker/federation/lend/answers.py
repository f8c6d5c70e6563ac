"""Asking upstreams what they could lend. A question goes where demand would, but is none."""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.restriction import allows
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.broker.queues.lending import has_local_for
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.queues.withheld import ready_by_restriction
from meshbroker.federation.lend.want import LinkConsumer, LinkHolder, status_of
from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.places import names_on, node_at
from meshbroker.federation.protocol.questions import MOST_NAMES, Answer, Finding, Question, write_findings
from meshbroker.federation.queues.supply import QueueSupply
from meshbroker.wire.values.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.federation.borrow.link import Link
    from meshbroker.federation.lend.session import Lender
    from meshbroker.federation.vhost import Site

_REMEMBERED: Final = 20_000  # pairs of a survey and a queue


class Surveys:
    def __init__(self, site: "Site") -> None:
        self._site = site
        self._relayed: dict[tuple[str, str], int] = {}  # after how few hops

    def ask(self, queues: list[Queue], question: Question) -> None:
        """Put the question to each link that would borrow for any of at most MOST_NAMES queues."""
        waiting = 1

        def arrive() -> None:
            nonlocal waiting
            waiting -= 1
            if not waiting:
                question.done()

        for upstream in self._site.links.values():
            source = upstream.source
            if source is None or upstream.silent or upstream.place in question.path:
                continue
            part = Question(question.survey, question.origin, question.heard, arrive)
            part.names = [queue.name for queue in queues if _borrows(queue, upstream)]
            part.path = question.path
            part.priority = min(question.priority, upstream.settings.priority)
            if part.names and len(question.path) < upstream.settings.max_hops:
                waiting += 1
                source.ask(part)
        arrive()

    def answer(self, lender: "Lender", ask: link.Ask) -> None:
        if len(ask.queues) > MOST_NAMES:
            raise AmqpError(Code.COMMAND_INVALID, "a malformed link.ask")
        vhost = self._site.vhost
        endpoint = lender.endpoint
        path = lender.vouch(ask.path)

        def tell(answer: Answer) -> None:
            if lender.endpoint is endpoint:
                findings = write_findings(answer.findings)
                lender.send(
                    link.Tell(
                        question=ask.question, place=answer.place, alarm=answer.alarm, findings=findings
                    )
                )

        def done() -> None:
            if lender.endpoint is endpoint:
                lender.send(link.AskOk(question=ask.question))

        findings: list[Finding] = []
        onward: list[Queue] = []
        for name in ask.queues:
            queue = vhost.queues.get(name)
            status = status_of(lender, name, path)
            if queue is None or status != link.SERVING:
                findings.append(Finding(name, status))
            else:
                findings.append(_look_at(queue, ask, names_on(path)))
                if queue.supply is not None and not queue.consumers.all and self._is_news(ask, name):
                    onward.append(queue)
        alarms = vhost.broker.alarms
        tell(Answer(self._site.place, alarms.reason if alarms.raised else "", findings))
        question = Question(ask.survey, ask.origin, tell, done)
        question.path = path
        question.priority = ask.biased_priority - link.PRIORITY_BIAS
        self.ask(onward, question)

    def _is_news(self, ask: link.Ask, name: str) -> bool:
        """Only a shorter way is passed on again, or a mesh would carry every path."""
        hops = len(ask.path)
        if self._relayed.get((ask.survey, name), 256) <= hops:
            return False
        if len(self._relayed) >= _REMEMBERED:
            self._relayed.clear()
        self._relayed[ask.survey, name] = hops
        return True


def borrower_of(consumer: Consumer) -> str:
    """The node whose consumers a link borrows for."""
    if isinstance(consumer, LinkConsumer):
        return node_at(next(iter(consumer.demand.path)))
    return consumer.lender.borrower if isinstance(consumer, LinkHolder) else "RabbitMQ's federation plugin"


def _borrows(queue: Queue, upstream: "Link") -> bool:
    return isinstance(queue.supply, QueueSupply) and upstream in queue.supply.links


def _look_at(queue: Queue, ask: link.Ask, reached: list[str]) -> Finding:
    finding = Finding(queue.name, link.SERVING)
    finding.ready = queue.ready
    finding.consumers = len(queue.consumers.all)
    lending = queue.lending
    shares = (
        ask.overflow and queue.consumers.sole is None and (lending is None or not lending.has_one_holder())
    )
    priority = ask.biased_priority - link.PRIORITY_BIAS
    for restriction, count in (ready_by_restriction(queue) or {queue.lend_to: 0}).items():
        if not all(allows(restriction, node) for node in reached):
            finding.barred += count
        elif shares:
            finding.lendable += count
        elif not has_local_for(queue, restriction):
            rival = None if lending is None else lending.ahead_of(ask.origin, priority, restriction)
            if rival is None:
                finding.lendable += count
            else:
                finding.rival = borrower_of(rival)
    return finding
