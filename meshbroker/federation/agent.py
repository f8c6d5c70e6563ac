"""The federation agent: it keeps the node's links as the settings say, and accepts those of other nodes."""

from collections.abc import Callable
from functools import partial
from typing import Final

from meshbroker.amqp091.peers import Peer, PeerAcceptor
from meshbroker.auth.access import Access
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.storage.definitions import key_of
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.addresses import Url
from meshbroker.config.remotes import UpstreamSettings
from meshbroker.dialing.dials import Dials
from meshbroker.dialing.marks import HEIR_TO, Marks
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.consent import refusal
from meshbroker.federation.forgetting import Forgetting, Forgotten
from meshbroker.federation.inbound import Inbound
from meshbroker.federation.lend.absences import Absences, Cause
from meshbroker.federation.lend.enquiries import Answerer, answer_nothing
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.upstreams.farewell import UPSTREAM_KIND, Farewell, remember, urls_of
from meshbroker.federation.upstreams.foreign.ledger import MirrorLedger
from meshbroker.federation.upstreams.link import AmqpLink
from meshbroker.federation.vhost import VhostFederation
from meshbroker.wire.amqp091.frames import FrameWriter
from meshbroker.wire.values.errors import AmqpError, Code

_SEE_OFF_EVERY_S: Final = 0.25
_REFUSAL_S: Final = 10.0  # a link that is refused tries again well within this


class Agent(PeerAcceptor):
    def __init__(self, dials: Dials, vhosts: dict[str, VirtualHost]) -> None:
        context = dials.context
        self.context = context
        self.vhosts: dict[str, VhostFederation] = {}
        self.links: dict[tuple[str, str], Link] = {}  # by vhost and name
        self.refusals = Absences(context.clock, _REFUSAL_S)  # a login comes before its vhost
        self.forgotten = Forgotten(context, self.vhosts)
        self.heir_to = Marks(context, HEIR_TO)
        self.departed = False  # it has retired, and wants none of its upstreams
        self.dials = dials
        self.answerer: Answerer = answer_nothing  # the runtime gives it one
        self._served = vhosts
        self._ledger = MirrorLedger(context)
        self._links_needed: Callable[[], bool] | None = None  # once the node is stopping
        self._seeing_off = Timer(context.clock, self._see_links_off)
        self._farewells: dict[tuple[str, str], Farewell] = {}
        self._token_tickets: dict[tuple[str, str], int] = {}  # the commit that stores each link's token
        for each in context.restored.get(UPSTREAM_KIND, []):
            self._bid_farewell(each["vhost"], each["name"], each["token"], urls_of(each))
        self.configure()
        self.forgotten.restore()

    def configure(self, scope: set[str] | None = None) -> None:
        """Make the links what the settings say. One that has not changed is left alone.

        `scope` has the only virtual hosts for which anything can have changed.
        """
        for name, vhost in self._served.items():
            if name not in self.vhosts:
                self.vhosts[name] = VhostFederation(vhost, self.refusals, self.review_stop)
                self.vhosts[name].home.on_linked = self.forgotten.linked
                self.vhosts[name].heir.has_agreed = lambda node: ("", node) in self.heir_to.keys
        configured = {(each.vhost, each.name): each for each in self.context.settings.upstreams}
        wanted = {key: each for key, each in configured.items() if not self.departed}
        for key, link in list(self.links.items()):
            if key not in wanted or not _same_place(link.settings, wanted[key]):
                self.vhosts[link.vhost.name].links.leaving.append(self.links.pop(key))
        changed: list[Link] = []
        for key, settings in wanted.items():
            federation = self.vhosts[settings.vhost]
            for link in list(federation.links.leaving):
                if key not in self.links and link.name == key[1] and _same_place(link.settings, settings):
                    federation.links.leaving.remove(link)
                    self.links[key] = link
            if key not in self.links:
                token = self._token_for(settings, "")
                self.links[key] = AmqpLink(self.dials, federation, self._ledger, settings)
                self.links[key].on_up = partial(self.forgotten.linked, settings.name)
                self.links[key].is_forgotten = partial(self.forgotten.has, settings.name)
                self.links[key].configure(settings, token)
                continue
            link = self.links[key]
            before = link.settings
            if before != settings:
                link.configure(settings, self._token_for(settings, link.token))
                if before.url != settings.url:
                    link.redirect(settings.url)
                if before.compress != settings.compress and link.native:
                    link.leave("its compress setting has changed")
                    link.start_over()
                if (before.exchanges, before.max_hops) != (settings.exchanges, settings.max_hops):
                    changed.append(link)
        for key, link in self.links.items():
            link.token_ticket = self._token_tickets.get(key, 0)
        self.dials.paused_links.keep_only(configured)
        for key in sorted(self.dials.paused_links.keys):
            if key in self.links:
                self.links[key].pause()
        for name, federation in self.vhosts.items():
            if scope is None or name in scope:
                federation.set_links([link for link in self.links.values() if link.vhost is federation.vhost])
        for link in changed:
            link.export_everything()
        self._see_links_off()

    def drop_vhost(self, name: str) -> None:
        """It has left the settings for good, so its links wait for no loan."""
        federation = self.vhosts.pop(name)
        for link in list(federation.links.leaving):
            self._see_off(federation, link)
        federation.dissolve()

    def forget(self, node: str) -> Forgetting:
        """Give a dead node up. Its twins' shares go to living ones, and its other copies are dropped."""
        if not self.forgotten.knows(node):
            raise AmqpError(
                Code.NOT_FOUND, f"{self.context.name} has no link, borrower or buffer named {node!r}"
            )
        return self.forgotten.add(node)

    def yet_to_leave(self) -> list[str]:
        """The living upstreams that have left the settings, and may still have a buffer or loans."""
        names = {link.name for each in self.vhosts.values() for link in each.links.leaving}
        names.update([name for (_, name), farewell in self._farewells.items() if not farewell.stopped])
        return sorted([name for name in names if not self.forgotten.has(name)])

    def review_borrowers(self, changed: list[Access]) -> None:
        for name, federation in self.vhosts.items():
            by_user = {access.user: access for access in changed if access.vhost == name}
            federation.home.review_access(by_user)
            federation.exchanges.buffers.review_access(by_user)

    def accept(self, vhost: VirtualHost, writer: FrameWriter, access: Access) -> Peer:
        return Inbound(self.vhosts[vhost.name], writer, access, self.answerer)

    def refused(self, borrower: str) -> None:
        self.refusals.note(borrower, Cause.REFUSED, self.context.clock.now)

    def keeps_from_plugin(self, queue: Queue) -> str:
        status = self.vhosts[queue.vhost.name].home.consent.for_queue(queue, None, [""])
        return "" if status == Status.SERVING else refusal(status, queue, None, "", {})

    def farewell(self, token: bytes) -> bool:
        gone = [federation.exchanges.buffers.farewell(token) for federation in self.vhosts.values()]
        return all(gone)

    def stop(self, links_needed: Callable[[], bool]) -> None:
        """Links go after the borrowers, and whatever else needs them to pass its settlements upstream."""
        self._links_needed = links_needed
        for each in self._farewells.values():
            each.stop()
        self._seeing_off.cancel()
        self.review_stop()

    def review_stop(self) -> None:
        if self._links_needed is None or self._links_needed():
            return
        vhosts = self.vhosts.values()
        if all(session.endpoint is None for each in vhosts for session in each.home.sessions.values()):
            for link in [*self.links.values(), *[link for each in vhosts for link in each.links.leaving]]:
                link.stop()

    def seal(self) -> None:
        for federation in self.vhosts.values():
            for session in federation.home.sessions.values():
                session.seal()
            for queue in federation.vhost.queues.values():
                if queue.lending is not None:
                    queue.lending.book.tighten()

    def _see_links_off(self) -> None:
        for federation in self.vhosts.values():
            for link in list(federation.links.leaving):
                if link.busy and not link.paused:
                    if link.export_hops:
                        link.retire()
                    self._seeing_off.after(_SEE_OFF_EVERY_S)
                else:
                    self._see_off(federation, link)

    def _see_off(self, federation: VhostFederation, link: Link) -> None:
        federation.links.leaving.remove(link)
        key, endpoint = (federation.vhost.name, link.name), link.endpoint
        link.remove()
        if key in self.links:
            return  # the name now stands for another virtual host there
        if not link.native and not self._ledger.exchanges(*key):
            self.context.journal.define(key_of(UPSTREAM_KIND, *key), None)  # nothing to see to
        elif link.token:
            self._bid_farewell(key[0], key[1], link.token, link.urls).follows = endpoint

    def _bid_farewell(self, vhost: str, name: str, token: str, urls: tuple[Url, ...]) -> Farewell:
        farewell = self._farewells[vhost, name] = Farewell(self.dials, vhost, name, token, urls)
        return farewell

    def _token_for(self, settings: UpstreamSettings, token: str) -> str:
        """A link that federates exchanges is remembered, so that its buffer can be dropped when it goes."""
        if not settings.exchanges and not token:
            return ""
        key = settings.vhost, settings.name
        earlier = self._farewells.pop(key, None)
        is_new = not token and (earlier is None or earlier.stopped)
        if earlier is not None:
            earlier.stop()
        token = token or (self.context.token() if earlier is None else earlier.token)
        remember(self.context, settings.vhost, settings.name, token, settings.url)
        if is_new:
            journal = self.context.journal
            self._token_tickets[key] = journal.ticket
            journal.when_committed(journal.ticket, partial(self._token_stored, key))
        return token

    def _token_stored(self, key: tuple[str, str]) -> None:
        if key in self.links and self.links[key].native and self.links[key].source is not None:
            self.links[key].export_everything()


def _same_place(old: UpstreamSettings, new: UpstreamSettings) -> bool:
    return {url.vhost for url in old.url} == {url.vhost for url in new.url}
