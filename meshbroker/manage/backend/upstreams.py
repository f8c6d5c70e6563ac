"""What the upstreams hold for each federated queue. They are asked only when somebody wants to know."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from meshbroker.broker.base.clock import Clock
from meshbroker.broker.queues.queue import Queue
from meshbroker.federation.agent import Agent
from meshbroker.federation.protocol.questions import MOST_NAMES, Answer, Question, QueueReport
from meshbroker.federation.supply import QueueSupply
from meshbroker.manage.http.waiting import Event, Paced, within

FRESH_S = 1.0
WAIT_S = 1.5
_BELIEVED_S = 60.0  # an answer that came too late for one reader serves the next
_MOST_NODES = 1000


class _Knowledge:
    __slots__ = ("asked_at", "by_node", "done")

    def __init__(self, asked_at: float, done: Event) -> None:
        self.asked_at = asked_at
        self.done = done
        self.by_node: dict[str, tuple[float, Answer, QueueReport]] = {}  # with when it was asked for


class Upstreams:
    def __init__(self, agent: Agent, clock: Clock, turn: Callable[..., None]) -> None:
        self._federations = agent.vhosts
        self._clock = clock
        self._turn = turn
        self._known: dict[Queue, _Knowledge] = {}

    async def refresh(self, queues: Iterable[Queue]) -> None:
        """Waits at most WAIT_S for the answers."""
        awaited: dict[Event, None] = {}
        batch: list[Queue] = []
        async for queue in Paced(queue for queue in queues if queue.supply is not None):
            known = self._known.get(queue)
            if known and (not known.done.is_set() or self._clock.now < known.asked_at + FRESH_S):
                awaited[known.done] = None
                continue
            if batch and (len(batch) == MOST_NAMES or batch[0].vhost is not queue.vhost):
                awaited[self._ask(batch)] = None
                batch = []
            batch.append(queue)
        if batch:
            awaited[self._ask(batch)] = None
        with within(WAIT_S):
            for done in awaited:
                await done.wait()

    def reports(self, queue: Queue) -> list[tuple[Answer, QueueReport]]:
        """One for each node, however many ways lead to it."""
        known = self._known.get(queue)
        if known is None or queue.supply is None:
            return []
        return [
            (answer, report)
            for asked_at, answer, report in known.by_node.values()
            if self._clock.now < asked_at + _BELIEVED_S
            and (link := self._federations[queue.vhost.name].links.by_name.get(answer.link)) is not None
            and link.up
            and not link.silent
        ]

    def lendable(self, queue: Queue) -> int:
        return sum(report.lendable for _, report in self.reports(queue))

    async def forget_old(self) -> None:
        async for queue in Paced(self._known):
            if self._clock.now > self._known[queue].asked_at + _BELIEVED_S:
                del self._known[queue]

    def _ask(self, queues: list[Queue]) -> Event:
        now = self._clock.now
        done = Event()
        by_name: dict[str, _Knowledge] = {}
        for queue in queues:
            known = by_name[queue.name] = self._known.setdefault(queue, _Knowledge(now, done))
            known.asked_at, known.done = now, done

        own = Counter(key for queue in queues for key in _own_consumers(queue))

        def heard(answer: Answer) -> None:
            for report in answer.reports:
                known = by_name.get(report.queue)
                if known is None or len(known.by_node) > _MOST_NODES:
                    continue
                report.consumers = max(0, report.consumers - own[answer.link, report.queue])
                rival = known.by_node.get(answer.place)
                if rival is None or rival[0] < now or _worth(answer, report) > _worth(rival[1], rival[2]):
                    known.by_node[answer.place] = (now, answer, report)

        def finished() -> None:
            for known in by_name.values():
                known.by_node = {node: each for node, each in known.by_node.items() if each[0] >= now}
            done.set()

        vhost = queues[0].vhost
        question = Question(vhost.new_identity(), vhost.origin, heard, finished)
        self._turn(self._federations[vhost.name].links.ask, queues, question)
        return done


def _own_consumers(queue: Queue) -> Iterator[tuple[str, str]]:
    """By link and queue: RabbitMQ counts this node's link among its consumers."""
    if isinstance(queue.supply, QueueSupply):
        for audience in (queue.supply.local, *queue.supply.own.values(), *queue.supply.relays.values()):
            for each in audience.wants:
                if each.open and not each.link.native:
                    yield each.link.name, queue.name


def _worth(answer: Answer, report: QueueReport) -> tuple[int, bool]:
    return report.lendable, answer.node == answer.link
