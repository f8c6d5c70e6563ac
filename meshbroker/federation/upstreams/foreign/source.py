"""A link's source when its upstream speaks plain AMQP, as RabbitMQ does. It lasts for one connection."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.amqp091.client.connection import Outbound
from meshbroker.amqp091.client.intake import Receipt
from meshbroker.amqp091.client.sender import LOST, Publisher
from meshbroker.broker.base.message import Message, address_of
from meshbroker.broker.routing.destination import REFUSED
from meshbroker.federation.borrow.interests import Interest, decode_interest
from meshbroker.federation.borrow.source import Loan, Source
from meshbroker.federation.borrow.want import Subscription
from meshbroker.federation.protocol.questions import Question
from meshbroker.federation.upstreams.foreign.counter import Census
from meshbroker.federation.upstreams.foreign.feeds import PlainLoan, QueueFeed
from meshbroker.federation.upstreams.foreign.mirror import Mirror
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.borrow.link import Link

_DIRECT_REPLY_PREFIX: Final = "amq.rabbitmq.reply-to."
_COPIES_EACH: Final = 2000  # credit for one buffer; were it all of the link's, idle ones would follow it


class PlainSource(Source):
    def __init__(self, owner: "Link", connection: Outbound) -> None:
        super().__init__()
        self.link = owner
        self.channels = connection.channels
        self._connection = connection
        self._vhost = owner.site.vhost
        self._feeds: dict[Subscription, QueueFeed] = {}
        self._retired: dict[str, list[QueueFeed]] = {}  # with loans still out, by queue name
        self._mirrors: dict[str, Mirror] = {}  # by exchange
        self._copies: Subscription | None = None
        self._unsettled: dict[int, PlainLoan] = {}
        self._last_loan = 0
        self._publisher: Publisher | None = None
        self._census = Census(self.channels, owner.name)

    @property
    def busy(self) -> bool:
        """Whether closing the connection would cost a loan or a reply."""
        return len(self._unsettled) > 0 or (self._publisher is not None and self._publisher.unconfirmed > 0)

    def part(self) -> None:
        """Take no more. The buffers stay there, for the link's next connection."""
        for mirror in self._mirrors.values():
            mirror.close()
        self._mirrors = {}
        self._census.close()
        for subscription in list(self.link.subscriptions):
            subscription.unwant()

    def handle(self, method: Method) -> None:
        """Being blocked changes nothing here: the link bounds the replies that wait."""

    def disconnected(self, goodbye: bool, final: bool) -> None:
        feeds, self._feeds = self._feeds, {}
        for feed in [*feeds.values(), *[feed for some in self._retired.values() for feed in some]]:
            feed.close()
        for mirror in self._mirrors.values():
            mirror.close()
        for subscription in feeds:
            subscription.closed()
        if self._copies is not None:
            self._copies.closed()
        if self._publisher is not None:
            self._publisher.close()
        self._census.close()

    # Loans

    def want(self, subscription: Subscription) -> None:
        name = subscription.borrowing.queue_name
        if not name:
            self._copies = subscription
            for mirror in self._mirrors.values():
                mirror.serve(subscription)
            return
        # Reused, or every get that is not acked yet would hold a channel.
        feed = self._retired[name][-1] if name in self._retired else QueueFeed(self, name)
        self.feed_ended(feed)
        self._feeds[subscription] = feed
        feed.serve(subscription)

    def unwant(self, subscription: Subscription) -> None:
        if subscription is self._copies:
            self._copies = None
            for mirror in self._mirrors.values():
                mirror.serve(None)
        else:
            feed = self._feeds.pop(subscription)
            self._retired.setdefault(feed.queue_name, []).append(feed)
            feed.retire()

    def credit(self, subscription: Subscription, count: int, room_bytes: int) -> None:
        if subscription is self._copies:
            for mirror in self._mirrors.values():
                mirror.offer(min(count, _COPIES_EACH), room_bytes)
        else:
            self._feeds[subscription].offer(count, room_bytes)

    def ask(self, question: Question) -> None:
        self._census.ask(question)

    def settle(self, loan: int, outcome: int) -> None:
        self._unsettled.pop(loan).receipt.settle(outcome)

    def loan_of(self, message: Message, receipt: Receipt) -> Loan:
        self._last_loan += 1
        loan = self._unsettled[self._last_loan] = PlainLoan(message, self, self._last_loan, receipt)
        return loan

    def feed_ended(self, feed: QueueFeed) -> None:
        others = [each for each in self._retired.pop(feed.queue_name, []) if each is not feed]
        if others:
            self._retired[feed.queue_name] = others

    # Replies

    def reply_names(self) -> set[str]:
        return {loan.reply_route.name for loan in self._unsettled.values() if loan.reply_route is not None}

    def reply(self, message: Message, path: Table, done: Callable[[int], None]) -> None:
        if self._publisher is None or not self._publisher.channel.open:
            self._publisher = Publisher(self._connection, lambda code, text: None)
        key = message.routing_key
        mandatory = not key.startswith(_DIRECT_REPLY_PREFIX)  # RabbitMQ returns those even as it delivers
        self._publisher.publish(
            message,
            address_of("", key),
            mandatory,
            lambda result: done(REFUSED if result == LOST else result),
        )

    # Exchanges

    def export(self, changes: dict[bytes, int], everything: bool, done: Callable[[], None]) -> None:
        changed: dict[Mirror, None] = {}
        if everything:
            for exchange in self.link.agent.ledger.exchanges(self._vhost.name, self.link.name):
                mirror = self._mirror(exchange)
                mirror.start_over()
                changed[mirror] = None
        for raw, hops in changes.items():
            interest = decode_interest(raw)
            wanted = hops > 0 and not self._is_for_twin(interest)
            if wanted or interest.exchange in self._mirrors:
                mirror = self._mirror(interest.exchange)
                mirror.change(raw, interest, wanted)
                changed[mirror] = None
        waiting = len(changed) + 1

        def arrive() -> None:
            nonlocal waiting
            waiting -= 1
            if not waiting:
                done()

        for mirror in changed:
            mirror.apply(arrive)
        arrive()

    def drop_buffers(self) -> None:
        for mirror in self._mirrors.values():
            mirror.drop()
            self.link.agent.ledger.remove(self._vhost.name, self.link.name, mirror.exchange)

    def mirror_ended(self, mirror: Mirror) -> None:
        del self._mirrors[mirror.exchange]
        self.link.agent.ledger.remove(self._vhost.name, self.link.name, mirror.exchange)

    def _mirror(self, exchange: str) -> Mirror:
        if exchange not in self._mirrors:
            mirror = self._mirrors[exchange] = Mirror(self, exchange)
            mirror.serve(self._copies)
            if self._copies is not None:
                self._copies.borrowing.review()
        return self._mirrors[exchange]

    def _is_for_twin(self, interest: Interest) -> bool:
        """Such a queue borrows the message from its twin, and a copy would make it two."""
        queue = self._vhost.queues.get(interest.twin)
        return queue is not None and self.link.federates(queue)
