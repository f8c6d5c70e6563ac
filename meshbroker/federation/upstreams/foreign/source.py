"""A link's source when its upstream is another kind of broker. It lasts for one connection."""

from collections.abc import Callable
from typing import Final

from meshbroker.amqp091.client.connection import ClientConnection
from meshbroker.amqp091.client.sender import Sender
from meshbroker.broker.base.clock import Countdown
from meshbroker.broker.base.message import Message, address_of
from meshbroker.broker.base.names import DIRECT_REPLY_TO
from meshbroker.broker.routing.exchange import REFUSED
from meshbroker.dialing.writer import LOST
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.borrow.want import OutgoingWant
from meshbroker.federation.exchanges.exchanges import FederatedExchanges
from meshbroker.federation.protocol.interests import Interest, decode_interest
from meshbroker.federation.protocol.questions import Question
from meshbroker.federation.upstreams.foreign.counter import QueueCounter
from meshbroker.federation.upstreams.foreign.feeds import QueueFeed
from meshbroker.federation.upstreams.foreign.ledger import MirrorLedger
from meshbroker.federation.upstreams.foreign.loans import FeedSource
from meshbroker.federation.upstreams.foreign.mirror import Mirror
from meshbroker.wire.values.tables import Table

_COPIES_EACH: Final = 2000  # credit for one buffer; were it all of the link's, idle ones would follow it


class ForeignSource(FeedSource):
    def __init__(
        self, link: Link, connection: ClientConnection, exchanges: FederatedExchanges, ledger: MirrorLedger
    ) -> None:
        super().__init__(link, connection, exchanges, ledger)
        self._vhost = link.vhost
        self._feeds: dict[OutgoingWant, QueueFeed] = {}
        self._retired: dict[str, list[QueueFeed]] = {}  # with loans still out, by queue name
        self._mirrors: dict[str, Mirror] = {}  # by exchange
        self._copies: OutgoingWant | None = None
        self._sender: Sender | None = None
        self._counter = QueueCounter(self.channels, link.name)

    @property
    def busy(self) -> bool:
        return len(self.unsettled) > 0 or (self._sender is not None and self._sender.unconfirmed > 0)

    def part(self) -> None:
        """Take no more. The buffers stay there, for the link's next connection."""
        for mirror in self._mirrors.values():
            mirror.close()
        self._mirrors = {}
        self._counter.close()
        for want in list(self.link.wants):
            want.unwant()

    def disconnected(self, goodbye: bool, final: bool) -> None:
        feeds, self._feeds = self._feeds, {}
        for feed in [*feeds.values(), *[feed for some in self._retired.values() for feed in some]]:
            feed.close()
        for mirror in self._mirrors.values():
            mirror.close()
        for want in feeds:
            want.closed()
        if self._copies is not None:
            self._copies.closed()
        if self._sender is not None:
            self._sender.close()
        self._counter.close()

    # Loans

    def want(self, want: OutgoingWant) -> None:
        name = want.audience.queue_name
        if not name:
            self._copies = want
            for mirror in self._mirrors.values():
                mirror.serve(want)
            return
        # Reused, or every get that is not acked yet would hold a channel.
        feed = self._retired[name][-1] if name in self._retired else QueueFeed(self, name, self._feed_ended)
        self._feed_ended(feed)
        self._feeds[want] = feed
        feed.serve(want)

    def unwant(self, want: OutgoingWant) -> None:
        if want is self._copies:
            self._copies = None
            for mirror in self._mirrors.values():
                mirror.serve(None)
        else:
            feed = self._feeds.pop(want)
            self._retired.setdefault(feed.queue_name, []).append(feed)
            feed.retire()

    def credit(self, want: OutgoingWant, count: int, room_bytes: int) -> None:
        if want is self._copies:
            for mirror in self._mirrors.values():
                mirror.offer(min(count, _COPIES_EACH), room_bytes)
        else:
            self._feeds[want].offer(count, room_bytes)

    def ask(self, question: Question) -> None:
        self._counter.ask(question)

    def _feed_ended(self, feed: QueueFeed) -> None:
        others = [each for each in self._retired.pop(feed.queue_name, []) if each is not feed]
        if others:
            self._retired[feed.queue_name] = others

    # Replies

    def reply_names(self) -> set[str]:
        return {loan.reply_route.name for loan in self.unsettled.values() if loan.reply_route is not None}

    def reply(self, message: Message, path: Table, done: Callable[[int], None]) -> None:
        if self._sender is None or not self._sender.channel.open:
            self._sender = Sender(self.connection, lambda code, text: None)
        key = message.routing_key
        mandatory = not key.startswith(DIRECT_REPLY_TO + ".")  # RabbitMQ returns those even as it delivers
        self._sender.publish(
            message,
            address_of("", key),
            mandatory,
            lambda result: done(REFUSED if result == LOST else result),
        )

    # Exchanges

    def export(self, changes: dict[bytes, int], everything: bool, done: Callable[[], None]) -> None:
        changed: dict[Mirror, None] = {}
        if everything:
            for exchange in self.ledger.exchanges(self._vhost.name, self.link.name):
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
        applied = Countdown(done)
        for mirror in changed:
            mirror.apply(applied.expect())
        applied.arrive()

    def drop_buffers(self) -> None:
        for mirror in self._mirrors.values():
            mirror.drop()
            self.ledger.remove(self._vhost.name, self.link.name, mirror.exchange)

    def _mirror_ended(self, mirror: Mirror) -> None:
        del self._mirrors[mirror.exchange]
        self.ledger.remove(self._vhost.name, self.link.name, mirror.exchange)

    def _mirror(self, exchange: str) -> Mirror:
        if exchange not in self._mirrors:
            mirror = self._mirrors[exchange] = Mirror(self, exchange, self._mirror_ended)
            mirror.serve(self._copies)
            if self._copies is not None:
                self._copies.audience.review()
        return self._mirrors[exchange]

    def _is_for_twin(self, interest: Interest) -> bool:
        """Such a queue borrows the message from its twin, and a copy would make it two."""
        queue = self._vhost.queues.get(interest.twin)
        return queue is not None and self.link.federates(queue)
