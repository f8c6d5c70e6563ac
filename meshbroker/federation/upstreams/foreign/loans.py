"""Deliveries from another kind of broker, as loans."""

from typing import Final

from meshbroker.amqp091.client.connection import ClientConnection
from meshbroker.amqp091.client.intake import Delivery
from meshbroker.broker.base.message import INTERRUPT, RELEASE, Message
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.borrow.source import HOLD_S, Loan, LoanSource
from meshbroker.federation.exchanges.exchanges import FederatedExchanges
from meshbroker.federation.protocol.loans import NO_TERMS
from meshbroker.federation.upstreams.foreign.ledger import MirrorLedger

_MOST_DOUBLINGS: Final = 8


def hold_s_of(delivery: Delivery) -> float:
    """How long a message waits here for a consumer: the longer, the more of its deliveries are used up."""
    return HOLD_S * (1 << min(delivery.returns, _MOST_DOUBLINGS))


class ForeignLoan(Loan):
    def __init__(self, message: Message, source: LoanSource, number: int, delivery: Delivery) -> None:
        now = delivery.intake.clock.now
        super().__init__(message, source, number, now, NO_TERMS)
        self.delivery = delivery
        self.redelivered = delivery.redelivered
        self.expires_at = now + message.ttl_s
        self.hold_s = hold_s_of(delivery)


class FeedSource(LoanSource):
    """What the feeds and mirrors of one connection share."""

    def __init__(
        self, link: Link, connection: ClientConnection, exchanges: FederatedExchanges, ledger: MirrorLedger
    ) -> None:
        super().__init__()
        self.link = link
        self.connection = connection
        self.channels = connection.channels
        self.exchanges = exchanges
        self.ledger = ledger
        self.unsettled: dict[int, ForeignLoan] = {}
        self._last_loan = 0

    def measured_round_trip_s(self) -> float:
        return self.round_trip_s or self.channels.round_trip_s

    def settle(self, loan: int, outcome: int) -> None:
        self.unsettled.pop(loan).delivery.settle(INTERRUPT if outcome == RELEASE else outcome)

    def loan_of(self, message: Message, delivery: Delivery) -> Loan:
        self._last_loan += 1
        loan = self.unsettled[self._last_loan] = ForeignLoan(message, self, self._last_loan, delivery)
        return loan
