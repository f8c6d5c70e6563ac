"""Replies go back the way that their requests came."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.destination import NEEDS_COMMIT, REFUSED, UNROUTABLE
from meshbroker.broker.routing.publisher import Publisher
from meshbroker.federation.protocol.places import MOST_HOPS
from meshbroker.federation.replies.routes import ReplyRoute, ReplyRoutes
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.borrow.link import Link
    from meshbroker.federation.vhost import Site


class Replies:
    def __init__(self, site: "Site") -> None:
        self._site = site
        self._vhost = site.vhost
        self._publisher = Publisher(site.vhost, whole=False, attended=True)
        self.routes = ReplyRoutes(site.vhost, "reply route", site.stored("reply route"))  # by name
        # By name and borrower: what each may reply to.
        self.lent = ReplyRoutes(site.vhost, "reply right", site.stored("reply right"))
        # By name and correlation id, once callers at two upstreams have used one name.
        self._disputed = ReplyRoutes(site.vhost, "reply dispute", site.stored("reply dispute"))

    def learn(self, request: Message, upstream: str) -> ReplyRoute | None:
        """The route stays open until the caller closes it."""
        name = props.text(request.properties, props.REPLY_TO)
        if not name:
            return None
        route = self.routes.open(name, "")
        if upstream not in route.ways:
            route.ways.append(upstream)
            self.routes.save(route)
        if len(route.ways) > 1:
            exact = self._disputed.open(name, _correlation(request))
            exact.ways = [upstream, *[way for way in exact.ways if way != upstream]]
            self._disputed.save(exact)
            exact.close()
        return route

    def send(self, reply: Message, path: Table, done: Callable[[int], None]) -> None:
        """Try each way in turn, except back to a node on the path."""
        name = reply.routing_key
        route = self._disputed.get(name, _correlation(reply)) or self.routes.get(name, "")
        links = [self._site.link_named(way) for way in ([] if route is None else route.ways)]
        ways = [link for link in links if link is not None and link.place not in path]
        self._try(reply, path | {self._site.place: True}, ways if len(path) < MOST_HOPS else [], done)

    def receive(self, reply: Message, borrower: str, path: Table, done: Callable[[int], None]) -> None:
        """A reply from a node that borrows from this one."""
        vhost = self._vhost
        name = reply.routing_key
        queue = vhost.addressed(name)
        too_large = len(reply.body) > vhost.broker.settings.limits.max_message_bytes
        if reply.exchange or too_large or self.lent.get(name, borrower) is None:
            done(REFUSED)
        elif queue is None:
            self.send(reply, path, done)
        else:
            result = self._publisher.place(reply, [queue])
            if result & NEEDS_COMMIT:
                vhost.journal.when_committed(self._publisher.ticket, lambda: done(0))
            else:
                done(result)

    def _try(self, reply: Message, path: Table, ways: list["Link"], done: Callable[[int], None]) -> None:
        if not ways:
            done(UNROUTABLE)
            return

        def answered(result: int) -> None:
            # After a refusal it may have arrived all the same, and another way leads to another caller.
            if result == UNROUTABLE:
                self._try(reply, path, ways[1:], done)
            else:
                done(result)

        ways[0].reply(reply, path, answered)


def _correlation(message: Message) -> str:
    return props.text(message.properties, props.CORRELATION_ID) or ""
