"""A message's way through the exchanges, to each destination once."""

from meshbroker.broker.base.message import Message
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.routing.exchange import Destination, Exchange, Unavailable
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.broker.routing.routers import is_rabbit_federation
from meshbroker.wire.values.errors import AmqpError

Steps = list[tuple[Exchange, list[Destination | Exchange]]]


class Remote(Destination):
    """It stands for a binding at another node."""

    def __init__(self, name: str) -> None:
        super().__init__(name, False, True)

    def may_have(self, restriction: str) -> bool:
        raise NotImplementedError


def route(
    vhost: Namespace,
    exchanges: list[Exchange],
    keys: list[str],
    message: Message,
    alternates: bool,
    attended: bool,
) -> list[Destination]:
    """No exchange is visited twice, so loops end. The message takes on the restrictions on its way.

    Without `alternates`, those of the first exchanges are not used, nor their delays: the message has been
    through their namesakes. An exchange of a plug-in's type may raise Pending or AmqpError. Unless a
    publisher `attended` and can be told, a message that the plug-in fails on takes the alternate exchange,
    and with none it must wait.
    """
    destinations: list[Destination] = []
    visit = vhost.context.next_number()
    for exchange in exchanges:
        exchange.visit = visit
    without_alternate = 0 if alternates else len(exchanges)
    steps: Steps | None = None
    for exchange in exchanges:
        found: list[Destination | Exchange] = []
        delay = exchange.delay
        try:
            if delay is not None and without_alternate <= 0 and delay.holds(message):
                found.append(delay)
            else:
                for key in keys:
                    if exchange.name:
                        for binding in exchange.router.route(key, message):
                            found.append(binding.destination)
                    elif (queue := vhost.addressed(key)) is not None:
                        found.append(queue)
        except AmqpError as error:
            if attended or isinstance(error, Unavailable):
                raise
            if exchange.alternate not in vhost.exchanges:
                raise Unavailable(f"{error.reason}; an alternate exchange would take the message") from None
            found = [vhost.exchanges[str(exchange.alternate)]]
        without_alternate -= 1
        has_alternate = without_alternate < 0 and exchange.alternate in vhost.exchanges
        if has_alternate and not _any_may_have(found, message, exchange, steps):
            found.append(vhost.exchanges[str(exchange.alternate)])
        for destination in found:
            if destination.visit != visit:
                if isinstance(destination, Destination):
                    destinations.append(destination)
                elif exchange.kept_from_plugin and is_rabbit_federation(destination):
                    continue
                else:
                    exchanges.append(destination)
                destination.visit = visit
        if len(exchanges) > 1:
            steps = steps or []
            steps.append((exchange, found))
        elif exchange.lend_to:
            message.lend_to = combine(message.lend_to, exchange.lend_to)
    if steps is None:
        message.lend_to_by_way = None
        return destinations
    message.lend_to_by_way = _restrictions(steps)
    for exchange, found in steps:
        if is_rabbit_federation(exchange) and message.restriction_at(
            exchange
        ):  # the plugin has no name to allow
            destinations = [each for each in destinations if each not in found]
    return destinations


def _any_may_have(
    found: list[Destination | Exchange], message: Message, source: Exchange, steps: Steps | None
) -> bool:
    """A neighbour's binding must not keep a message that it will never get from the alternate exchange."""
    if not found:
        return False
    by_way = None if steps is None else _restrictions(steps)
    restriction = combine(message.lend_to, source.lend_to)
    if by_way is not None:
        restriction = combine(restriction, by_way.get(source, ""))
    for each in found:
        if isinstance(each, Remote):
            if each.may_have(restriction):
                return True
        elif not (is_rabbit_federation(each) and (restriction or source.kept_from_plugin)):
            return True
    return False


def _restrictions(steps: Steps) -> dict[object, str] | None:
    """Each destination has those of the exchanges that lead to it. One on another branch adds nothing."""
    spreading = [exchange for exchange, _ in steps if exchange.lend_to]
    if not spreading:
        return None
    onward = dict(steps)
    found: dict[object, str] = {exchange: exchange.lend_to for exchange in spreading}
    while spreading:
        source = spreading.pop()
        for each in onward.get(source, []):
            before = found.get(each, "")
            found[each] = combine(before, found[source])
            if isinstance(each, Exchange) and found[each] != before:
                spreading.append(each)
    return found
