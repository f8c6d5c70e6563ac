"""This node's neighbours: its links, borrowers, routes and buffers."""

import logging

from starlette.responses import Response

from meshbroker.auth.access import SHARES_PREFIX
from meshbroker.broker.queues.queue import Queue
from meshbroker.dialing.dialer import Dialer
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.exchanges.buffer import Buffer
from meshbroker.federation.exchanges.handover import Handover
from meshbroker.federation.protocol import methods
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.backend.health import (
    BorrowerHealth,
    Health,
    alarms_of,
    borrowers_of,
    health_of,
    loans_of,
)
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row, reply
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.logins import ADMINISTRATOR
from meshbroker.routes.route import Route
from meshbroker.version import VERSION

log = logging.getLogger("meshbroker")

_MOST_LISTED = 100
OBSTACLES = {
    methods.MISSING: "is not declared at",
    methods.NOT_LENT: "is not lent by",
    methods.OTHER_TYPE: "has another type at",
    methods.NOT_FEDERATED: "needs federated = true at",
    methods.RESTRICTED: "is kept from this node, or one behind it, by lend_to at",
    methods.BUFFER_TAKEN: "would go to a buffer that belongs to another user at",
}


async def _waiting_for(link: Link) -> list[str]:
    found = [f"exchange '{name}' {OBSTACLES[why]} {link.name}" for name, why in link.exchange_status.items()]
    if link.copies is not None and link.copies.obstacle:
        found.append(f"copies wait at {link.name}: {link.copies.obstacle}")
    async for subscription in Paced(link.subscriptions):
        if subscription.status in OBSTACLES:
            name = subscription.borrowing.queue_name
            what = f"queue '{name}'" if name else "the buffer of copies"
            found.append(f"{what} {OBSTACLES[subscription.status]} {link.name}")
    return list(dict.fromkeys(found))[:_MOST_LISTED]


async def _not_federated(link: Link) -> list[str]:
    """What this node wants, and the upstream has not said may or may not cross."""
    statuses = {f"exchange '{name}'": why for name, why in link.exchange_status.items()}
    found = [what for what, why in statuses.items() if why == methods.NOT_FEDERATED]
    async for subscription in Paced(link.subscriptions):
        if subscription.status == methods.NOT_FEDERATED:
            found.append(f"queue '{subscription.borrowing.queue_name}'")
    return list(dict.fromkeys(found))[:_MOST_LISTED]


def _state(backend: Backend, health: Health) -> Row:
    return {"state": health.state, "reason": health.reason, "since": backend.broker.clock.wall(health.since)}


async def _describe_link(backend: Backend, link: Link) -> Row:
    waiting_for, not_federated = await _waiting_for(link), await _not_federated(link)
    round_trip_s = 0.0
    if link.source is not None and link.connection is not None:
        round_trip_s = link.source.round_trip_s or link.connection.channels.round_trip_s
    return {
        "name": link.name,
        "vhost": link.site.vhost.name,
        "url": str(link.url),
        "kind": "meshbroker" if link.native else "rabbitmq",
        "priority": link.settings.priority,
        **_state(backend, health_of(link)),
        "round_trip_ms": round(1000 * (round_trip_s or link.round_trip_s), 3),
        "reconnects": max(link.reconnects, 0),
        "loans": loans_of(link),
        "borrowed": link.borrowed,
        "rate": backend.rates.of(link)[0],
        "waiting_for": waiting_for,
        "not_federated": not_federated,
    }


async def _describe_borrower(backend: Backend, health: BorrowerHealth) -> Row:
    lender = health.lender
    demands = lender.demands.values() if lender else ()
    wants = [demand.want async for demand in Paced(demands) if demand.want.queue]
    priority = max((want.biased_priority for want in wants), default=None)
    return {
        "name": health.name,
        "vhost": health.vhost,
        **_state(backend, health),
        "priority": None if priority is None else priority - methods.PRIORITY_BIAS,
        "queues": list(dict.fromkeys(want.queue for want in wants))[:_MOST_LISTED],
        "loans": len(lender.loans) if lender else 0,
        "lent": lender.lent if lender else 0,
        "rate": backend.rates.of(lender)[0] if lender else 0.0,
    }


def _describe_route(backend: Backend, each: Route) -> Row:
    health = health_of(each)
    return {
        "name": each.name,
        "vhost": each.vhost.name,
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
        "connected": buffer.lender is not None,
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
    backend = call.backend
    agent = backend.node.agent
    sites = [agent.sites[vhost.name] for vhost in call.vhosts() if vhost.name in agent.sites]
    vhosts = {site.vhost.name for site in sites}
    links = [link for site in sites for link in site.links.values()]
    borrowers = [each for each in borrowers_of(agent) if each.vhost in vhosts]
    return {
        "node": call.broker.name,
        "version": VERSION,
        "now": backend.broker.clock.wall(backend.now()),
        "started_at": backend.broker.clock.wall(backend.started_at),
        "alarms": alarms_of(call.broker),
        "links": [await _describe_link(backend, link) async for link in Paced(links)],
        "borrowers": [await _describe_borrower(backend, each) async for each in Paced(borrowers)],
        "routes": [
            _describe_route(backend, each) for each in agent.routes.values() if each.vhost.name in vhosts
        ],
        "buffers": [
            _describe_buffer(site.vhost.name, each)
            for site in sites
            for each in site.buffers.by_name.values()
        ],
        "share_queues": [
            _describe_shares(queue, handover)
            for site in sites
            for queue, handover in site.exchanges.orphans.handovers.items()
            if queue.name.startswith(SHARES_PREFIX)
        ],
    }


async def _mesh(call: Call) -> Response:
    return reply(await describe_mesh(call))


def _dialers(call: Call) -> list[Dialer]:
    agent = call.backend.node.agent
    key = call.vhost().name, call.path.name("name")
    found: list[Dialer] = [table[key] for table in (agent.links, agent.routes) if key in table]
    if not found:
        raise ApiError(404, f"no upstream or {call.vhost().describe('route', key[1])}")
    return found


async def _pause(call: Call) -> Response:
    for dialer in _dialers(call):
        log.info("user %r pauses the %s", call.caller.name, dialer.label)
        call.backend.turn(dialer.pause)
    return Response(status_code=204)


async def _resume(call: Call) -> Response:
    for dialer in _dialers(call):
        log.info("user %r resumes the %s", call.caller.name, dialer.label)
        call.backend.turn(dialer.resume)
    return Response(status_code=204)


ROUTES = [
    route("GET", "/api/mesh", _mesh),
    route("POST", "/api/links/{vhost}/{name}/pause", _pause, ADMINISTRATOR),
    route("POST", "/api/links/{vhost}/{name}/resume", _resume, ADMINISTRATOR),
]
