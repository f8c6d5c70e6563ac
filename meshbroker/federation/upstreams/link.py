"""A link over AMQP 0-9-1: whom it accepts at the other end, and which kind of upstream that is."""

from meshbroker.amqp091.client.connection import ClientConnection
from meshbroker.amqp091.peers import LINK_CAPABILITY, OLD_LINK_CAPABILITY
from meshbroker.broker.base.message import Message
from meshbroker.config.remotes import UpstreamSettings
from meshbroker.dialing.dials import Dialled, Dials, Ending
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.borrow.source import LoanSource
from meshbroker.federation.exchanges.audience import CopyAudience
from meshbroker.federation.upstreams.foreign.ledger import MirrorLedger
from meshbroker.federation.upstreams.foreign.parting import Parting
from meshbroker.federation.upstreams.foreign.source import ForeignSource
from meshbroker.federation.upstreams.node.session import BorrowSession
from meshbroker.federation.vhost import VhostFederation
from meshbroker.wire.values.tables import Table


class AmqpLink(Link):
    def __init__(
        self, dials: Dials, federation: VhostFederation, ledger: MirrorLedger, settings: UpstreamSettings
    ) -> None:
        super().__init__(dials, federation.vhost, federation.links.replies, settings)
        self.copies: CopyAudience | None = None
        self._exchanges = federation.exchanges
        self._ledger = ledger
        self._partings: list[Parting] = []
        self._session = BorrowSession(
            self, federation.home.awaits_claims_for, self._exchanges.twins.hear_of_heir
        )
        self.session = self._session

    def configure(self, settings: UpstreamSettings, token: str) -> None:
        super().configure(settings, token)
        if settings.exchanges and self.copies is None:
            self.copies = CopyAudience(self, self._exchanges)
            self.copies.review()
        elif not settings.exchanges and self.copies is not None:
            self.copies.end()
            self.copies, self.copies_obstacle = None, ""

    @property
    def busy(self) -> bool:
        return len(self._partings) > 0 or (self.source or self.session).busy

    def source_for(self, reply: Message) -> LoanSource | None:
        for parting in reversed(self._partings):
            if reply.routing_key in parting.reply_names:
                return parting.source
        return super().source_for(reply)

    def export_everything(self) -> None:
        super().export_everything()
        self._exchanges.orphans.link_attached()

    def speak(self, endpoint: Dialled, patience_s: float) -> None:
        ClientConnection(self.context, endpoint, self, patience_s, self._opened)

    def _opened(self, connection: ClientConnection) -> None:
        if self.native:
            connection.on_method = self._session.handle
            self._session.attach(connection.writer)
        else:
            self._session.end()
            self.attached(ForeignSource(self, connection, self._exchanges, self._ledger))

    def greeted(self, server: Table) -> str | None:
        capabilities = server.get("capabilities")
        self.native = isinstance(capabilities, dict) and capabilities.get(LINK_CAPABILITY) is True
        if not self.native and isinstance(capabilities, dict) and OLD_LINK_CAPABILITY in capabilities:
            self.native = True
            return f"upgrade {self.name}: its link protocol is older than {self.context.name}'s"
        if not self.native:
            return None  # another kind of broker has no name that the settings could know
        if server.get("boot_id") == self.context.boot_id and self.url.vhost == self.vhost.name:
            return "that is this node itself; correct the upstream's url"
        if server.get("cluster_name") != self.name:
            return (
                f"that node is named {server.get('cluster_name')!r}, not {self.name!r}; "
                "correct the upstream's name or url"
            )
        return None

    def leave(self, reason: str) -> None:
        source = self.source
        if not isinstance(source, ForeignSource) or not source.busy:
            super().leave(reason)
            return
        source.part()
        self._partings.append(Parting(source, self._partings.remove))
        self.source = None
        self.ended(Ending(reason))

    def pause(self) -> None:
        super().pause()
        self._close_partings(self.reason)

    def stop(self) -> None:
        super().stop()
        self._close_partings(f"{self.context.name} is stopping this link")

    def _close_partings(self, reason: str) -> None:
        for parting in list(self._partings):
            parting.close(reason)

    def remove(self) -> None:
        if isinstance(self.source, ForeignSource):
            self.source.drop_buffers()
        self.stop()
        if self.copies is not None:
            self.copies.end()
        self._session.end()
