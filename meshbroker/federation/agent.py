"""The federation agent: it owns the sites, and every connection that this node dials."""

from dataclasses import replace
from typing import Final

from meshbroker.amqp091.client.connection import Caller, Outbound
from meshbroker.amqp091.peers import Peer, PeerAcceptor
from meshbroker.auth.access import Access
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.broker import Broker
from meshbroker.broker.definitions import key_of
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.remotes import PUSH, RemoteSettings
from meshbroker.config.settings import UpstreamSettings, Url
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.consent import refusal
from meshbroker.federation.inbound import Inbound
from meshbroker.federation.lend.absences import REFUSED, Absences
from meshbroker.federation.permissions import review_borrowers
from meshbroker.federation.protocol import methods
from meshbroker.federation.upstreams.farewell import UPSTREAM_KIND, Farewell, remember, urls_of
from meshbroker.federation.upstreams.foreign.ledger import Ledger
from meshbroker.federation.vhost import Site
from meshbroker.routes.pull import Pull
from meshbroker.routes.push import Push
from meshbroker.routes.route import Route
from meshbroker.wire.endpoint import Endpoint

_SEE_OFF_EVERY_S: Final = 0.25
_REFUSAL_S: Final = 10.0  # a link that is refused tries again well within this


class Agent(PeerAcceptor):
    def __init__(self, broker: Broker, attention: list[Endpoint]) -> None:
        self.broker: Broker = broker
        self.dials: list[Outbound] = []  # connections that wait for a socket
        self.sites: dict[str, Site] = {}
        self.links: dict[tuple[str, str], Link] = {}  # by vhost and name
        self.routes: dict[tuple[str, str], Route] = {}  # likewise
        self.ledger: Ledger = Ledger(broker)
        self.refusals: Absences = Absences(broker.clock, _REFUSAL_S)  # a login comes before its vhost
        self._attention = attention
        self.stopping = False
        self._seeing_off = Timer(broker.clock, self._see_links_off)
        self._replacing = Timer(broker.clock, self._configure_routes)
        self._farewells: dict[tuple[str, str], Farewell] = {}
        for each in broker.restored.get(UPSTREAM_KIND, []):
            self._bid_farewell(each["vhost"], each["name"], each["token"], urls_of(each))
        self.configure()

    def configure(self) -> None:
        """Make the links and routes what the settings say. One that has not changed is left alone."""
        for name, vhost in self.broker.vhosts.items():
            if name not in self.sites:
                self.sites[name] = Site(self, vhost)
        wanted = {(each.vhost, each.name): each for each in self.broker.settings.upstreams}
        for key, link in list(self.links.items()):
            if key not in wanted or not _same_place(link.settings, wanted[key]):
                link.site.leaving.append(self.links.pop(key))
        changed: list[Link] = []
        for key, settings in wanted.items():
            site = self.sites[settings.vhost]
            for link in site.leaving:
                if (
                    key not in self.links
                    and link.name == settings.name
                    and _same_place(link.settings, settings)
                ):
                    self.links[key] = link
            if key not in self.links:
                self.links[key] = Link(site, settings, self._token_for(settings, ""))
                continue
            link = self.links[key]
            if link in site.leaving:
                site.leaving.remove(link)
            before = link.settings
            if before != settings:
                link.configure(settings, self._token_for(settings, link.token))
                if before.url != settings.url:
                    link.redirect(settings.url)
                if (before.exchanges, before.max_hops) != (settings.exchanges, settings.max_hops):
                    changed.append(link)
        for site in self.sites.values():
            site.set_links([link for link in self.links.values() if link.site is site])
        for link in changed:
            link.interests.send_everything()
        self._see_links_off()
        self._configure_routes()

    def review_borrowers(self, changed: list[Access]) -> None:
        for name, site in self.sites.items():
            review_borrowers(site, {access.user: access for access in changed if access.vhost == name})

    def accept(self, vhost: VirtualHost, endpoint: Endpoint, access: Access) -> Peer:
        return Inbound(self.sites[vhost.name], endpoint, access)

    def refused(self, borrower: str) -> None:
        self.refusals.note(borrower, REFUSED, self.broker.clock.now)

    def keeps_from_plugin(self, queue: Queue) -> str:
        status = self.sites[queue.vhost.name].consent.for_queue(queue, None, [""])
        return "" if status == methods.SERVING else refusal(status, queue, None, "", {})

    def farewell(self, token: bytes) -> bool:
        gone = [site.buffers.farewell(token) for site in self.sites.values()]
        return all(gone)

    def dial(self, caller: Caller, url: Url, patience_s: float) -> Outbound:
        connection = Outbound(caller, url, self.broker, patience_s, self._attention)
        self.dials.append(connection)
        return connection

    def stop(self) -> None:
        """Borrowers and routes go first, so that what they settle can be passed on upstream."""
        self.stopping = True
        self._replacing.cancel()
        for route in self.routes.values():
            route.stop()
        for each in self._farewells.values():
            each.stop()
        self._seeing_off.cancel()
        self.lender_left()

    def route_finished(self) -> None:
        if self.stopping:
            self.lender_left()
        else:
            self._replacing.after(0)

    def lender_left(self) -> None:
        sites = self.sites.values()
        if (
            self.stopping
            and not any(route.finishing for route in self.routes.values())
            and all(lender.endpoint is None for site in sites for lender in site.lenders.values())
        ):
            for link in [*self.links.values(), *[link for site in sites for link in site.leaving]]:
                link.stop()

    def seal(self) -> None:
        for site in self.sites.values():
            for lender in site.lenders.values():
                lender.seal()
            for queue in site.vhost.queues.values():
                if queue.lending is not None:
                    queue.lending.book.tighten()

    def _see_links_off(self) -> None:
        for site in self.sites.values():
            for link in list(site.leaving):
                if link.busy and not link.paused:
                    if link.export_hops:
                        link.retire()
                    self._seeing_off.after(_SEE_OFF_EVERY_S)
                    continue
                site.leaving.remove(link)
                key, connection = (site.vhost.name, link.name), link.connection
                link.remove()
                if key in self.links:
                    continue  # the name now stands for another virtual host there
                if not link.native and not self.ledger.exchanges(*key):
                    self.broker.journal.define(key_of(UPSTREAM_KIND, *key), None)  # nothing to see to
                elif link.token:
                    self._bid_farewell(key[0], key[1], link.token, link.urls).follows = connection

    def _configure_routes(self) -> None:
        wanted = {(each.vhost, each.name): each for each in self.broker.settings.routes}
        paused = [key for key, route in self.routes.items() if route.paused]
        for key, route in self.routes.items():
            if route.stopped:
                continue
            if key in wanted and _only_moved(route.settings, wanted[key]):
                route.settings = wanted[key]
                route.redirect(route.settings.url)
            elif wanted.get(key) != route.settings:
                route.stop()
        if any(route.stopped and route.finishing for route in self.routes.values()):
            return  # a successor, whatever its name, must not overtake it
        for key in [key for key, route in self.routes.items() if route.stopped]:
            del self.routes[key]
        for key, settings in wanted.items():
            if key not in self.routes:
                self.routes[key] = (
                    Push(self, settings) if settings.direction == PUSH else Pull(self, settings)
                )
                if key in paused:
                    self.routes[key].pause()

    def _bid_farewell(self, vhost: str, name: str, token: str, urls: tuple[Url, ...]) -> Farewell:
        farewell = self._farewells[vhost, name] = Farewell(self, vhost, name, token, urls)
        return farewell

    def _token_for(self, settings: UpstreamSettings, token: str) -> str:
        """A link that federates exchanges is remembered, so that its buffer can be dropped when it goes."""
        if not settings.exchanges and not token:
            return ""
        earlier = self._farewells.pop((settings.vhost, settings.name), None)
        if earlier is not None:
            earlier.stop()
        token = token or (self.broker.token() if earlier is None else earlier.token)
        remember(self, settings.vhost, settings.name, token, settings.url)
        return token


def _same_place(old: UpstreamSettings, new: UpstreamSettings) -> bool:
    return {url.vhost for url in old.url} == {url.vhost for url in new.url}


def _only_moved(old: RemoteSettings, new: RemoteSettings) -> bool:
    """Whether all that changed is how to reach the other end and prove who we are there."""
    ways = ("url", "password_file", "password_env", "ca_file", "certificate_file", "key_file")
    same_login = {(url.user, url.vhost) for url in old.url} == {(url.user, url.vhost) for url in new.url}
    return old != new and same_login and replace(old, **{key: getattr(new, key) for key in ways}) == new
