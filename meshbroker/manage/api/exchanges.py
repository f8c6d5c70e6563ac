"""Exchanges."""

from starlette.responses import Response

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.routing.exchange import Exchange, ExchangeSpec
from meshbroker.broker.vhost import VirtualHost
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.http.replies import Row, plain
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import listing, single
from meshbroker.operations import topology


def describe_exchange(backend: Backend, vhost: VirtualHost, exchange: Exchange) -> Row:
    spec = exchange.spec
    policy = vhost.policies.find("exchange", spec.name)
    links = backend.federation(vhost).links.by_name.values()
    return {
        "name": spec.name,
        "vhost": vhost.name,
        "type": spec.kind,
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": plain(spec.arguments),
        "policy": policy.name if policy else None,
        "federated": any(link.federates_exchange(exchange) for link in links),
        "problem": exchange.router.problem() or None,
        "routing_errors": exchange.router.errors(),
        **_delayed(vhost, spec.name),
    }


def _delayed(vhost: VirtualHost, name: str) -> Row:
    delay = vhost.delays.get(name)
    if delay is None:
        return {}
    due = delay.schedule.next_due
    return {
        "messages_delayed": delay.schedule.count,
        "next_due_at": None if due == NEVER else round(vhost.clock.wall(due), 3),
        "delay_obstacle": delay.schedule.obstacle or None,
        "delayed_unroutable": delay.unroutable,
    }


def exchange_spec(name: str, fields: Fields) -> ExchangeSpec:
    flags = fields.flag("durable"), fields.flag("auto_delete"), fields.flag("internal")
    return ExchangeSpec(name, fields.name("type"), *flags, fields.table("arguments"))


async def _list(call: Call) -> Response:
    pairs = [(vhost, vhost.exchanges[name]) for vhost in call.vhosts() for name in sorted(vhost.exchanges)]
    return await listing(
        call, pairs, lambda pair: describe_exchange(call.backend, *pair), lambda pair: pair[1].name
    )


async def _show(call: Call) -> Response:
    return single(call, describe_exchange(call.backend, call.vhost(), call.exchange()))


async def _declare(call: Call) -> Response:
    spec = exchange_spec(call.exchange_name(), await call.body())
    done = await call.operate(topology.declare_exchange, spec)
    return Response(status_code=201 if done.created else 204)


async def _delete(call: Call) -> Response:
    await call.operate(topology.delete_exchange, call.exchange().name, call.query.flag("if-unused"))
    return Response(status_code=204)


ROUTES = [
    route("GET", "/api/exchanges", _list),
    route("GET", "/api/exchanges/{vhost}", _list),
    route("GET", "/api/exchanges/{vhost}/{exchange}", _show),
    route("PUT", "/api/exchanges/{vhost}/{exchange}", _declare),
    route("DELETE", "/api/exchanges/{vhost}/{exchange}", _delete),
]
