"""The node as a whole."""

import time
from collections.abc import Iterable

from starlette.responses import Response

from meshbroker.broker.routing.routers import ROUTERS
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.topology import DELAYED_TYPE
from meshbroker.manage.api.connections import connections_for
from meshbroker.manage.api.nodes import RATES_MODE
from meshbroker.manage.api.queues import message_stats
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.backend.rates import totals_of
from meshbroker.manage.http.replies import Row, reply
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import single
from meshbroker.version import RABBITMQ_VERSION, VERSION


class Totals:
    def __init__(self) -> None:
        self.queues = self.consumers = self.ready = self.unacked = 0
        self.counts = [0, 0, 0]
        self.rates = [0.0, 0.0, 0.0]

    async def add(self, backend: Backend, vhosts: Iterable[VirtualHost]) -> "Totals":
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
    totals = await Totals().add(call.backend, call.vhosts())
    connections = await connections_for(call)
    listeners = call.backend.listeners
    kinds = [kind for kind in ROUTERS if not kind.startswith("x-")]
    kinds += ["x-consistent-hash", "x-local-random", DELAYED_TYPE, *context.settings.node.plugins]
    row = {
        "product_name": "meshbroker",
        "product_version": VERSION,
        "management_version": VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "erlang_version": "",
        "erlang_full_version": "",
        "cluster_name": context.name,
        "cluster_tags": {},
        "node": context.name,
        "node_tags": {},
        "rates_mode": RATES_MODE,
        "disable_stats": False,
        "statistics_db_event_queue": 0,  # figures are read from the node itself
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
            {"node": context.name, "protocol": protocol, "ip_address": at.host, "port": at.port}
            for protocol, at in listeners.items()
        ],
        "contexts": [
            {"node": context.name, "description": "Console and HTTP API", "path": "/", "port": str(at.port)}
            for protocol, at in listeners.items()
            if protocol.startswith("http")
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


async def _whoami(call: Call) -> Response:
    return reply({"name": call.caller.name, "tags": call.caller.tags})


async def _cluster_name(call: Call) -> Response:
    return reply({"name": call.context.name})


ROUTES = [
    route("GET", "/api/overview", _overview),
    route("GET", "/api/whoami", _whoami),
    route("GET", "/api/cluster-name", _cluster_name),
]
