"""What a virtual host remembers of requests, bounded and stored, so that replies find the way back."""

from collections import OrderedDict
from typing import Final

from meshbroker.broker.base.clock import Clock, Timer
from meshbroker.broker.base.message import Message
from meshbroker.broker.storage.definitions import key_of
from meshbroker.broker.vhost import VirtualHost
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.tables import encode_table

MAX_ROUTES: Final = 50_000
_SWEEP_EVERY_S: Final = 60.0


class ReplyRoute:
    def __init__(self, clock: Clock, name: str, qualifier: str) -> None:
        self.name = name
        self.qualifier = qualifier
        self.ways: list[str] = []  # the upstreams that such requests came from, in the order to try
        self.open = 0  # requests that are not settled
        self.used_at = clock.now
        self.ticket = 0  # the commit that has it as it is
        self._clock = clock

    def close(self) -> None:
        self.open -= 1
        self.used_at = self._clock.now


class ReplyRoutes:
    """A route lasts while a request is unsettled and a while more, which a restart begins again.

    When the table is full, the stalest goes.
    """

    def __init__(self, vhost: VirtualHost, kind: str) -> None:
        self.table: OrderedDict[tuple[str, str], ReplyRoute] = OrderedDict()
        self._vhost = vhost
        self._kind = kind
        self._clock = vhost.clock
        self._lifetime_s = vhost.context.limits.reply_route_s
        self._timer = Timer(vhost.clock, self._sweep)
        for fields in sorted(vhost.restored(kind), key=lambda fields: fields["serial"]):
            self._add(fields["name"], fields["qualifier"]).ways = fields["ways"]

    def open(self, name: str, qualifier: str) -> ReplyRoute:
        route = self.get(name, qualifier)
        if route is None:
            route = self._add(name, qualifier)
            self.save(route)
        self.table.move_to_end((name, qualifier))
        route.open += 1
        return route

    def get(self, name: str, qualifier: str) -> ReplyRoute | None:
        route = self.table.get((name, qualifier))
        return None if route is None or self._expired(route) else route

    def save(self, route: ReplyRoute) -> None:
        journal = self._vhost.journal
        route.ticket = journal.ticket
        serial = [self._vhost.context.boot.number, journal.ticket]
        journal.define(self._key(route), encode_table({"ways": route.ways, "serial": serial}))

    def requalify(self, old: str, new: str) -> None:
        for route in [route for route in self.table.values() if route.qualifier == old]:
            self._remove(route)
            route.qualifier = new
            self.table[route.name, new] = route
            self.save(route)

    def clear(self) -> None:
        for route in list(self.table.values()):
            self._remove(route)

    def _add(self, name: str, qualifier: str) -> ReplyRoute:
        route = self.table[name, qualifier] = ReplyRoute(self._clock, name, qualifier)
        if len(self.table) > MAX_ROUTES:
            self._remove(next(iter(self.table.values())))
        self._timer.by(self._clock.now + _SWEEP_EVERY_S)
        return route

    def _remove(self, route: ReplyRoute) -> None:
        del self.table[route.name, route.qualifier]
        self._vhost.journal.define(self._key(route), None)

    def _key(self, route: ReplyRoute) -> bytes:
        return key_of(self._kind, self._vhost.name, route.name, qualifier=route.qualifier)

    def _expired(self, route: ReplyRoute) -> bool:
        return not route.open and route.used_at + self._lifetime_s <= self._clock.now

    def _sweep(self) -> None:
        for route in [route for route in self.table.values() if self._expired(route)]:
            self._remove(route)
        if self.table:
            self._timer.after(_SWEEP_EVERY_S)


class ReplyWays:
    def __init__(self, vhost: VirtualHost) -> None:
        self.routes = ReplyRoutes(vhost, "reply route")  # by name
        # By name and borrower: what each may reply to.
        self.lent = ReplyRoutes(vhost, "reply right")
        # By name and correlation id, once callers at two upstreams have used one name.
        self._disputed = ReplyRoutes(vhost, "reply dispute")

    def clear(self) -> None:
        for routes in (self.routes, self.lent, self._disputed):
            routes.clear()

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

    def upstreams_for(self, reply: Message) -> list[str]:
        """In the order to try."""
        name = reply.routing_key
        route = self._disputed.get(name, _correlation(reply)) or self.routes.get(name, "")
        return [] if route is None else route.ways


def _correlation(message: Message) -> str:
    return props.text(message.properties, props.CORRELATION_ID) or ""
