"""Exporting the node's definitions, and importing the queues, exchanges and bindings of an export."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from starlette.responses import Response

from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Exchange
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.log import log
from meshbroker.manage.api import configured
from meshbroker.manage.api.bindings import binding_spec, bindings_in, describe_binding
from meshbroker.manage.api.exchanges import describe_exchange, exchange_spec
from meshbroker.manage.api.queues import queue_spec
from meshbroker.manage.backend.backend import queues_in
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.http.replies import Row, encoded_reply, plain, reply, to_json
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.logins import ADMINISTRATOR
from meshbroker.operations import topology
from meshbroker.operations.actor import Actor
from meshbroker.version import VERSION
from meshbroker.wire.values.errors import AmqpError

_MOST_BYTES = 16 << 20
_LEFT_OUT = ("policy", "federated", "properties_key", "problem", "routing_errors")
_IN_THE_FILE = ("users", "permissions", "topic_permissions", "policies", "parameters")


def _is_declarable(what: object) -> bool:
    if isinstance(what, Queue):
        return not what.spec.owner and not what.name.startswith("amq.")
    return isinstance(what, Exchange) and what.name != "" and not what.name.startswith("amq.")


def _arguments(vhost: Namespace, kind: str, what: Queue | Exchange) -> object:
    """Its entry in the file may federate it, and that does not travel with the export as a policy does."""
    federated = vhost.policies.federated_by_entry.get((kind, what.name))
    return plain(what.spec.arguments) | ({} if federated is None else {"x-federated": federated})


def _describe_queue(queue: Queue) -> Row:
    return {
        "name": queue.spec.name,
        "vhost": queue.vhost.name,
        "durable": queue.spec.durable,
        "auto_delete": queue.spec.auto_delete,
        "arguments": _arguments(queue.vhost, "queue", queue),
    }


async def _export(call: Call) -> Response:
    whole = not call.path.has("vhost")

    def encode(row: Row) -> str:
        return to_json({key: row[key] for key in row if key not in _LEFT_OUT and (whole or key != "vhost")})

    sections = {
        "policies": [encode(row) for row in configured.policies(call)],
        "parameters": [encode(row) for row in configured.parameters(call)],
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
    if whole:
        head["vhosts"] = [{"name": vhost.name} for vhost in call.vhosts()]
        head["users"] = configured.users(call)
        head["permissions"] = configured.permissions(call)
    arrays = ",".join(f'"{name}":[{",".join(rows)}]' for name, rows in sections.items())
    return encoded_reply(f"{to_json(head)[:-1]},{arrays}}}")


def _step(section: str, actor: Actor, fields: Fields) -> Callable[[], object]:
    if section == "exchanges":
        return partial(topology.declare_exchange, actor, exchange_spec(fields.name("name"), fields))
    if section == "queues":
        return partial(topology.declare_queue, actor, queue_spec(fields.name("name"), fields))
    source, name = fields.name("source"), fields.name("destination")
    kind = fields.choice("destination_type", ("queue", "exchange"))
    return lambda: topology.bind(actor, binding_spec(source, kind, name, fields), None)


@contextmanager
def _blame(place: str, consequence: str) -> Iterator[None]:
    try:
        yield
    except (ApiError, AmqpError) as error:
        raise ApiError(400, f"{place}: {error.reason}; {consequence}") from None


async def _import(call: Call) -> Response:
    document = await call.body(_MOST_BYTES)
    actors = {vhost.name: call.caller.administrator(vhost) for vhost in call.vhosts()}
    steps: list[tuple[str, Callable[[], object]]] = []
    for section in ("exchanges", "queues", "bindings"):
        async for index, item in Paced(enumerate(document.items(section))):
            place = f"{section}[{index}]"
            with _blame(place, "nothing was imported"):
                fields = Fields(item, "it")
                name = (call.path if call.path.has("vhost") else fields).name("vhost")
                if name not in actors:
                    raise ApiError(400, f"no vhost '{name}', and those come from the config file")
                steps.append((place, _step(section, actors[name], fields)))
    ignored = [section for section in _IN_THE_FILE if document.items(section)]
    async for place, step in Paced(steps):
        with _blame(place, "those before it were imported"):
            await call.backend.patient_turn(step)
    if not call.context.journal.settled:
        await call.backend.committed(call.context.journal.ticket)
    if ignored:
        log.warning(
            "an import left out %s; `meshbroker import` turns those into a config", ", ".join(ignored)
        )
    return reply({"imported": len(steps), "ignored": ignored})


ROUTES = [
    route(method, path, handler, ADMINISTRATOR)
    for path in ("/api/definitions", "/api/definitions/{vhost}")
    for method, handler in (("GET", _export), ("POST", _import))
]
