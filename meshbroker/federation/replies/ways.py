"""What a virtual host remembers of requests, so that their replies find the way back."""

from meshbroker.broker.base.message import Message
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.replies.routes import ReplyRoute, ReplyRoutes
from meshbroker.wire.values import properties as props


class ReplyWays:
    def __init__(self, vhost: VirtualHost) -> None:
        self.routes = ReplyRoutes(vhost, "reply route")  # by name
        # By name and borrower: what each may reply to.
        self.lent = ReplyRoutes(vhost, "reply right")
        # By name and correlation id, once callers at two upstreams have used one name.
        self._disputed = ReplyRoutes(vhost, "reply dispute")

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
        route = self._disputed.get(reply.routing_key, _correlation(reply)) or self.routes.get(
            reply.routing_key, ""
        )
        return [] if route is None else route.ways


def _correlation(message: Message) -> str:
    return props.text(message.properties, props.CORRELATION_ID) or ""
