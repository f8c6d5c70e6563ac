"""Copies from an upstream's exchanges: borrowed from its buffer, published here, acked once committed."""

from typing import Final

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import ACK, REJECT
from meshbroker.broker.routing.exchange import Pending, Unavailable
from meshbroker.federation.borrow.audience import Audience
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.borrow.source import Loan
from meshbroker.federation.exchanges.copy_publisher import CopyPublisher
from meshbroker.federation.exchanges.exchanges import FederatedExchanges
from meshbroker.log import log
from meshbroker.wire.values.errors import AmqpError

_WINDOW: Final = 20_000
_RETRY_S: Final = 0.25
_COPY_STEPS: Final = 4  # for its trail


class CopyAudience(Audience):
    """When a copy cannot be placed, those that are here wait behind it, and the buffer takes the strain.

    Handing them back would cost the link their size each time, and at RabbitMQ a delivery.
    """

    def __init__(self, link: Link, exchanges: FederatedExchanges) -> None:
        super().__init__(link.clock, "", link.vhost.origin, [link])
        self.sole = self.brief = self.patient = True
        self._link = link
        self._vhost = link.vhost
        self._publisher = CopyPublisher(link, exchanges)
        self._seen = exchanges.seen
        self._uncommitted = 0
        self._refused: Loan | None = None  # the copy that met the obstacle
        self._routing = False  # the first copy waits for an exchange's answer
        self._retry = Timer(self.clock, self._go_on)

    def wanted(self) -> bool:
        return not self._vhost.stopping

    def appetite(self, margin: int) -> int:
        return 0 if self._link.copies_obstacle else _WINDOW - self._uncommitted

    def wake(self) -> None:
        if self._routing or self.ended:
            return
        try:
            obstacle = self._admit_held()
        except Pending as pending:
            self._routing = True
            pending.then(self._routed)
            obstacle = self._link.copies_obstacle
        except Unavailable as unavailable:
            obstacle = unavailable.reason
        if obstacle:
            if obstacle != self._link.copies_obstacle:
                log.warning("copies wait at %s: %s", self._link.name, obstacle)
            self._retry.by(self.clock.now + _RETRY_S)
        else:
            self._refused = None
        self._link.copies_obstacle = obstacle
        self.review()

    def _admit_held(self) -> str:
        """Returns what is in the way of the rest."""
        if self.best() is None:
            return self._obstacle_for_absent()
        taken: list[Loan] = []
        try:
            while not (taken and self.clock.spent):
                want = self.best()
                if want is None:
                    return ""
                loan = self._refused = want.held[0]
                try:
                    obstacle = self._publisher.admit(loan, False)
                except Unavailable:
                    raise
                except AmqpError as error:
                    log.error("a copy from %s is dropped: %s", self._link.name, error.reason)
                    self.take(want).settle(REJECT)
                    continue
                if obstacle:
                    return obstacle
                taken.append(self.take(want))
                loan.message = None
                self.clock.steps += _COPY_STEPS
                self.clock.run_soon()
            self._retry.after(0)
            return ""
        finally:
            if taken:
                self._seen.save()
                self._uncommitted += len(taken)
                self._vhost.journal.when_committed(self._publisher.ticket, lambda: self._committed(taken))

    def _obstacle_for_absent(self) -> str:
        """Another kind of broker counts each delivery, so what it took back is not fetched until it fits."""
        loan = self._refused
        if loan is None or loan.message is None or self._link.native or loan.expires_at < self.clock.now:
            return ""
        return self._publisher.admit(loan, True)

    def _routed(self) -> None:
        self._routing = False
        self._go_on()

    def _go_on(self) -> None:
        if not self._vhost.stopping:
            self.wake()

    def _committed(self, loans: list[Loan]) -> None:
        self._uncommitted -= len(loans)
        for loan in loans:
            loan.settle(ACK)
        self.review()
