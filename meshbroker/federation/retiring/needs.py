"""What a retiring node needs its heir to have, and the heir's word on that."""

from typing import Final

from meshbroker.broker.base.names import BUFFER_PREFIX
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Exchange
from meshbroker.broker.vhost import VirtualHost
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table, decode_table, encode_table

MOST_OBSTACLES: Final = 50
_PER_REQUEST: Final = 1000


def is_handed_over(queue: Queue) -> bool:
    """The others belong to their clients, or to another node."""
    if queue.spec.owner or queue.name.startswith(BUFFER_PREFIX):
        return False
    return queue.stored or not queue.spec.auto_delete


def needs_of(vhost: VirtualHost) -> list[bytes]:
    """As requests. A durable queue counts even if it is empty, as that may not last."""
    needs: list[Table] = []
    for queue in vhost.queues.values():
        count = queue.backlog.live()
        if is_handed_over(queue) and (queue.stored or count or queue.kept.ready):
            sizes = {"count": count, "bytes": queue.backlog.ready_bytes}
            needs.append(
                {"queue": queue.name, "durable": queue.stored, "letters": queue.kept.ready > 0, **sizes}
            )
    for name, delay in vhost.delays.items():
        if delay.schedule.count:
            spec = delay.exchange.spec
            needs.append({"exchange": name, "durable": delay.exchange.stored, "type": spec.router_kind})
            for to, key, arguments in _ways(delay.exchange):
                needs.append({"exchange": name, "to": to, "key": key, "arguments": arguments})
    return [
        encode_table({"needs": needs[at : at + _PER_REQUEST]}) for at in range(0, len(needs), _PER_REQUEST)
    ]


def unmet(vhost: VirtualHost, request: bytes) -> list[str]:
    needs = decode_table(request).get("needs")
    if not isinstance(needs, list) or len(needs) > _PER_REQUEST:
        raise AmqpError(Code.SYNTAX_ERROR, "a malformed survey")
    ways: dict[str, list[tuple[str, str, str]]] = {}
    lacks = [_lack(vhost, need, ways) for need in needs if isinstance(need, dict)]
    return list(dict.fromkeys([lack for lack in lacks if lack]))


def queue_lack(
    vhost: VirtualHost, name: str, durable: bool, count: int, size_bytes: int, letters: bool
) -> str:
    queue, what, here = vhost.addressed(name), vhost.describe("queue", name), vhost.context.name
    if queue is None or queue.spec.owner:
        return f"{here} has no {what}"
    if durable and not queue.stored:
        return f"{what} is not durable at {here}"
    if letters and queue.options.dead_letter_exchange is None:
        return f"{what} has no dead-letter exchange at {here}, for the dead letters that it holds"
    if count and queue.limit is not None and queue.limit.would_exceed(size_bytes, count):
        return f"{what} has too little room at {here}"
    return ""


def _lack(vhost: VirtualHost, need: Table, ways: dict[str, list[tuple[str, str, str]]]) -> str:
    durable, here = need.get("durable") is True, vhost.context.name
    count, size_bytes = need.get("count"), need.get("bytes")
    if isinstance(count, int) and isinstance(size_bytes, int):
        return queue_lack(
            vhost, str(need.get("queue")), durable, count, size_bytes, need.get("letters") is True
        )
    name = str(need.get("exchange"))
    exchange, what = vhost.exchanges.get(name), vhost.describe("exchange", name)
    if exchange is None:
        return f"{here} has no {what}, for the delayed messages"
    if durable and not exchange.stored:
        return f"{what} is not durable at {here}"
    kind = need.get("type")
    if isinstance(kind, str) and kind != exchange.spec.router_kind:
        return f"{what} does not route as {kind!r} at {here}, for the delayed messages"
    if name not in ways:
        ways[name] = _ways(exchange)
    to, key = str(need.get("to")), str(need.get("key"))
    if "to" in need and (to, key, str(need.get("arguments"))) not in ways[name]:
        how = f"with key {key!r} and the same arguments"
        return f"{here} does not bind {to!r} to {what} {how}, for the delayed messages"
    return ""


def _ways(exchange: Exchange) -> list[tuple[str, str, str]]:
    return [
        (each.destination.name, each.key, each.identity[2].hex())
        for each in exchange.outgoing.values()
        if each.durable and not each.remote
    ]
