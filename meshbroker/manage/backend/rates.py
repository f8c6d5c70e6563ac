"""Rates, from samples of the core's totals: a message costs nothing here."""

from meshbroker.broker.queues.queue import Queue
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.lend.session import LendSession
from meshbroker.manage.http.waiting import Paced
from meshbroker.node import Node
from meshbroker.routes.route import Route

SAMPLE_EVERY_S = 2.5

Counted = Queue | Link | LendSession | Route


class _Samples:
    __slots__ = ("changed_at", "newer", "newer_at", "older", "older_at")

    def __init__(self, totals: tuple[int, ...], at: float) -> None:
        self.older = self.newer = totals
        self.older_at = self.newer_at = self.changed_at = at


class Rates:
    """A rate is the mean since the sample before last, so over 2.5 to 5 s."""

    def __init__(self, node: Node) -> None:
        self._agent = node.agent
        self._routes = node.routes
        self._clock = node.clock
        self._samples: dict[Counted, _Samples] = {}
        self._sampled_at = node.clock.now

    async def sample(self) -> None:
        counted: list[Counted] = [*self._agent.links.values(), *self._routes.by_key.values()]
        for federation in self._agent.vhosts.values():
            counted += [*federation.vhost.queues.values(), *federation.home.sessions.values()]
        kept: dict[Counted, _Samples] = {}
        began = self._clock.now
        async for each in Paced(counted):
            totals = totals_of(each)
            samples = kept[each] = self._samples_of(each)
            samples.older, samples.older_at = samples.newer, samples.newer_at
            samples.newer_at = self._clock.now
            if totals != samples.newer:
                samples.newer, samples.changed_at = totals, samples.newer_at
        self._samples = kept
        self._sampled_at = began

    def of(self, counted: Counted) -> list[float]:
        """Per second: a queue's published, delivered and acked, or the one total of anything else."""
        samples = self._samples_of(counted)
        span_s = max(self._clock.now - samples.older_at, 1.0)
        pairs = zip(totals_of(counted), samples.older, strict=True)
        return [round((total - before) / span_s, 1) for total, before in pairs]

    def idle_since(self, queue: Queue) -> float | None:
        samples = self._samples_of(queue)
        return samples.changed_at if totals_of(queue) == samples.older else None

    def _samples_of(self, counted: Counted) -> _Samples:
        """What the last round did not see has counted from zero since then."""
        return self._samples.get(counted) or _Samples((0,) * len(totals_of(counted)), self._sampled_at)


def totals_of(counted: Counted) -> tuple[int, ...]:
    if isinstance(counted, Queue):
        return counted.published, counted.delivered, counted.acked
    if isinstance(counted, Link):
        return (counted.borrowed,)
    return (counted.lent if isinstance(counted, LendSession) else counted.moved,)
