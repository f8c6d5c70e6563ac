"""Exporting the node's definitions."""

from starlette.responses import Response

from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Exchange
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.config.stored.entries import PERMISSION, POLICY, TOPIC, USER, VHOST
from meshbroker.manage.api.bindings import bindings_in, describe_binding
from meshbroker.manage.api.configured import describe, edition, keys_of
from meshbroker.manage.api.exchanges import describe_exchange
from meshbroker.manage.api.parameters import parameters
from meshbroker.manage.backend.backend import queues_in
from meshbroker.manage.http.replies import Row, encoded_reply, plain, to_json
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.logins import ADMINISTRATOR
from meshbroker.version import RABBITMQ_VERSION, VERSION

_LEFT_OUT = ("policy", "federated", "properties_key", "problem", "routing_errors")


def _is_declarable(what: object) -> bool:
    if isinstance(what, Queue):
        return not what.spec.owner and not what.name.startswith("amq.")
    return isinstance(what, Exchange) and what.name != "" and not what.name.startswith("amq.")


def _arguments(vhost: Namespace, kind: str, what: Queue | Exchange) -> Row:
    """Its entry in the file may federate it, and that does not travel with the export as a policy does."""
    federated = vhost.policies.federated_by_entry.get((kind, what.name))
    return dict(plain(what.spec.arguments)) | ({} if federated is None else {"x-federated": federated})


def _describe_queue(queue: Queue) -> Row:
    """A classic queue names its type where the default would make it another."""
    is_exception = queue.spec.queue_type != queue.vhost.policies.default_queue_type
    return {
        "name": queue.spec.name,
        "vhost": queue.vhost.name,
        "durable": queue.spec.durable,
        "auto_delete": queue.spec.auto_delete,
        "arguments": _arguments(queue.vhost, "queue", queue)
        | ({"x-queue-type": queue.spec.queue_type} if is_exception else {}),
    }


async def _export(call: Call) -> Response:
    whole = not call.path.has("vhost")

    def encode(row: Row) -> str:
        return to_json({key: row[key] for key in row if key not in _LEFT_OUT and (whole or key != "vhost")})

    async def entries(kind: str) -> list[str]:
        now = edition(call)
        return [encode(describe(now, key)) async for key in Paced(keys_of(call, kind))]

    sections = {
        "policies": await entries(POLICY),
        "parameters": [encode(row) for row in parameters(call)],
        "queues": [
            encode(_describe_queue(each))
            async for each in Paced(queues_in(call.vhosts()))
            if _is_declarable(each)
        ],
        "exchanges": [],
        "bindings": [],
    }
    for vhost in call.vhosts():
        async for exchange in Paced(filter(_is_declarable, vhost.exchanges.values())):
            row = describe_exchange(call.backend, vhost, exchange)
            row["arguments"] = _arguments(vhost, "exchange", exchange)
            sections["exchanges"].append(encode(row))
        async for binding in Paced(await bindings_in(vhost)):
            if isinstance(binding.destination, Exchange) or _is_declarable(binding.destination):
                sections["bindings"].append(encode(describe_binding(vhost, binding)))
    head: Row = {"product_name": "meshbroker", "product_version": VERSION}
    head |= {"rabbit_version": RABBITMQ_VERSION, "rabbitmq_version": RABBITMQ_VERSION}
    if whole:
        head["global_parameters"] = []
        kinds = {"vhosts": VHOST, "users": USER, "permissions": PERMISSION, "topic_permissions": TOPIC}
        sections = {name: await entries(kind) for name, kind in kinds.items()} | sections
    else:
        policies = call.vhost().policies
        head["default_queue_type"] = policies.default_queue_type
        if policies.default_delivery_limit is not None:
            head["default_delivery_limit"] = policies.default_delivery_limit
    arrays = ",".join(f'"{name}":[{",".join(rows)}]' for name, rows in sections.items())
    return encoded_reply(f"{to_json(head)[:-1]},{arrays}}}")


ROUTES = [route("GET", f"/api/definitions{one}", _export, ADMINISTRATOR) for one in ("", "/{vhost}")]
