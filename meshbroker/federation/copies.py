"""Copies from an upstream's exchanges: borrowed from its buffer, published here, acked once committed."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Timer
from meshbroker.broker.cycles import goes_round, note_deaths
from meshbroker.broker.destination import REFUSED, Destination
from meshbroker.broker.exchange import Pending, Unavailable
from meshbroker.broker.message import ACK, REJECT, Message
from meshbroker.broker.publishing import Publisher
from meshbroker.broker.queue import Queue
from meshbroker.broker.routing import route
from meshbroker.federation.borrowing import Borrowing
from meshbroker.federation.source import Loan
from meshbroker.federation.trail import Trail, decode_trail
from meshbroker.wire.errors import AmqpError

if TYPE_CHECKING:
    from meshbroker.federation.link import Link

log: Final = logging.getLogger("meshbroker")

_WINDOW: Final = 20_000
_REST_S: Final = 1.0


class ForCopies(Borrowing):
    """When a copy cannot be taken, all go back to wait in order, and the buffer takes the strain."""

    def __init__(self, link: "Link") -> None:
        super().__init__(link.clock, "", link.agent.broker.boot_id, [link])
        self.sole = self.brief = True
        self.obstacle = ""  # why copies are waiting upstream
        self._link = link
        self._vhost = link.site.vhost
        self._publisher = CopyPublisher(link)
        self._uncommitted = 0
        self._resting = False
        self._routing = False  # the first copy waits for an exchange's answer
        self._rest = Timer(self.clock, self._rested)

    def wanted(self) -> bool:
        return not self._resting and not self._vhost.stopping

    def appetite(self, margin: int) -> int:
        return _WINDOW - self._uncommitted

    def wake(self) -> None:
        taken: list[Loan] = []
        obstacle = ""
        while not obstacle and not self._routing and (subscription := self.best()) is not None:
            try:
                obstacle = self._publisher.admit(subscription.held[0])
            except Pending as pending:
                self._routing = True
                pending.then(self._routed)
                break
            except Unavailable as unavailable:
                obstacle = unavailable.reason
            except AmqpError as error:
                log.error("a copy from %s is dropped: %s", self._link.name, error.reason)
                self.take(subscription).settle(REJECT)
                continue
            if not obstacle:
                taken.append(self.take(subscription))
                taken[-1].message = None
                self.clock.run_soon()
        if taken:
            self._link.site.exchanges.seen.save()
            self._uncommitted += len(taken)
            self._vhost.journal.when_committed(self._publisher.ticket, lambda: self._committed(taken))
        if obstacle:
            if obstacle != self.obstacle:
                log.warning("copies wait at %s: %s", self._link.name, obstacle)
            self._resting = True
            self._rest.after(_REST_S)
            self.unwant()
        self.obstacle = obstacle
        self.review()

    def _routed(self) -> None:
        self._routing = False
        if not self._vhost.stopping:
            self.wake()

    def _rested(self) -> None:
        self._resting = False
        self.review()

    def _committed(self, loans: list[Loan]) -> None:
        self._uncommitted -= len(loans)
        for loan in loans:
            loan.settle(ACK)
        self.review()


class CopyPublisher(Publisher):
    """A link, as it publishes what its upstream has copied."""

    def __init__(self, link: "Link") -> None:
        super().__init__(link.site.vhost, whole=True, attended=False)
        self._link = link
        self._trail = Trail("", 0, 0)  # of the copy in hand

    def admit(self, loan: Loan) -> str:
        """Publish one copy, or return what is in its way."""
        assert loan.message is not None
        seen = self._link.site.exchanges.seen
        trail = self._trail = decode_trail(loan.message.trail)
        seen_with = seen.hops_left(trail.origin, trail.number) if trail.origin else -1
        if seen_with >= trail.hops_left:
            return ""
        message = loan.message.copy()
        message.ttl_s = loan.expires_at - self.vhost.clock.now
        message.last_hop = not trail.hops_left or not trail.origin
        # Without an identity, only the loan's flag says whether it is a repeat.
        message.redelivered = trail.redelivered or (loan.redelivered and not trail.origin)
        message.provisional = trail.origin != ""
        message.verdicts = loan.message.verdicts
        if trail.extra_keys:
            in_sight = message.cc_keys()
            message.set_blind_keys([key for key in trail.extra_keys if key not in in_sight])
        if trail.deaths:
            note_deaths(message, trail.deaths)
        try:
            destinations = self._route(message, trail)
        except Pending:
            # The answer must be there when the loan is tried again, with a new copy.
            loan.message.verdicts = message.verdicts = message.verdicts or {}
            raise
        if seen_with >= 0:  # one that has been here only goes on, as it now has more hops left than then
            for each in destinations:
                if isinstance(each, Queue) and each.federated is not False:
                    trail.twins.setdefault(each.name, "")
            destinations = [each for each in destinations if each.remote]
        if self.place(message, destinations) & REFUSED:
            return self.obstacle
        if trail.origin:
            seen.mark(trail.origin, trail.number, trail.hops_left)
        return ""

    def copies(self, message: Message, destinations: list[Destination]) -> list[tuple[Destination, Message]]:
        site = self._link.site
        trail = self._trail if self._trail.origin else site.exchanges.adopt(self._trail)
        return [
            (buffer.for_relayed, copy) for buffer, copy in site.buffers.plan(message, destinations, trail)
        ]

    def _route(self, message: Message, trail: Trail) -> list[Destination]:
        vhost = self.vhost
        exchanges = [vhost.exchanges[name] for name in trail.exchanges if name in vhost.exchanges]
        exchanges = [exchange for exchange in exchanges if self._link.federates_exchange(exchange)]
        keys = [message.routing_key, *trail.extra_keys]
        destinations = route(vhost, exchanges, keys, message, alternates=False, attended=False)
        return [each for each in destinations if not isinstance(each, Queue) or self._may_enter(each)]

    def _may_enter(self, queue: Queue) -> bool:
        """A federated queue and its twins are one queue, which takes a message once."""
        trail = self._trail
        if goes_round(trail.deaths, queue):
            return False
        if not trail.origin:  # from a broker that does not say which of its queues took it
            return not self._link.federates(queue)
        taker = trail.twins.get(queue.name)
        return taker is None or taker == self.vhost.broker.name or not is_twin(queue)


def is_twin(queue: Queue) -> bool:
    return queue.supply is not None or queue.federated is True
