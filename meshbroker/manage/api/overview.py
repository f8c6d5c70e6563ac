"""The node as a whole, and its virtual hosts."""

import os
import resource
import time
from collections.abc import Iterable

from prometheus_client import ProcessCollector
from starlette.responses import Response

from meshbroker.broker.routing.routers import ROUTERS
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.topology import DELAYED_TYPE
from meshbroker.manage.api.connections import connections_for
from meshbroker.manage.api.queues import message_stats
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.backend.health import alarms_of
from meshbroker.manage.backend.rates import totals_of
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row, reply
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import listing, single
from meshbroker.manage.requests.logins import MONITORING
from meshbroker.version import VERSION


class _Totals:
    def __init__(self) -> None:
        self.queues = self.consumers = self.ready = self.unacked = 0
        self.counts = [0, 0, 0]
        self.rates = [0.0, 0.0, 0.0]

    async def add(self, backend: Backend, vhosts: Iterable[VirtualHost]) -> "_Totals":
        async for queue in Paced(queue for vhost in vhosts for queue in vhost.queues.values()):
            self.queues += 1
            self.consumers += len(queue.consumers.all)
            self.ready += queue.ready
            self.unacked += queue.unacked
            counts = totals_of(queue)
            for index, rate in enumerate(backend.rates.of(queue) if any(counts) else ()):
                self.counts[index] += counts[index]
                self.rates[index] += rate
        return self

    @property
    def depths(self) -> Row:
        return {
            "messages": self.ready + self.unacked,
            "messages_ready": self.ready,
            "messages_unacknowledged": self.unacked,
        }


async def _overview(call: Call) -> Response:
    context = call.context
    totals = await _Totals().add(call.backend, call.vhosts())
    connections = await connections_for(call)
    protocols = {"amqp": "amqp", "tls": "amqp/ssl"}
    kinds = [kind for kind in ROUTERS if not kind.startswith("x-")]
    kinds += ["x-consistent-hash", DELAYED_TYPE, *context.settings.node.plugins]
    row = {
        "product_name": "meshbroker",
        "product_version": VERSION,
        "management_version": VERSION,
        "cluster_name": context.name,
        "node": context.name,
        "rates_mode": "basic",
        "exchange_types": [{"name": kind, "enabled": True} for kind in kinds],
        "message_stats": message_stats(totals.counts, totals.rates),
        "queue_totals": totals.depths,
        "object_totals": {
            "queues": totals.queues,
            "consumers": totals.consumers,
            "exchanges": sum(len(vhost.exchanges) for vhost in call.vhosts()),
            "connections": len(connections),
            "channels": sum(len(connection.open_channels()) for connection in connections),
        },
        "listeners": [
            {"node": context.name, "protocol": protocols[table], "ip_address": at.host, "port": at.port}
            for table, at in context.settings.listeners.items()
        ],
        "certificates": describe_certificates(call.backend),
    }
    return single(call, row)


def describe_certificates(backend: Backend) -> list[Row]:
    now = time.time()  # as a peer's handshake goes by the date, and not by the node's steady clock
    decisive = {file.setting: file.decisive(now) for file in backend.controls.certificate_files()}
    return [
        {"setting": setting, **vars(each), "state": each.state(now), "summary": each.describe(now)}
        for setting, each in decisive.items()
    ]


def _describe_node(backend: Backend) -> Row:
    context = backend.context
    limits = context.limits
    process = {each.name: each.samples[0].value for each in ProcessCollector(registry=None).collect()}
    alarms = context.alarms.kinds
    return {
        "name": context.name,
        "type": "disc",
        "running": True,
        "partitions": [],
        "os_pid": str(os.getpid()),
        "uptime": int((context.clock.now - backend.started_at) * 1000),
        "mem_used": int(process.get("process_resident_memory_bytes", 0)),
        "mem_limit": limits.memory_bytes,
        "mem_alarm": "memory" in alarms,
        "disk_free": context.alarms.free_disk_bytes if context.settings.node.store is None else None,
        "disk_free_limit": limits.min_free_disk_bytes,
        "disk_free_alarm": "disk" in alarms or "store" in alarms,
        "fd_used": int(process.get("process_open_fds", 0)),
        "fd_total": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
    }


async def _nodes(call: Call) -> Response:
    return await listing(call, [call.backend], _describe_node)


async def _node(call: Call) -> Response:
    if call.path.name("node") != call.context.name:
        raise ApiError(404, f"this node is '{call.context.name}', and answers only for itself")
    return single(call, _describe_node(call.backend))


async def _describe_vhost(call: Call, vhost: VirtualHost) -> Row:
    totals = await _Totals().add(call.backend, [vhost])
    return {"name": vhost.name, **totals.depths, "message_stats": message_stats(totals.counts, totals.rates)}


async def _vhosts(call: Call) -> Response:
    rows = [await _describe_vhost(call, vhost) async for vhost in Paced(call.vhosts())]
    return await listing(call, rows, dict)


async def _vhost(call: Call) -> Response:
    return single(call, await _describe_vhost(call, call.vhost()))


async def _whoami(call: Call) -> Response:
    return reply({"name": call.caller.name, "tags": call.caller.tags})


async def _cluster_name(call: Call) -> Response:
    return reply({"name": call.context.name})


async def _check_alarms(call: Call) -> Response:
    if alarms := alarms_of(call.context):
        raised = [{"node": call.context.name, "resource": kind} for kind in call.context.alarms.kinds]
        return reply({"status": "failed", "reason": "; ".join(alarms), "alarms": raised}, 503)
    return reply({"status": "ok"})


async def _check_vhost(call: Call) -> Response:
    call.vhost()
    return await _check_alarms(call)


ROUTES = [
    route("GET", "/api/overview", _overview),
    route("GET", "/api/nodes", _nodes, MONITORING),
    route("GET", "/api/nodes/{node}", _node, MONITORING),
    route("GET", "/api/vhosts", _vhosts),
    route("GET", "/api/vhosts/{vhost}", _vhost),
    route("GET", "/api/whoami", _whoami),
    route("GET", "/api/cluster-name", _cluster_name),
    route("GET", "/api/health/checks/alarms", _check_alarms),
    route("GET", "/api/health/checks/local-alarms", _check_alarms),
    route("GET", "/api/healthchecks/node", _check_alarms),
    route("GET", "/api/aliveness-test/{vhost}", _check_vhost),
]
