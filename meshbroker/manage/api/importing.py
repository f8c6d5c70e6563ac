"""Importing definitions: all of them or none.

Declarations are rehearsed on a node of their own, which has copies of all that they name. Then everything
is done in one turn, and so in one commit.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from email.parser import BytesParser
from functools import partial
from random import Random

from starlette.responses import Response

from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.routing.exchange import Binding, ExchangeSpec
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config import patterns
from meshbroker.config.settings import Settings
from meshbroker.config.stored.entries import VHOST, Entry, Key
from meshbroker.log import audit, log
from meshbroker.manage.api.bindings import binding_spec
from meshbroker.manage.api.configured import edition, take_effect
from meshbroker.manage.api.exchanges import exchange_spec
from meshbroker.manage.api.queues import queue_spec
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.http.replies import reply
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests import entries
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.logins import ADMINISTRATOR
from meshbroker.node import Node
from meshbroker.operations import topology
from meshbroker.operations.actor import Actor
from meshbroker.operations.amendment import Amendment
from meshbroker.operations.catalog import Edition
from meshbroker.operations.topology import BindingSpec
from meshbroker.store.interface import Snapshot
from meshbroker.wire.values.errors import AmqpError

_MOST_BYTES = 16 << 20
_MOST_TRIES = 5
_MOST_PARTS = 32
_RESERVED = "amq."
_OF_THE_NODE = ("vhosts", "users", "permissions", "topic_permissions")
_OF_A_VHOST = ("policies", "parameters", "exchanges", "queues", "bindings")
_NAMES_OF_THE_CLUSTER = ("cluster_name", "internal_cluster_id")

Spec = ExchangeSpec | QueueSpec | BindingSpec


@contextmanager
def _blame(place: str) -> Iterator[None]:
    try:
        with entries.bad_request():
            yield
    except (ApiError, AmqpError) as error:
        raise ApiError(400, f"{place}: {error.reason}; nothing was imported") from None


class _Import:
    def __init__(self, call: Call) -> None:
        self.entries: list[tuple[str, Key, Entry]] = []  # each after its place in the document
        self.declarations: list[tuple[str, str, Spec]] = []  # and these after their virtual host too
        self._call = call
        self._only = call.vhost().name if call.path.has("vhost") else None

    async def read(self, document: Fields) -> list[str]:
        """Returns the sections that are left out."""
        sections = _OF_A_VHOST if self._only else (*_OF_THE_NODE, *_OF_A_VHOST)
        if not any(map(document.has, sections)):
            raise ApiError(400, f"these are no definitions: they have none of {', '.join(sections)}")
        for section in sections:
            async for index, item in Paced(enumerate(document.items(section))):
                with _blame(place := f"{section}[{index}]"):
                    await self._read_item(place, section, Fields(item, "it"))
        if document.values.get("limits"):
            raise ApiError(400, "limits: a node could not keep to them; nothing was imported")
        rest = {key: value for key, value in document.values.items() if isinstance(value, list)}
        rest["global_parameters"] = [
            each
            for each in document.items("global_parameters")
            if Fields(each, "a global parameter").values.get("name") not in _NAMES_OF_THE_CLUSTER
        ]
        ignored = [key for key, items in rest.items() if items and key not in sections]
        if self._only:
            policies = self._call.vhost().policies
            if document.values.get("default_queue_type") == "quorum" != policies.default_queue_type:
                ignored.append("default_queue_type")
            if document.values.get("default_delivery_limit") not in (None, policies.default_delivery_limit):
                ignored.append("default_delivery_limit")
        return ignored

    async def _read_item(self, place: str, section: str, fields: Fields) -> None:
        now = edition(self._call)
        if section == "vhosts":
            name = fields.name("name")
            self.entries.append((place, *entries.read_vhost(name, fields, now.visible.get(Key(VHOST, name)))))
            return
        if section == "users":
            self.entries.append((place, *await entries.read_user(self._call, fields.name("name"), fields)))
            return
        vhost = self._only or fields.name("vhost")
        if section == "policies":
            self.entries.append((place, *entries.read_policy(vhost, fields.name("name"), fields)))
        elif section in _OF_THE_NODE:
            read = entries.read_permission if section == "permissions" else entries.read_topic_permission
            self.entries.append((place, *read(vhost, fields.name("user"), fields)))
        elif section == "parameters":
            _require_in_file(now.settings, vhost, fields)
        elif (spec := _spec(section, fields)) is not None:
            self.declarations.append((place, vhost, spec))

    async def attempt(self) -> bool:
        """False if what the rehearsal counted on has changed meanwhile."""
        call, settings = self._call, self._call.context.settings
        before = self._state()
        await self._rehearse(self._amended().settings)
        now = call.context.settings
        if (now.vhosts, now.policies, now.queues) != (settings.vhosts, settings.policies, settings.queues):
            return False
        if self._state() != before:
            return False
        call.backend.turn(partial(self._apply, self._amended()))
        return True

    def _amended(self) -> Edition:
        amendment = Amendment(edition(self._call), self._call.caller.name)
        for place, key, entry in self.entries:
            with _blame(place):
                amendment.put(key, entry)
        with _blame("the whole"):
            return amendment.edition()

    def _named(self) -> Iterator[tuple[VirtualHost, QueueSpec | ExchangeSpec]]:
        """What exists already of all that the declarations name."""
        for _, name, spec in self.declarations:
            vhost = self._call.backend.node.broker.holding(name)
            if isinstance(spec, BindingSpec):
                ends = [(False, spec.source), (spec.kind == "queue", spec.destination)]
            else:
                ends = [(isinstance(spec, QueueSpec), spec.name)]
            for is_queue, end in ends:
                if vhost and (found := (vhost.queues if is_queue else vhost.exchanges).get(end)):
                    yield vhost, found.spec

    def _state(self) -> list[object]:
        return [(spec, spec.arguments) for _, spec in self._named()]

    async def _rehearse(self, settings: Settings) -> None:
        call = self._call
        if not self.declarations:
            return
        bare = replace(settings, queues=(), exchanges=(), bindings=(), routes=())
        trial = Node(bare, Snapshot(), call.context.clock.now, Random(), call.backend.node.find_type).broker
        async for vhost, existing in Paced(dict.fromkeys(self._named())):
            if (twin := trial.vhosts.get(vhost.name)) is not None:
                twin.policies.federated_by_entry = vhost.policies.federated_by_entry
                twin.policies.open_to_arguments = vhost.policies.open_to_arguments
                with _blame("policies"):
                    if isinstance(existing, QueueSpec):
                        twin.add_queue(_copy_queue(existing), call.context.next_number())
                    elif existing.name not in twin.exchanges:
                        twin.restore_exchange(_copy_exchange(existing))
        actors = {name: call.caller.administrator(vhost) for name, vhost in trial.vhosts.items()}
        async for place, name, spec in Paced(self.declarations):
            with _blame(place):
                if name not in actors:
                    raise ApiError(400, f"no vhost '{name}'")
                await call.backend.patient_turn(partial(_declare, actors[name], spec, _vet_and_bind))

    def _apply(self, amended: Edition) -> None:
        call = self._call
        take_effect(call, amended)
        actors = {name: call.caller.administrator(vhost) for name, vhost in call.backend.vhosts.items()}
        for _, name, spec in self.declarations:
            patterns.begin_turn()  # each has had its time for matching
            _declare(actors[name], spec, _bind_vetted)


def _spec(section: str, fields: Fields) -> Spec | None:
    """None for what only a broker makes, which exports list all the same. RabbitMQ passes over it too."""
    if section == "bindings":
        kind, name = fields.choice("destination_type", ("queue", "exchange")), fields.name("destination")
        binding = binding_spec(fields.name("source"), kind, name, fields)
        is_implied = not binding.source and binding.key == name
        return None if is_implied or (kind == "queue" and name.startswith(_RESERVED)) else binding
    name = fields.name("name")
    if name.startswith(_RESERVED) or (section, name) == ("exchanges", ""):
        return None
    return queue_spec(name, fields) if section == "queues" else exchange_spec(name, fields)


def _require_in_file(settings: Settings, vhost: str, fields: Fields) -> None:
    component, name = fields.name("component"), fields.name("name", "")
    remotes = {"federation-upstream": settings.upstreams, "shovel": settings.routes}.get(component, ())
    if not any((each.vhost, each.name) == (vhost, name) for each in remotes):
        raise ApiError(
            400,
            f"the {component} {name!r} cannot be made over HTTP; "
            "`meshbroker import` turns an export into a config file, and says what it cannot",
        )


def _copy_queue(spec: QueueSpec) -> QueueSpec:
    """A virtual host keeps the spec that it is given, and changes it."""
    twin = QueueSpec(spec.name, spec.durable, spec.auto_delete, spec.owner, spec.arguments)
    twin.type_implied = spec.type_implied
    return twin


def _copy_exchange(spec: ExchangeSpec) -> ExchangeSpec:
    return ExchangeSpec(spec.name, spec.kind, spec.durable, spec.auto_delete, spec.internal, spec.arguments)


def _declare(actor: Actor, spec: Spec, bind: Callable[[Actor, BindingSpec], None]) -> None:
    if isinstance(spec, BindingSpec):
        bind(actor, spec)
    elif isinstance(spec, QueueSpec):
        topology.declare_queue(actor, _copy_queue(spec))
    else:
        topology.declare_exchange(actor, _copy_exchange(spec))


def _vet_and_bind(actor: Actor, spec: BindingSpec) -> None:
    topology.bind(actor, spec, None)


def _bind_vetted(actor: Actor, spec: BindingSpec) -> None:
    """To vet it again could take another turn."""
    vhost = actor.vhost
    end = vhost.queue(spec.destination) if spec.kind == "queue" else vhost.exchange(spec.destination)
    vhost.bind_vetted(Binding(vhost.exchange(spec.source), end, spec.key, spec.arguments))


async def _document(call: Call) -> Fields:
    """A form has it in the field `file`."""
    body, content_type = await call.raw_body(_MOST_BYTES), call.request.headers.get("content-type", "")
    if not content_type.lower().startswith("multipart/"):
        return Fields.parse(body)
    if body.count(b"\n--") > _MOST_PARTS:
        raise ApiError(400, "the form has too many parts")
    head = f"Content-Type: {content_type}\r\n\r\n".encode("latin-1")
    for part in BytesParser().parsebytes(head + body).walk():
        content = part.get_payload(decode=True)
        if part.get_param("name", header="content-disposition") == "file" and isinstance(content, bytes):
            return Fields.parse(content)
    raise ApiError(400, "the form has no field called file")


async def _import(call: Call) -> Response:
    document = await _document(call)
    work = _Import(call)
    ignored = await work.read(document)
    for _ in range(_MOST_TRIES):
        if await work.attempt():
            break
    else:
        raise ApiError(503, "what the definitions name keeps changing; nothing was imported")
    count = len(work.entries) + len(work.declarations)
    audit(call.caller.name, "import", "definitions", call.path.name("vhost", ""), count=count)
    if ignored:
        log.warning("an import left out %r", ignored)
    if not call.context.journal.settled:
        await call.backend.committed(call.context.journal.ticket)
    return reply({"imported": count, "ignored": ignored})


ROUTES = [route("POST", f"/api/definitions{one}", _import, ADMINISTRATOR) for one in ("", "/{vhost}")]
