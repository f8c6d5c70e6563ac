"""A link to one upstream: what it federates, whom it accepts at the other end, and its session."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Final

from meshbroker.amqp091.client.connection import Outbound
from meshbroker.amqp091.peers import LINK_CAPABILITY, OLD_LINK_CAPABILITY
from meshbroker.broker.base.message import Message
from meshbroker.broker.base.topic import Patterns
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.destination import REFUSED
from meshbroker.broker.routing.exchange import Exchange
from meshbroker.broker.storage.page import ENTRY_BYTES
from meshbroker.config.settings import UpstreamSettings
from meshbroker.dialing.dialer import Dialer
from meshbroker.federation.borrow.interests import Interests
from meshbroker.federation.borrow.source import Source
from meshbroker.federation.borrow.want import UNANSWERED, Subscription
from meshbroker.federation.exchanges.audience import ForCopies
from meshbroker.federation.protocol import methods
from meshbroker.federation.protocol.places import place_of
from meshbroker.federation.upstreams.foreign.parting import Parting
from meshbroker.federation.upstreams.foreign.source import PlainSource
from meshbroker.federation.upstreams.node.session import Borrower
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.vhost import Site

log: Final = logging.getLogger("meshbroker")


class Link(Dialer):
    def __init__(self, site: "Site", settings: UpstreamSettings, token: str) -> None:
        where = "" if site.vhost.name == "/" else f" in vhost {site.vhost.name!r}"
        super().__init__(site.agent, f"link to {settings.name}{where}", settings.url)
        self.site = site
        self.settings = settings
        self.name: str = settings.name
        self.token = ""
        self.export_hops = 0
        self.native = True  # whether the upstream is a meshbroker node, as last seen
        self.source: Source | None = None  # while the link is up
        self.partings: list[Parting] = []
        self.subscriptions: dict[Subscription, None] = {}
        self.exchange_status: dict[str, int] = {}  # of those that the upstream does not serve
        self.held_bytes = 0
        self.reply_bytes = 0
        self.borrowed = 0
        self.copies: ForCopies | None = None
        self._queues = self._exchanges = self._excluded = Patterns(())
        self._refusing_replies = False
        self.session: Borrower = Borrower(self)  # outlives a cut
        self.interests: Interests = Interests(self)
        self.configure(settings, token)

    def configure(self, settings: UpstreamSettings, token: str) -> None:
        """In place, so that its consumers keep their loans."""
        self.settings = settings
        self.token = token
        self.export_hops = settings.max_hops if settings.exchanges else 0
        self._queues = Patterns(settings.queues)
        self._exchanges = Patterns(settings.exchanges)
        self._excluded = Patterns(settings.exclude)
        if settings.exchanges and self.copies is None:
            self.copies = ForCopies(self)
            self.copies.review()
        elif not settings.exchanges and self.copies is not None:
            self.copies.end()
            self.copies = None

    @property
    def rank(self) -> tuple[int, int, bool]:
        """What its wants depend on."""
        return (self.settings.priority, self.settings.max_hops, self.settings.overflow)

    @property
    def busy(self) -> bool:
        source = self.source
        return len(self.partings) > 0 or (
            source.busy if isinstance(source, PlainSource) else self.session.busy
        )

    @property
    def place(self) -> str:
        return place_of(self.name, self.url.vhost)

    def federates(self, queue: Queue) -> bool:
        if queue.federated is False or self._excluded.matches(queue.name):
            return False
        return queue.federated is True or self._queues.matches(queue.name)

    def federates_exchange(self, exchange: Exchange) -> bool:
        name = exchange.name
        if not self.export_hops or not name or exchange.spec.internal or exchange.federated is False:
            return False
        return self._exchanges.matches(name) and not self._excluded.matches(name)

    def reply(self, message: Message, path: Table, done: Callable[[int], None]) -> None:
        """During a cut it waits in the session."""
        source = self.source or (None if self.session.lapsed else self.session)
        for parting in self.partings:
            if message.routing_key in parting.reply_names:
                source = parting.source
        size_bytes = message.size_bytes + ENTRY_BYTES

        def answered(result: int) -> None:
            self.reply_bytes -= size_bytes
            if result & REFUSED and not self._refusing_replies:
                log.warning("a reply to %r could not be delivered through %s", message.routing_key, self.name)
            self._refusing_replies = result & REFUSED != 0
            done(result)

        full = self.reply_bytes > self.site.vhost.journal.cache_bytes
        self.reply_bytes += size_bytes
        if source is None or full:
            answered(REFUSED)
        else:
            source.reply(message, path, answered)

    def report_exchange(self, name: str, status: int) -> None:
        before = self.exchange_status.pop(name, UNANSWERED)
        if name in self.site.vhost.exchanges:
            if status != methods.SERVING:
                self.exchange_status[name] = status
            if status != before:
                self.log_status("exchange", name, status, before)

    def log_status(self, kind: str, name: str, status: int, before: int) -> None:
        if status == methods.MISSING:
            log.info("waiting for %s %r to be declared at %s", kind, name, self.name)
        elif status == methods.NOT_LENT:
            log.warning("%s does not lend %s %r", self.name, kind, name)
        elif status == methods.OTHER_TYPE:
            log.warning("%s has %s %r with another type, so it is not federated", self.name, kind, name)
        elif status in methods.REMEDIES:
            log.warning("%s does not lend %s %r: %s", self.name, kind, name, methods.REMEDIES[status])
        elif before != UNANSWERED:
            log.info("no longer waiting for %s %r at %s", kind, name, self.name)

    # The connection

    def greeted(self, server: Table) -> str | None:
        capabilities = server.get("capabilities")
        self.native = isinstance(capabilities, dict) and capabilities.get(LINK_CAPABILITY) is True
        if not self.native and isinstance(capabilities, dict) and OLD_LINK_CAPABILITY in capabilities:
            self.native = True
            return f"upgrade {self.name}: its link protocol is older than {self.agent.broker.name}'s"
        if not self.native:
            return None  # another kind of broker has no name that the settings could know
        if server.get("boot_id") == self.agent.broker.boot_id and self.url.vhost == self.site.vhost.name:
            return "that is this node itself; correct the upstream's url"
        if server.get("cluster_name") != self.name:
            return (
                f"that node is named {server.get('cluster_name')!r}, not {self.name!r}; "
                "correct the upstream's name or url"
            )
        return None

    def opened(self, connection: Outbound) -> None:
        if not self.native:
            self.session.end()
            self.attached(PlainSource(self, connection))
            return
        self.session.attach(connection.outbox)

    def handle(self, method: Method) -> None:
        (self.source or self.session).handle(method)

    def attached(self, source: Source) -> None:
        self.source = source
        self.mark_up()
        self.interests.send_everything()
        for subscription in self.subscriptions:
            subscription.borrowing.review()

    def disconnected(self, goodbye: bool) -> None:
        source = self.source or self.session
        self.source = None
        self.exchange_status = {}
        self.round_trip_s = source.round_trip_s
        source.disconnected(goodbye, self.stopped)

    def leave(self, reason: str) -> None:
        source, connection = self.source, self.connection
        if not isinstance(source, PlainSource) or connection is None or not source.busy:
            super().leave(reason)
            return
        source.part()
        self.partings.append(Parting(source, connection))
        self.source = None
        self.ended(reason, False)

    def pause(self) -> None:
        super().pause()
        self._close_partings(self.reason)

    def stop(self) -> None:
        super().stop()
        self._close_partings(f"{self.agent.broker.name} is stopping this link")

    def _close_partings(self, reason: str) -> None:
        for parting in list(self.partings):
            parting.close(reason)

    def retire(self) -> None:
        """It has left the settings. It takes no more, and stays until its loans are settled."""
        self.configure(replace(self.settings, exchanges=()), self.token)
        self.interests = Interests(self)
        self.interests.send_everything()

    def remove(self) -> None:
        if isinstance(self.source, PlainSource):
            self.source.drop_buffers()
        self.stop()
        if self.copies is not None:
            self.copies.end()
        self.session.end()
