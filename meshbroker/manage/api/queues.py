"""Queues."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from starlette.responses import Response

from meshbroker.broker.queues.looking import waits_in
from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.queues.workload import share_of
from meshbroker.config.stored.policies import definition_of
from meshbroker.log import audit
from meshbroker.manage.api.connections import connection_details, describe_consumer, may_see
from meshbroker.manage.backend.backend import Backend, queues_in
from meshbroker.manage.backend.rates import totals_of
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.http.replies import Row, plain, reply
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import listing, shows, single
from meshbroker.manage.requests.logins import ADMINISTRATOR
from meshbroker.operations import topology
from meshbroker.operations.clients import ClientConsumer


def lent(queue: Queue) -> int:
    return 0 if queue.lending is None else queue.lending.loans


def workload(backend: Backend, queue: Queue) -> int:
    """What the workers here hold, and their share of what is ready here and upstream."""
    links = backend.federation(queue.vhost).links.by_name
    upstream = sum(  # RabbitMQ gives out no shares
        report.share if links[answer.link].native else report.lendable
        for answer, report in backend.upstreams.reports(queue)
    )
    return queue.unacked - lent(queue) + share_of(queue, queue.vhost.origin) + upstream


def _is_federated(queue: Queue) -> bool:
    """Whether it is declared so, borrows, or lends."""
    lends = queue.federated is None and len(queue.remote_consumers) > 0
    return queue.federated is True or queue.supply is not None or lends


def message_stats(totals: Sequence[int], rates: list[float]) -> Row:
    stats: Row = {}
    for name, total, rate in zip(("publish", "deliver_get", "ack"), totals, rates, strict=True):
        stats[name] = total
        stats[f"{name}_details"] = {"rate": round(rate, 1)}
    return stats


def describe_queue(backend: Backend, queue: Queue) -> Row:
    ready, unacked = queue.ready, queue.unacked
    policy = queue.options.policy
    waits = waits_in(queue)
    sole = queue.consumers.sole
    tag = sole.tag if isinstance(sole, ClientConsumer) else None
    row = {
        "name": queue.name,
        "vhost": queue.vhost.name,
        "node": backend.context.name,
        "type": "quorum" if queue.options.quorum else "classic",
        "state": "running",
        "durable": queue.spec.durable,
        "auto_delete": queue.spec.auto_delete,
        "exclusive": queue.spec.owner != 0,
        "arguments": plain(queue.spec.arguments),
        "policy": policy.name if policy else None,
        "operator_policy": None,
        "effective_policy_definition": definition_of(policy) if policy else {},
        "federated": _is_federated(queue),
        "consumers": len(queue.consumers.all),
        "exclusive_consumer_tag": None if queue.consumers.single_active else tag,
        "single_active_consumer_tag": tag if queue.consumers.single_active else None,
        "messages": ready + unacked + queue.kept.ready,
        "messages_ready": ready,
        "messages_unacknowledged": unacked,
        "messages_dlx": queue.kept.ready,
        "messages_backing_off": waits.backing_off,
        "messages_held_for_group": waits.held_for_group,
        "messages_unmatched": waits.unmatched,
        "groups": waits.groups,
        "messages_lent": lent(queue),
        "messages_upstream": backend.upstreams.lendable(queue),
        "workload": workload(backend, queue),
        "message_bytes_ready": queue.backlog.ready_bytes,
        "message_stats": message_stats(totals_of(queue), backend.rates.of(queue)),
    }
    if queue.options.delivery_limit is not None:
        row["delivery_limit"] = queue.options.delivery_limit
    if queue.options.quorum:
        node = backend.context.name
        row = {"delivery_limit": "unlimited", **row, "leader": node, "members": [node], "online": [node]}
    if (idle_since := backend.rates.idle_since(queue)) is not None:
        moment = datetime.fromtimestamp(queue.context.clock.wall(idle_since), UTC)
        row["idle_since"] = moment.isoformat(timespec="milliseconds")
    return row


def queue_spec(name: str, fields: Fields) -> QueueSpec:
    if not name:
        raise ApiError(400, "a queue needs a name")
    return QueueSpec(name, fields.flag("durable"), fields.flag("auto_delete"), 0, fields.table("arguments"))


def _needs_upstreams(call: Call) -> bool:
    return shows(call, "messages_upstream") or shows(call, "workload")


async def _list(call: Call) -> Response:
    prepare = call.backend.upstreams.refresh if _needs_upstreams(call) else None
    describe = partial(describe_queue, call.backend)
    return await listing(call, queues_in(call.vhosts()), describe, lambda queue: queue.name, prepare)


async def _list_detailed(call: Call) -> Response:
    """Every list is detailed. A virtual host of that name keeps its own."""
    if "detailed" in call.backend.vhosts:
        call.path = Fields({"vhost": "detailed"})
    return await _list(call)


async def _show(call: Call) -> Response:
    queue = call.queue()
    if _needs_upstreams(call):
        await call.backend.upstreams.refresh([queue])
    consumers = [
        describe_consumer(each)
        async for each in Paced(queue.consumers.all)
        if isinstance(each, ClientConsumer) and may_see(call, each.channel.client)
    ]
    row = describe_queue(call.backend, queue) | {"consumer_details": consumers}
    if (owner := call.backend.clients.get(queue.spec.owner)) and may_see(call, owner):
        row["owner_pid_details"] = connection_details(owner)
    return single(call, row)


async def _declare(call: Call) -> Response:
    spec = queue_spec(call.path.name("queue"), await call.body())
    done = await call.operate(topology.declare_queue, spec)
    return Response(status_code=201 if done.created else 204)


async def _delete(call: Call) -> Response:
    queue = call.queue()
    messages = queue.ready + queue.unacked + queue.kept.ready
    if_unused, if_empty = call.query.flag("if-unused"), call.query.flag("if-empty")
    await call.operate(topology.delete_queue, queue.name, if_unused, if_empty)
    return _removed(messages)


async def _purge(call: Call) -> Response:
    return _removed((await call.operate(topology.purge_queue, call.queue().name)).messages)


def _removed(messages: int) -> Response:
    return Response(status_code=204, headers={"meshbroker-messages-removed": str(messages)})


async def _recall(call: Call) -> Response:
    """Take the queue's loans back from consumers in other regions."""
    node = (await call.body()).name("node", "")

    def recall() -> int:
        queue = call.queue()
        count = call.backend.federation(queue.vhost).home.recall(queue, node)
        audit(call.caller.name, "recall", "queue", queue.name, queue.vhost.name, loans=count)
        return count

    return reply({"recalled": call.backend.turn(recall)})


ROUTES = [
    route("GET", "/api/queues", _list),
    route("GET", "/api/queues/detailed", _list_detailed),
    route("GET", "/api/queues/{vhost}", _list),
    route("GET", "/api/queues/{vhost}/{queue}", _show),
    route("PUT", "/api/queues/{vhost}/{queue}", _declare),
    route("DELETE", "/api/queues/{vhost}/{queue}", _delete),
    route("DELETE", "/api/queues/{vhost}/{queue}/contents", _purge),
    route("POST", "/api/queues/{vhost}/{queue}/recall", _recall, ADMINISTRATOR),
]
