"""Bindings. As in RabbitMQ, each queue is listed as bound to the default exchange."""

import base64
import hashlib
from collections.abc import Callable, Iterable
from functools import partial
from urllib.parse import quote, quote_plus

from starlette.responses import Response

from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Binding, Exchange
from meshbroker.broker.vhost import VirtualHost
from meshbroker.manage.backend.backend import queues_in
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.http.replies import Row, plain
from meshbroker.manage.http.waiting import Event, Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import listing, single
from meshbroker.operations import topology
from meshbroker.operations.actor import Actor, Done
from meshbroker.operations.topology import BindingSpec
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes, to_text


def describe_binding(vhost: VirtualHost, item: Binding | Queue) -> Row:
    binding = item if isinstance(item, Binding) else Binding(vhost.exchanges[""], item, item.name, {})
    return {
        "source": binding.source.name,
        "vhost": vhost.name,
        "destination": binding.destination.name,
        "destination_type": "exchange" if isinstance(binding.destination, Exchange) else "queue",
        "routing_key": binding.key,
        "arguments": plain(binding.arguments),
        "properties_key": _properties_key(binding),
    }


def binding_spec(source: str, kind: str, destination: str, fields: Fields) -> BindingSpec:
    return BindingSpec(source, kind, destination, fields.name("routing_key", ""), fields.table("arguments"))


async def bindings_in(vhost: VirtualHost) -> list[Binding]:
    return [each async for exchange in Paced(vhost.exchanges.values()) for each in exchange.outgoing.values()]


def _properties_key(binding: Binding) -> str:
    """Tells apart the bindings between one source and one destination."""
    key = quote_plus(to_bytes(binding.key)).replace("~", "%7E")
    if not binding.arguments:
        return key or "~"
    digest = hashlib.blake2b(binding.identity[2], digest_size=9).digest()
    return f"{key}~{base64.urlsafe_b64encode(digest).decode()}"


async def _list(call: Call) -> Response:
    pairs: list[tuple[VirtualHost, Binding | Queue]] = []
    for vhost in call.vhosts():
        pairs += [(vhost, queue) for queue in queues_in([vhost])]
        pairs += [(vhost, binding) for binding in await bindings_in(vhost)]
    return await listing(call, pairs, lambda pair: describe_binding(*pair))


async def _listing(find: Callable[[Call], Iterable[Binding | Queue]], call: Call) -> Response:
    """What is missing has none, as in RabbitMQ: a tool may look for a binding after its queue is deleted."""
    vhost = call.vhost()
    try:
        items = find(call)
    except AmqpError as error:
        if error.code != Code.NOT_FOUND:
            raise
        items = []
    return await listing(call, items, lambda item: describe_binding(vhost, item))


def _to_queue(call: Call) -> Iterable[Binding | Queue]:
    return [call.queue(), *call.queue().incoming]


def _to_exchange(call: Call) -> Iterable[Binding]:
    return call.exchange().incoming


def _from_exchange(call: Call) -> Iterable[Binding | Queue]:
    exchange = call.exchange()
    return exchange.outgoing.values() if exchange.name else queues_in([call.vhost()])


def _ends(call: Call) -> tuple[Exchange, Queue | Exchange]:
    return call.exchange("source"), call.queue() if call.path.has("queue") else call.exchange()


def _between(call: Call) -> list[Binding]:
    source, destination = _ends(call)
    return [binding for binding in destination.incoming if binding.source is source]


def _kind(call: Call) -> str:
    return "queue" if call.path.has("queue") else "exchange"


def _named(call: Call) -> Binding:
    """Or else one that is not in force."""
    key = to_text(call.path.raw("key"))
    # People give rabbitmqadmin the routing key itself.
    literal = Binding(*_ends(call), key, {})
    return next((each for each in _between(call) if _properties_key(each) == key), literal)


def _missing(binding: Binding) -> ApiError:
    return ApiError(404, f"no binding with the properties_key '{binding.key}' between those two")


async def _show(call: Call) -> Response:
    binding = _named(call)
    if binding.identity not in binding.source.outgoing:
        raise _missing(binding)
    return single(call, describe_binding(call.vhost(), binding))


async def _bind(call: Call) -> Response:
    fields = await call.body()
    source, destination = ends = _ends(call)
    spec = binding_spec(source.name, _kind(call), destination.name, fields)
    upstream = Event()

    def bind(actor: Actor) -> Done:
        if _ends(call) != ends:
            raise ApiError(409, "an end of the binding was deleted while it was being checked")
        return topology.bind(actor, spec, upstream.set)

    if (await call.operate(bind)).awaits_upstream:
        await upstream.wait()
    key = _properties_key(Binding(*ends, spec.key, spec.arguments))
    location = f"{quote(to_bytes(destination.name), safe='')}/{quote(key, safe='')}"
    return Response(status_code=201, headers={"location": location})


async def _unbind(call: Call) -> Response:
    each = _named(call)
    existed = each.identity in each.source.outgoing
    spec = BindingSpec(each.source.name, _kind(call), each.destination.name, each.key, each.arguments)
    await call.operate(topology.unbind, spec)
    if not existed:
        raise _missing(each)
    return Response(status_code=204)


ROUTES = [
    route("GET", "/api/bindings", _list),
    route("GET", "/api/bindings/{vhost}", _list),
    route("GET", "/api/queues/{vhost}/{queue}/bindings", partial(_listing, _to_queue)),
    route("GET", "/api/exchanges/{vhost}/{exchange}/bindings/source", partial(_listing, _from_exchange)),
    route("GET", "/api/exchanges/{vhost}/{exchange}/bindings/destination", partial(_listing, _to_exchange)),
    *(
        route(method, "/api/bindings/{vhost}/e/{source}/" + destination + key, handler)
        for destination in ("q/{queue}", "e/{exchange}")
        for method, key, handler in (
            ("GET", "", partial(_listing, _between)),
            ("POST", "", _bind),
            ("GET", "/{key}", _show),
            ("DELETE", "/{key}", _unbind),
        )
    ),
]
