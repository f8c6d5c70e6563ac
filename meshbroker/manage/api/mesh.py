"""This node's neighbours: its links, borrowers, routes and buffers."""

from starlette.responses import Response

from meshbroker.broker.base.names import SHARES_PREFIX
from meshbroker.broker.queues.queue import Queue
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.exchanges.buffer import Buffer
from meshbroker.federation.exchanges.handover import Handover
from meshbroker.federation.protocol import methods
from meshbroker.federation.protocol.methods import Status
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.backend.health import BorrowerHealth, Health, alarms_of, borrowers_of, health_of
from meshbroker.manage.http.replies import Row, reply
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.routes.route import Route
from meshbroker.version import VERSION

_MOST_LISTED = 100
OBSTACLES = {
    Status.MISSING: "is not declared at",
    Status.NOT_LENT: "is not lent by",
    Status.OTHER_TYPE: "has another type at",
    Status.NOT_FEDERATED: "needs federated = true at",
    Status.RESTRICTED: "is kept from this node, or one behind it, by lend_to at",
    Status.BUFFER_TAKEN: "would go to a buffer that belongs to another user at",
    Status.TOPIC_REFUSED: "has bindings that a topic permission refuses at",
}


async def _waiting_for(link: Link) -> list[str]:
    found = [f"exchange '{name}' {OBSTACLES[why]} {link.name}" for name, why in link.exchange_status.items()]
    if link.copies_obstacle:
        found.append(f"copies wait at {link.name}: {link.copies_obstacle}")
    async for want in Paced(link.wants):
        if want.status in OBSTACLES:
            name = want.audience.queue_name
            what = f"queue '{name}'" if name else "the buffer of copies"
            found.append(f"{what} {OBSTACLES[want.status]} {link.name}")
    return list(dict.fromkeys(found))[:_MOST_LISTED]


async def _not_federated(link: Link) -> list[str]:
    """What this node wants, and the upstream has not said may or may not cross."""
    statuses = link.exchange_status.items()
    found = [f"exchange '{name}'" for name, why in statuses if why == Status.NOT_FEDERATED]
    async for want in Paced(link.wants):
        if want.status == Status.NOT_FEDERATED:
            found.append(f"queue '{want.audience.queue_name}'")
    return list(dict.fromkeys(found))[:_MOST_LISTED]


def _state(backend: Backend, health: Health) -> Row:
    return {"state": health.state, "reason": health.reason, "since": backend.context.clock.wall(health.since)}


async def _describe_link(backend: Backend, link: Link) -> Row:
    waiting_for, not_federated = await _waiting_for(link), await _not_federated(link)
    round_trip_s = 0.0 if link.source is None else link.source.measured_round_trip_s()
    return {
        "name": link.name,
        "vhost": link.vhost.name,
        "url": str(link.url),
        "kind": "meshbroker" if link.native else "rabbitmq",
        "priority": link.settings.priority,
        **_state(backend, health_of(link)),
        "round_trip_ms": round(1000 * (round_trip_s or link.round_trip_s), 3),
        "reconnects": max(link.reconnects, 0),
        "loans": (link.source or link.session).loans,
        "borrowed": link.borrowed,
        "saved_bytes": link.compression.saved_bytes,
        "rate": backend.rates.of(link)[0],
        "waiting_for": waiting_for,
        "not_federated": not_federated,
    }


async def _describe_borrower(backend: Backend, health: BorrowerHealth) -> Row:
    session = health.session
    wants = [
        each.method async for each in Paced(session.wants.values() if session else ()) if each.method.queue
    ]
    priority = max((want.biased_priority for want in wants), default=None)
    return {
        "name": health.name,
        "vhost": health.vhost,
        **_state(backend, health),
        "priority": None if priority is None else priority - methods.PRIORITY_BIAS,
        "queues": list(dict.fromkeys(want.queue for want in wants))[:_MOST_LISTED],
        "loans": len(session.loans) if session else 0,
        "lent": session.lent if session else 0,
        "saved_bytes": session.compression.saved_bytes if session else 0,
        "rate": backend.rates.of(session)[0] if session else 0.0,
    }


def _describe_route(backend: Backend, each: Route) -> Row:
    health = health_of(each)
    return {
        "name": each.name,
        "vhost": each.vhost.name,
        "protocol": each.settings.protocol,
        "direction": each.settings.direction,
        "url": str(each.url),
        **_state(backend, health),
        "reason": health.reason or each.obstacle,
        "blocked": each.up and each.obstacle != "",
        "moved": each.moved,
        "rate": backend.rates.of(each)[0],
    }


def _describe_buffer(vhost: str, buffer: Buffer) -> Row:
    queue = buffer.queue
    return {
        "name": buffer.name,
        "vhost": vhost,
        "borrower": buffer.borrower,
        "messages": queue.ready + queue.unacked if queue else 0,
        "bytes": queue.backlog.body_bytes if queue else 0,
        # The mark is lifted only by the next copy, which may never come.
        "full": buffer.full and queue is not None and queue.ready > 0,
        "refused": buffer.refused,
        "not_federated": [f"exchange '{name}'" for name in buffer.not_federated()[:_MOST_LISTED]],
        "connected": buffer.session is not None,
    }


def _describe_shares(queue: Queue, handover: Handover) -> Row:
    return {
        "name": queue.name,
        "vhost": queue.vhost.name,
        "messages": queue.ready + queue.unacked,
        "bytes": queue.backlog.body_bytes,
        "waiting_for": handover.obstacle,
    }


async def describe_mesh(call: Call) -> Row:
    backend, heir = call.backend, call.context.heir
    federations = [backend.federation(vhost) for vhost in call.vhosts()]
    vhosts = {federation.vhost.name for federation in federations}
    links = [link for federation in federations for link in federation.links.by_name.values()]
    borrowers = [each for each in borrowers_of(backend.agent) if each.vhost in vhosts]
    return {
        "node": call.context.name,
        "version": VERSION,
        "now": backend.context.clock.wall(backend.now()),
        "started_at": backend.context.clock.wall(backend.started_at),
        "alarms": alarms_of(call.context),
        "draining": call.context.draining,
        "retirement": {"to": heir, "stage": backend.retirement.stage} if heir else None,
        "links": [await _describe_link(backend, link) async for link in Paced(links)],
        "borrowers": [await _describe_borrower(backend, each) async for each in Paced(borrowers)],
        "routes": [
            _describe_route(backend, each) for each in backend.routes.values() if each.vhost.name in vhosts
        ],
        "buffers": [
            _describe_buffer(federation.vhost.name, each)
            for federation in federations
            for each in federation.exchanges.buffers.by_name.values()
        ],
        "share_queues": [
            _describe_shares(queue, handover)
            for federation in federations
            for queue, handover in federation.exchanges.orphans.handovers.items()
            if queue.name.startswith(SHARES_PREFIX)
        ],
    }


async def _mesh(call: Call) -> Response:
    return reply(await describe_mesh(call))


ROUTES = [
    route("GET", "/api/mesh", _mesh),
]
