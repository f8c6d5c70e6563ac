"""Links as RabbitMQ lists them: one for each upstream of each federated queue and exchange."""

import hashlib
from datetime import UTC, datetime

from starlette.responses import Response

from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Exchange
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.supply import QueueSupply
from meshbroker.manage.api.mesh import OBSTACLES
from meshbroker.manage.backend.backend import Backend, queues_in
from meshbroker.manage.backend.health import health_of
from meshbroker.manage.http.replies import Row
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import listing


def _status_there(backend: Backend, link: Link, what: Queue | Exchange) -> Status | None:
    if isinstance(what, Exchange):
        return link.exchange_status.get(what.name)
    reports = backend.upstreams.reports(what)
    return next((report.status for answer, report in reports if answer.node == link.name), None)


def _describe(backend: Backend, link: Link, what: Queue | Exchange) -> Row:
    kind = "queue" if isinstance(what, Queue) else "exchange"
    health = health_of(link)
    error = health.reason
    if not error and (status := _status_there(backend, link, what)) in OBSTACLES:
        error = f"{kind} '{what.name}' {OBSTACLES[status]} {link.name}"
    identity = repr((link.vhost.name, link.name, kind, what.name)).encode()
    row = {
        "id": hashlib.blake2b(identity, digest_size=8).hexdigest(),
        "node": backend.context.name,
        "vhost": link.vhost.name,
        "upstream": link.name,
        "uri": str(link.url),
        "type": kind,
        kind: what.name,
        f"upstream_{kind}": what.name,
        "status": "shutdown" if link.paused else "error" if error else "running",
        "state": health.state,
        "timestamp": datetime.fromtimestamp(link.clock.wall(health.since), UTC).strftime("%Y-%m-%d %H:%M:%S"),
    }
    return row | {"error": error} if error else row


async def _list(call: Call) -> Response:
    backend = call.backend
    pairs: list[tuple[Link, Queue | Exchange]] = []
    for vhost in call.vhosts():
        await backend.upstreams.refresh(vhost.queues.values())
        async for queue in Paced(queues_in([vhost])):
            if isinstance(queue.supply, QueueSupply):
                pairs += [(link, queue) for link in queue.supply.links]
        links = backend.federation(vhost).links.by_name.values()
        async for exchange in Paced(vhost.exchanges.values()):
            pairs += [(link, exchange) for link in links if link.federates_exchange(exchange)]
    return await listing(call, pairs, lambda pair: _describe(backend, *pair), lambda pair: pair[1].name)


ROUTES = [
    route("GET", "/api/federation-links", _list),
    route("GET", "/api/federation-links/{vhost}", _list),
]
