"""The federation agent: it owns the sites, and every connection that this node dials."""

from dataclasses import replace
from typing import Final

from meshbroker.broker.access import Access
from meshbroker.broker.broker import Broker
from meshbroker.broker.definitions import key_of
from meshbroker.broker.peers import Peer, PeerAcceptor
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.remotes import PUSH, RemoteSettings
from meshbroker.config.settings import UpstreamSettings, Url
from meshbroker.federation.absences import REFUSED, Absences
from meshbroker.federation.farewell import UPSTREAM_KIND, Farewell, remember, urls_of
from meshbroker.federation.inbound import Inbound
from meshbroker.federation.link import Link
from meshbroker.federation.outbound import Caller, Outbound
from meshbroker.federation.permissions import review_borrowers
from meshbroker.federation.plain.ledger import Ledger
from meshbroker.federation.routes.pull import Pull
from meshbroker.federation.routes.push import Push
from meshbroker.federation.routes.route import Route
from meshbroker.federation.site import Site
from meshbroker.wire.endpoint import Endpoint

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
        self._stopping = False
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
        paused = [key for key, link in self.links.items() if link.paused]
        for key, link in list(self.links.items()):
            if key in wanted and _only_moved(link.settings, wanted[key]):
                link.settings = wanted[key]
                link.redirect(link.settings.url)
                if link.token:
                    remember(self, key[0], key[1], link.token, link.urls)
            elif wanted.get(key) != link.settings:
                connection = link.connection
                self.links.pop(key).remove(key in wanted)
                if not link.native and (key in wanted or not self.ledger.exchanges(*key)):
                    self.broker.journal.define(key_of(UPSTREAM_KIND, *key), None)  # nothing to see to
                elif link.token:
                    self._bid_farewell(key[0], key[1], link.token, link.urls).follows = connection
        for key, settings in wanted.items():
            if key not in self.links:
                self.links[key] = Link(self.sites[settings.vhost], settings, self._token_for(settings))
                if key in paused:
                    self.links[key].pause()
        for site in self.sites.values():
            site.set_links([link for link in self.links.values() if link.site is site])
        self._configure_routes()

    def review_borrowers(self, changed: list[Access]) -> None:
        for name, site in self.sites.items():
            review_borrowers(site, {access.user: access for access in changed if access.vhost == name})

    def accept(self, vhost: VirtualHost, endpoint: Endpoint, access: Access) -> Peer:
        return Inbound(self.sites[vhost.name], endpoint, access)

    def refused(self, borrower: str) -> None:
        self.refusals.note(borrower, REFUSED, self.broker.clock.now)

    def farewell(self, token: bytes) -> bool:
        gone = [site.buffers.farewell(token) for site in self.sites.values()]
        return all(gone)

    def dial(self, caller: Caller, url: Url, patience_s: float) -> Outbound:
        connection = Outbound(caller, url, self.broker, patience_s, self._attention)
        self.dials.append(connection)
        return connection

    def stop(self) -> None:
        """Borrowers go first, so that what they hand back can be passed on upstream."""
        self._stopping = True
        for route in self.routes.values():
            route.stop()
        for each in self._farewells.values():
            each.stop()
        for site in self.sites.values():
            for lender in list(site.lenders.values()):
                if lender.endpoint is None:
                    lender.end()
        self.lender_ended()

    def lender_ended(self) -> None:
        if self._stopping and not any(site.lenders for site in self.sites.values()):
            for link in self.links.values():
                link.stop()

    def _configure_routes(self) -> None:
        wanted = {(each.vhost, each.name): each for each in self.broker.settings.routes}
        paused = [key for key, route in self.routes.items() if route.paused]
        for key, route in list(self.routes.items()):
            if key in wanted and _only_moved(route.settings, wanted[key]):
                route.settings = wanted[key]
                route.redirect(route.settings.url)
            elif wanted.get(key) != route.settings:
                self.routes.pop(key).stop()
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

    def _token_for(self, settings: UpstreamSettings) -> str:
        """A link that federates exchanges is remembered, so that its buffer can be dropped when it goes."""
        if not settings.exchanges:
            return ""
        earlier = self._farewells.pop((settings.vhost, settings.name), None)
        if earlier is not None:
            earlier.stop()
        token = self.broker.token() if earlier is None else earlier.token
        remember(self, settings.vhost, settings.name, token, settings.url)
        return token


def _only_moved(old: RemoteSettings, new: RemoteSettings) -> bool:
    """Whether all that changed is how to reach the other end and prove who we are there."""
    ways = ("url", "password_file", "password_env", "ca_file", "certificate_file", "key_file")
    # The home knows a session by its user, in one virtual host.
    same_login = {(url.user, url.vhost) for url in old.url} == {(url.user, url.vhost) for url in new.url}
    return old != new and same_login and replace(old, **{key: getattr(new, key) for key in ways}) == new
