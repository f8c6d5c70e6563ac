"""The queues, exchanges and bindings that a management request names."""

import hashlib
from collections.abc import Callable
from typing import Final
from urllib.parse import parse_qsl, quote

from meshbroker.amqp10.addresses import decoded
from meshbroker.amqp10.server.link import Link
from meshbroker.broker.base.arguments import Arguments
from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import ExchangeSpec
from meshbroker.operations import topology
from meshbroker.operations.actor import Done
from meshbroker.operations.topology import BindingSpec
from meshbroker.wire.values import typed
from meshbroker.wire.values.conversion import for_table, for_typed
from meshbroker.wire.values.errors import AmqpError, Code, Refusal
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table, fingerprint

_STATUSES: Final = {Code.NOT_FOUND: 404, Code.ACCESS_REFUSED: 403}
_DIFFERS: Final = "inequivalent arg"
_KINDS: Final = {"dstq": "queue", "dste": "exchange"}


class Answer:
    def __init__(self, status: int, body: bytes = typed.NULL, ticket: int = 0) -> None:
        self.status = status
        self.body = body
        self.ticket = ticket  # the commit to wait for


class Resources:
    """Serves one request."""

    def __init__(self, link: Link, reply: Callable[[Answer], None]) -> None:
        self._link = link
        self._actor = link.session.actor
        self._reply = reply

    def serve(self, verb: str, target: str, body: object) -> None:
        """May raise Pending."""
        try:
            answer = self._answer(verb, target, _table(for_table(body), "the request's body"))
        except AmqpError as error:
            status = 409 if error.reason.startswith(_DIFFERS) else _STATUSES.get(error.code, 400)
            answer = Answer(status, typed.string(error.reason))
        if answer is not None:
            self._reply(answer)

    def _answer(self, verb: str, target: str, body: Table) -> Answer | None:
        actor = self._actor
        path, _, query = target.partition("?")
        parts = path.split("/")[1:] if path.startswith("/") else []
        request = (verb, *parts[:1], *["*"] * len(parts[1:2]), *parts[2:])
        if request == ("DELETE", "bindings", "*"):
            return self._unbind(
                dict(parse_qsl(parts[1].replace("+", "%2B"), True, errors="surrogateescape", separator=";"))
            )
        name = _name(decoded(parts[1])) if len(parts) > 1 else ""
        if request == ("PUT", "queues", "*"):
            return self._declare_queue(name, body)
        if request == ("GET", "queues", "*"):
            return Answer(200, _describe(actor.queue(name)))
        if request == ("DELETE", "queues", "*"):
            return _counted(topology.delete_queue(actor, name, False, False))
        if request == ("DELETE", "queues", "*", "messages"):
            return _counted(topology.purge_queue(actor, name))
        if request == ("PUT", "exchanges", "*"):
            return self._declare_exchange(name, body)
        if request == ("DELETE", "exchanges", "*"):
            return Answer(204, ticket=topology.delete_exchange(actor, name, False).ticket)
        if request == ("POST", "bindings"):
            self._bind(body)
            return None
        if request == ("GET", "bindings"):
            return self._list_bindings(dict(parse_qsl(query, True, errors="surrogateescape")))
        raise AmqpError(Code.NOT_FOUND, f"management has no {verb[:16]} {path[:100]}")

    def _declare_queue(self, name: str, body: Table) -> Answer:
        actor, fields = self._actor, Arguments(body, "the request")
        owner = actor.connection if fields.flag("exclusive") else 0
        durable = fields.flag("durable") is not False and not owner
        spec = QueueSpec(name, durable, fields.flag("auto_delete") is True, owner, _arguments(body))
        done = topology.declare_queue(actor, spec)
        return Answer(201 if done.created else 200, _describe(actor.queue(spec.name)), done.ticket)

    def _declare_exchange(self, name: str, body: Table) -> Answer:
        fields = Arguments(body, "the request")
        spec = ExchangeSpec(
            name,
            fields.name("type") or "direct",
            fields.flag("durable") is not False,
            fields.flag("auto_delete") is True,
            fields.flag("internal") is True,
            _arguments(body),
        )
        return Answer(204, ticket=topology.declare_exchange(self._actor, spec).ticket)

    def _bind(self, body: Table) -> None:
        fields = Arguments(body, "the request")
        kind = "queue" if "destination_queue" in body else "exchange"
        source, destination = fields.name("source"), fields.name(f"destination_{kind}")
        if source is None or destination is None:
            raise Refusal("a binding needs a source, and a destination_queue or destination_exchange")
        spec = BindingSpec(source, kind, destination, fields.name("binding_key") or "", _arguments(body))
        self._link.session.bind(self._link, spec, lambda ticket: self._reply(Answer(204, ticket=ticket)))

    def _list_bindings(self, query: dict[str, str]) -> Answer:
        spec = _binding_in(query)
        rows = [
            _map_of(
                {
                    "source": _encoded(spec.source),
                    f"destination_{spec.kind}": _encoded(spec.destination),
                    "binding_key": _encoded(spec.key),
                    "arguments": arguments,
                    "location": typed.string(_location(spec, binding.arguments)),
                }
            )
            for binding in topology.bindings_like(self._actor, spec)
            for arguments in _in_each_width(binding.arguments)
        ]
        return Answer(200, typed.list_of(rows))

    def _unbind(self, query: dict[str, str]) -> Answer:
        spec = _binding_in(query)
        for binding in topology.bindings_like(self._actor, spec):
            if _digest(binding.arguments) == query.get("args", ""):
                spec = spec._replace(arguments=binding.arguments)
                return Answer(204, ticket=topology.unbind(self._actor, spec).ticket)
        return Answer(204)


def _describe(queue: Queue) -> bytes:
    spec, node = queue.spec, typed.string(queue.context.name)
    kind = "quorum" if queue.options.quorum else "classic"
    fields = {
        "name": typed.string(queue.name),
        "vhost": typed.string(queue.vhost.name),
        "durable": typed.boolean(spec.durable),
        "exclusive": typed.boolean(spec.owner != 0),
        "auto_delete": typed.boolean(spec.auto_delete),
        "arguments": _encoded({"x-queue-type": kind, **spec.arguments}),  # Go's client panics if it is empty
        "type": typed.string(kind),
        "leader": node,
        "replicas": typed.array_of([node]),
        "message_count": typed.ulong(queue.ready),
        "consumer_count": typed.uint(len(queue.consumers.all)),
    }
    return _map_of(fields)


def _in_each_width(arguments: Table) -> list[bytes]:
    """To unbind, a client looks for its own arguments, and tells an int from a long. No width is stored."""
    longs = {name: _encoded(value) for name, value in arguments.items()}
    ints = {
        name: typed.int32(value)
        for name, value in arguments.items()
        if isinstance(value, int) and not isinstance(value, bool) and -(1 << 31) <= value < 1 << 31
    }
    return [_map_of(longs), _map_of(longs | ints)] if ints else [_map_of(longs)]


def _encoded(value: object) -> bytes:
    return typed.encode(for_typed(value))


def _map_of(fields: dict[str, bytes]) -> bytes:
    return typed.map_of([part for name, value in fields.items() for part in (typed.string(name), value)])


def _counted(done: Done) -> Answer:
    return Answer(200, _map_of({"message_count": typed.ulong(done.messages)}), done.ticket)


def _binding_in(query: dict[str, str]) -> BindingSpec:
    for key, kind in _KINDS.items():
        if key in query and "src" in query:
            return BindingSpec(_name(query["src"]), kind, _name(query[key]), _name(query.get("key", "")), {})
    raise Refusal("a binding is named by src, dstq or dste, and key")


def _location(spec: BindingSpec, arguments: Table) -> str:
    source, destination, key = (
        quote(to_bytes(each), safe="") for each in (spec.source, spec.destination, spec.key)
    )
    return f"/bindings/src={source};dst{spec.kind[0]}={destination};key={key};args={_digest(arguments)}"


def _digest(arguments: Table) -> str:
    return hashlib.sha256(fingerprint(arguments)).hexdigest()[:32] if arguments else ""


def _name(text: str) -> str:
    if len(to_bytes(text)) > 255:
        raise Refusal("a name or a key has more than 255 bytes")
    return text


def _arguments(body: Table) -> Table:
    return _table(body.get("arguments"), "arguments")


def _table(value: object, what: str) -> Table:
    if value is not None and not isinstance(value, dict):
        raise Refusal(f"{what} must be a map")
    return {name: each for name, each in (value or {}).items() if each is not None}
