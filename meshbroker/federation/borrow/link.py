"""A link to one upstream: what it federates, and what it wants. A subclass makes the connection."""

from collections.abc import Callable
from dataclasses import replace

from meshbroker.broker.base.message import Message
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import REFUSED, Exchange
from meshbroker.broker.storage.stored import ENTRY_BYTES
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.remotes import UpstreamSettings
from meshbroker.dialing.dialer import Dialer
from meshbroker.dialing.dials import Dials, Ending
from meshbroker.federation.borrow.bequests import Bequests
from meshbroker.federation.borrow.interests import Export, Interests
from meshbroker.federation.borrow.source import LoanSource
from meshbroker.federation.borrow.want import OutgoingWant
from meshbroker.federation.consent import Selection
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.compression import Compression
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.places import place_of
from meshbroker.federation.replies.routes import ReplyWays
from meshbroker.log import log
from meshbroker.wire.values.tables import Table


class Link(Dialer):
    def __init__(
        self, dials: Dials, vhost: VirtualHost, replies: ReplyWays, settings: UpstreamSettings
    ) -> None:
        where = "" if vhost.name == "/" else f" in vhost {vhost.name!r}"
        super().__init__(dials, f"link to {settings.name}{where}", settings.url)
        self.vhost = vhost
        self.here = place_of(self.context.name, vhost.name)
        self.replies = replies
        self.settings = settings
        self.selection = Selection(settings)
        self.name: str = settings.name
        self.token = ""
        self.token_ticket = 0  # the commit that stores it
        self.export_hops = 0
        self.native = True  # whether the upstream is a meshbroker node, as last seen
        self.source: LoanSource | None = None  # while the link is up
        self.session = LoanSource()  # the one that outlives a cut
        self.wants: dict[OutgoingWant, None] = {}
        self.exchange_status: dict[str, Status] = {}  # of those that the upstream does not serve
        self.copies_obstacle = ""  # why copies are waiting
        self.held_bytes = 0
        self.reply_bytes = 0
        self.borrowed = 0
        self.compression = Compression(self.context)
        self.interests: Interests = self._new_interests()
        self.bequests = Bequests(settings.name)
        self._refusing_replies = False

    def configure(self, settings: UpstreamSettings, token: str) -> None:
        """In place, so that its consumers keep their loans."""
        self.settings = settings
        self.selection = Selection(settings)
        self.token = token
        self.export_hops = settings.max_hops if settings.exchanges else 0

    @property
    def rank(self) -> tuple[int, int, bool]:
        """What its wants depend on."""
        return (self.settings.priority, self.settings.max_hops, self.settings.overflow)

    @property
    def busy(self) -> bool:
        return (self.source or self.session).busy

    @property
    def place(self) -> str:
        return place_of(self.name, self.url.vhost)

    def federates(self, queue: Queue) -> bool:
        if queue.federated is False or self.selection.excluded.matches(queue.name):
            return False
        return queue.federated is True or self.selection.picks("queue", queue.name)

    def federates_exchange(self, exchange: Exchange) -> bool:
        name = exchange.name
        if not self.export_hops or not name or exchange.spec.internal or exchange.federated is False:
            return False
        return self.selection.picks("exchange", name)

    def reply(self, message: Message, path: Table, done: Callable[[int], None]) -> None:
        source = self.source_for(message)
        size_bytes = message.size_bytes + ENTRY_BYTES
        memory, memory_bytes = self.context.memory, message.memory_bytes + ENTRY_BYTES

        def answered(result: int) -> None:
            self.reply_bytes -= size_bytes
            memory.held_bytes -= memory_bytes
            if result & REFUSED and not self._refusing_replies:
                log.warning("a reply to %r could not be delivered through %s", message.routing_key, self.name)
            self._refusing_replies = result & REFUSED != 0
            done(result)

        full = self.reply_bytes > self.vhost.journal.cache_bytes
        self.reply_bytes += size_bytes
        memory.held_bytes += memory_bytes
        if source is None or full:
            answered(REFUSED)
        else:
            source.reply(message, path, answered)

    def report_exchange(self, name: str, status: Status) -> None:
        before = self.exchange_status.pop(name, Status.UNANSWERED)
        if name in self.vhost.exchanges:
            if status != Status.SERVING:
                self.exchange_status[name] = status
            if status != before:
                self.log_status("exchange", name, status, before)

    def log_status(self, kind: str, name: str, status: Status, before: Status) -> None:
        if status == Status.MISSING:
            log.info("waiting for %s %r to be declared at %s", kind, name, self.name)
        elif status == Status.NOT_LENT:
            log.warning("%s does not lend %s %r", self.name, kind, name)
        elif status == Status.OTHER_TYPE:
            log.warning("%s has %s %r with another type, so it is not federated", self.name, kind, name)
        elif status in protocol.REMEDIES:
            log.warning("%s does not lend %s %r: %s", self.name, kind, name, protocol.REMEDIES[status])
        elif before != Status.UNANSWERED:
            log.info("no longer waiting for %s %r at %s", kind, name, self.name)

    def attached(self, source: LoanSource) -> None:
        self.source = source
        self.mark_up()
        self.export_everything()
        for want in self.wants:
            want.audience.review()

    def disconnected(self, ending: Ending) -> None:
        source = self.source or self.session
        self.source = None
        self.bequests.cut()
        self.exchange_status = {}
        self.round_trip_s = source.round_trip_s
        source.disconnected(ending.goodbye, self.stopped)

    def retire(self) -> None:
        """It has left the settings. It takes no more, and stays until its loans are settled."""
        self.configure(replace(self.settings, exchanges=()), self.token)
        self.interests = self._new_interests()
        self.export_everything()

    def remove(self) -> None:
        raise NotImplementedError

    def source_for(self, reply: Message) -> LoanSource | None:
        """During a cut it waits in the session."""
        return self.source or (None if self.session.lapsed else self.session)

    def export_everything(self) -> None:
        self.interests.send_everything()

    def _new_interests(self) -> Interests:
        return Interests(self.clock, self.name, self._exporter)

    def _exporter(self) -> Export | None:
        """No buffer is made before its token is stored, or a crash could leave one that nothing removes."""
        if self.source is None or (self.native and self.token_ticket > self.vhost.journal.committed):
            return None
        return self.source.export
