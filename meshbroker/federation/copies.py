"""Copies from an upstream's exchanges: borrowed from its buffer, published here, acked once committed."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Timer
from meshbroker.broker.dead_letters import goes_round
from meshbroker.broker.destination import Destination
from meshbroker.broker.exchange import Pending, Unavailable
from meshbroker.broker.message import ACK, REJECT, Message
from meshbroker.broker.queue import Queue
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
                obstacle = self._admit(subscription.held[0])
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
            self._link.site.seen.save()
            self._uncommitted += len(taken)
            self._vhost.journal.when_committed(self._vhost.journal.ticket, lambda: self._committed(taken))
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

    def _admit(self, loan: Loan) -> str:
        """Publish one copy, or return what is in its way."""
        vhost = self._vhost
        site = self._link.site
        if vhost.broker.alarms.raised:
            return f"this node is {vhost.broker.alarms.reason}"
        assert loan.message is not None
        trail = decode_trail(loan.message.trail)
        seen_with = site.seen.hops_left(trail.origin, trail.number) if trail.origin else -1
        if seen_with >= trail.hops_left:
            return ""
        message = loan.message.copy()
        message.ttl_s = loan.expires_at - self.clock.now
        message.last_hop = not trail.hops_left or not trail.origin
        # Without an identity, only the loan's flag says whether it is a repeat.
        message.redelivered = trail.redelivered or (loan.redelivered and not trail.origin)
        message.provisional = trail.origin != ""
        message.verdicts = loan.message.verdicts
        try:
            destinations = self._route(message, trail)
        except Pending:
            # The answer must be there when the loan is tried again, with a new copy.
            loan.message.verdicts = message.verdicts = message.verdicts or {}
            raise
        message.verdicts = None
        # One that has been here only goes on, as it now has more hops left than it had then.
        queues = [each for each in destinations if isinstance(each, Queue) and seen_with < 0]
        if trail.dead:
            queues = [queue for queue in queues if not goes_round(message, queue)]
        onward = site.buffers.plan(message, destinations, trail if trail.origin else site.adopt(trail))
        for queue in queues:
            if queue.would_lose(message):
                return f"queue {queue.name!r} is full"
        for buffer, copy in onward:
            if buffer.queue is not None and buffer.queue.would_lose(copy):
                site.buffers.note(buffer, True)
                return f"the buffer for {buffer.borrower} is full"
        for queue in queues:
            queue.publish(message)
        for buffer, copy in onward:
            site.buffers.publish(buffer, copy, relayed=True)
        if trail.origin:
            site.seen.mark(trail.origin, trail.number, trail.hops_left)
        return ""

    def _route(self, message: Message, trail: Trail) -> list[Destination]:
        vhost = self._vhost
        exchanges = [vhost.exchanges[name] for name in trail.exchanges if name in vhost.exchanges]
        exchanges = [exchange for exchange in exchanges if self._link.federates_exchange(exchange)]
        keys = [message.routing_key, *trail.extra_keys]
        destinations = vhost.route_all(exchanges, keys, message, alternates=False, attended=False)
        return [each for each in destinations if not isinstance(each, Queue) or self._may_enter(each, trail)]

    def _may_enter(self, queue: Queue, trail: Trail) -> bool:
        """A federated queue and its twins are one queue, which takes a message once."""
        if not trail.origin:  # from a broker that does not say which of its queues took it
            return not self._link.federates(queue)
        taker = trail.twins.get(queue.name)
        return taker is None or taker == self._vhost.broker.name or not is_twin(queue)


def is_twin(queue: Queue) -> bool:
    return queue.supply is not None or queue.federated is True
