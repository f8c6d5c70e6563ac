"""Publishing: the one way into queues and buffers, for clients, routes, copies, replies and dead letters.

It has two steps, as a transaction or an exchange's late answer can come between them: `route` finds the
destinations, and `place` puts the message there. The result is made of the flags in `exchange`.
"""

from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import REFUSED, UNROUTABLE, Delay, Destination, Exchange, Placement
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.broker.routing.route import route
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.errors import AmqpError, Code


class Publisher:
    """Whoever is acting. It is made once, and serves for all their messages.

    With `whole`, a message goes to all its destinations or to none, so that whoever acks a source loses
    nothing, and repeats nothing by trying again. Otherwise each takes it if it can, as AMQP has it.
    `attended` says that a sender is there to be told of an error. If not, the node itself is acting.
    One that `moves` puts a message in the room that it gives up elsewhere on the node, so no alarm stops it.
    """

    def __init__(self, vhost: Namespace, whole: bool, attended: bool, moves: bool = False) -> None:
        self.vhost = vhost
        self.whole = whole
        self.obstacle = ""  # what was in the way of the last message that was refused whole
        self._attended = attended
        self._moves = moves

    @property
    def ticket(self) -> int:
        """The commit to wait for, if read in the turn that placed the message."""
        return self.vhost.journal.ticket

    def blocked(self) -> str:
        """Why no message should be published now, if that is so."""
        alarms = self.vhost.context.alarms
        raised = alarms.blocks_clients if self._attended else alarms.raised
        return f"this node is {alarms.reason}" if raised and not self._moves else ""

    def publish(self, message: Message) -> int:
        return self.place(message, self.route(message.exchange, message.routing_key, message))

    def route(self, name: str, key: str, message: Message) -> list[Destination]:
        """`name` and `key` are the message's own. After Pending, call again with the same message."""
        vhost = self.vhost
        exchange = self.entrance(name)
        if message.trail or (props.has(message.properties, props.HEADERS) and b"CC" in message.properties):
            return route(vhost, [exchange], [key, *message.extra_keys()], message, True, self._attended)
        if name:
            return route(vhost, [exchange], [key], message, True, self._attended)
        queue = vhost.addressed(key)
        return [] if queue is None else [queue]

    def insist(self, message: Message, destinations: list[Destination]) -> None:
        """Its sender would want it back if it were unroutable, and a delay learns of that too late."""
        first = destinations[0] if destinations else None
        if isinstance(first, Delay) and all(isinstance(each, Delay) for each in destinations):
            first.insist(message)

    def place(self, message: Message, destinations: list[Destination]) -> int:
        message.verdicts = None
        plain = not self.whole and message.lend_to_by_way is None
        for destination in destinations:
            if destination.remote:
                plain = False
        if not plain:
            return self._place_each(self._placements(message, destinations))
        result = 0 if destinations else UNROUTABLE
        for destination in destinations:
            result |= destination.publish(message)
        return result

    def obstacle_for(self, message: Message, destinations: list[Destination]) -> str:
        """What would keep it from being placed whole. Nothing is placed."""
        return self._obstacle_among(self._placements(message, destinations))

    def copies(self, message: Message, destinations: list[Destination]) -> list[Placement]:
        """What goes to other nodes."""
        remote = any(each.remote for each in destinations)
        return self.vhost.exchange_mesh.copies(message, destinations) if remote else []

    def entrance(self, name: str) -> Exchange:
        exchange = self.vhost.exchange(name)
        if exchange.spec.internal and self._attended:
            what = self.vhost.describe("exchange", name)
            raise AmqpError(Code.ACCESS_REFUSED, f"cannot publish to internal {what}")
        return exchange

    def _placements(self, message: Message, destinations: list[Destination]) -> list[Placement]:
        placements = [(each, message.as_routed_to(each)) for each in destinations if not each.remote]
        placements += self.copies(message, destinations)
        message.lend_to_by_way = None
        return placements

    def _place_each(self, placements: list[Placement]) -> int:
        if self.whole:
            self.obstacle = self._obstacle_among(placements)
            if self.obstacle:
                return REFUSED
            if len(placements) > 1:  # a dead letter must not take the room that was found for the message
                placements.sort(key=lambda placement: placement[0].may_dead_letter())
        result = 0 if placements else UNROUTABLE
        for destination, message in placements:
            result |= destination.publish(message)
        # A queue that refuses it now has passed it on as a dead letter.
        return result & ~REFUSED if self.whole else result

    def _obstacle_among(self, placements: list[Placement]) -> str:
        obstacle = self.blocked()
        for destination, message in placements:
            if not obstacle and destination.would_lose(message):
                obstacle = destination.describe_full()
        return obstacle
