"""Exchanges."""

from starlette.responses import Response

from meshbroker.auth.access import CONFIGURE
from meshbroker.broker.queues.options import policy_for
from meshbroker.broker.routing.exchange import Exchange
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.vhost import Site
from meshbroker.manage.api.topology import declare_exchange, exchange_spec
from meshbroker.manage.http.errors import ApiError, Denied
from meshbroker.manage.http.replies import Row, plain
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import listing, single


def describe_exchange(vhost: VirtualHost, exchange: Exchange) -> Row:
    spec = exchange.spec
    policy = policy_for(vhost.policies, "exchanges", spec.name) if spec.name else None
    links = vhost.mesh.links.values() if isinstance(vhost.mesh, Site) else ()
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
    }


async def _list(call: Call) -> Response:
    pairs = [(vhost, vhost.exchanges[name]) for vhost in call.vhosts() for name in sorted(vhost.exchanges)]
    return await listing(call, pairs, lambda pair: describe_exchange(*pair), lambda pair: pair[1].name)


async def _show(call: Call) -> Response:
    return single(call, describe_exchange(call.vhost(), call.exchange()))


async def _declare(call: Call) -> Response:
    spec = exchange_spec(call.exchange_name(), await call.body())
    vhost = call.vhost()
    new = call.backend.turn(lambda: declare_exchange(vhost, call.caller.access(vhost), spec))
    await call.backend.committed(vhost.ticket_for("exchange", spec.name))
    return Response(status_code=201 if new else 204)


async def _delete(call: Call) -> Response:
    vhost, exchange = call.vhost(), call.exchange()
    what = vhost.describe("exchange", exchange.name)
    if not exchange.name or exchange.name.startswith("amq."):
        raise Denied(f"deletion of system {what} not allowed")
    call.caller.access(vhost).require(CONFIGURE, "exchange", exchange.name)
    if call.query.flag("if-unused") and exchange.outgoing:
        raise ApiError(400, f"{what} in use")
    call.backend.turn(lambda: vhost.delete_exchange(exchange))
    await call.backend.committed(vhost.ticket_for("exchange", exchange.name))
    return Response(status_code=204)


ROUTES = [
    route("GET", "/api/exchanges", _list),
    route("GET", "/api/exchanges/{vhost}", _list),
    route("GET", "/api/exchanges/{vhost}/{exchange}", _show),
    route("PUT", "/api/exchanges/{vhost}/{exchange}", _declare),
    route("DELETE", "/api/exchanges/{vhost}/{exchange}", _delete),
]
