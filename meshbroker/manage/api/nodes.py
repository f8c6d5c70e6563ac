"""This node's process, in the fields that RabbitMQ has for one of its own."""

import os
import resource

from prometheus_client import ProcessCollector
from starlette.responses import Response

from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row
from meshbroker.manage.http.waiting import tasks_runnable
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import listing, single
from meshbroker.manage.requests.logins import MONITORING
from meshbroker.version import RABBITMQ_VERSION, VERSION

RATES_MODE = "basic"

# RabbitMQ's plug-ins whose clients a node serves with none.
_BUILT_IN = ("rabbitmq_consistent_hash_exchange", "rabbitmq_delayed_message_exchange", "rabbitmq_management")
# Typed clients refuse a breakdown that lacks one of these, though they are parts of Erlang or RabbitMQ.
_NO_SUCH_MEMORY = (
    *("connection_readers", "connection_writers", "connection_channels", "queue_procs"),
    *("quorum_queue_procs", "quorum_queue_dlx_procs", "stream_queue_procs"),
    *("stream_queue_replica_reader_procs", "stream_queue_coordinator_procs", "plugins", "metadata_store"),
    *("other_proc", "metrics", "mgmt_db", "mnesia", "quorum_ets", "metadata_store_ets", "other_ets"),
    *("msg_index", "code", "atom", "allocated_unused", "reserved_unallocated"),
)


def _measure(name: str) -> int:
    """0 on a system without /proc."""
    metrics = ProcessCollector(registry=None).collect()
    return next((int(each.samples[0].value) for each in metrics if each.name == f"process_{name}"), 0)


def _describe(backend: Backend) -> Row:
    context = backend.context
    limits = context.limits
    alarms = context.alarms.kinds
    return {
        "name": context.name,
        "type": "disc",
        "running": True,
        "being_drained": context.draining,
        "partitions": [],
        "rabbitmq_version": RABBITMQ_VERSION,
        "applications": [{"name": "meshbroker", "description": "This broker", "version": VERSION}],
        "enabled_plugins": [*_BUILT_IN, *context.settings.node.plugins],
        "rates_mode": RATES_MODE,
        "os_pid": str(os.getpid()),
        "uptime": int((context.clock.now - backend.started_at) * 1000),
        "processors": os.cpu_count() or 1,
        "run_queue": tasks_runnable(),
        "proc_total": 0,  # of Erlang's processes
        "mem_used": _measure("resident_memory_bytes"),
        "mem_limit": limits.memory_bytes,
        "mem_alarm": "memory" in alarms,
        "disk_free": context.alarms.free_disk_bytes if context.settings.node.store is None else None,
        "disk_free_limit": limits.min_free_disk_bytes,
        "disk_free_alarm": "disk" in alarms or "store" in alarms,
        "fd_used": _measure("open_fds"),
        "fd_total": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
    }


def _describe_memory(backend: Backend) -> Row:
    messages, peers = backend.context.journal.resident_bytes, backend.context.memory.held_bytes
    total = _measure("resident_memory_bytes")
    parts = {"binary": messages, "connection_other": peers, "other_system": max(total - messages - peers, 0)}
    totals = {"strategy": "rss", "total": {"rss": total, "allocated": total, "erlang": 0}}
    return {"memory": dict.fromkeys(_NO_SUCH_MEMORY, 0) | parts | totals}


def require_this_node(call: Call) -> None:
    if call.path.name("node", call.context.name) != call.context.name:
        raise ApiError(404, f"this node is '{call.context.name}', and answers only for itself")


async def _list(call: Call) -> Response:
    return await listing(call, [call.backend], _describe)


async def _show(call: Call) -> Response:
    require_this_node(call)
    memory = _describe_memory(call.backend) if call.query.flag("memory") else {}
    return single(call, _describe(call.backend) | memory)


async def _show_memory(call: Call) -> Response:
    require_this_node(call)
    return single(call, _describe_memory(call.backend))


ROUTES = [
    route("GET", "/api/nodes", _list, MONITORING),
    route("GET", "/api/nodes/{node}", _show, MONITORING),
    route("GET", "/api/nodes/{node}/memory", _show_memory, MONITORING),
]
