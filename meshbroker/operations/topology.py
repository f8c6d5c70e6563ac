"""Declaring, binding, purging and deleting. Deleting or unbinding what is not there is no error."""

from collections.abc import Callable
from typing import NamedTuple

from meshbroker.auth.access import CONFIGURE, READ, WRITE
from meshbroker.broker.base.names import refuse_reserved
from meshbroker.broker.definitions import binding_key
from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Binding, Exchange, ExchangeSpec
from meshbroker.broker.vhost import VirtualHost
from meshbroker.log import audit, log
from meshbroker.operations.actor import Actor, Done, locked
from meshbroker.wire.values.errors import AmqpError, Code, Refusal
from meshbroker.wire.values.tables import Table


class BindingSpec(NamedTuple):
    source: str
    kind: str  # of the destination: "queue" or "exchange"
    destination: str
    key: str
    arguments: Table


def declare_queue(actor: Actor, spec: QueueSpec) -> Done:
    """A spec with no name is given one."""
    vhost, asked = actor.vhost, spec.name
    spec.name = asked or f"amq.gen-{vhost.context.token()}"
    actor.access.require(CONFIGURE, "queue", spec.name)
    refuse_reserved("queue", asked)
    existing = vhost.queues.get(spec.name)
    if existing is not None and existing.spec.owner != spec.owner:
        raise locked(existing, actor.connection)
    _require_forwarding(actor, "queue", spec.name, spec.arguments)
    vhost.declare_queue(spec).used()
    return Done(vhost.ticket_for("queue", spec.name), created=existing is None)


def purge_queue(actor: Actor, name: str) -> Done:
    actor.access.require(READ, "queue", name, "purge")
    queue = actor.queue(name)
    count = queue.purge()
    audit(actor.access.user, "purge", "queue", name, actor.vhost.name, messages=count)
    return Done(actor.vhost.journal.ticket if queue.stored and count else 0, messages=count)


def require_deletable(actor: Actor, name: str) -> None:
    actor.access.require(CONFIGURE, "queue", name, "delete")


def delete_queue(actor: Actor, name: str, if_unused: bool, if_empty: bool) -> Done:
    vhost, count = actor.vhost, 0
    require_deletable(actor, name)
    if name in vhost.queues:
        queue = actor.queue(name)
        count = queue.contents
        if if_unused and queue.consumers.all:
            raise Refusal(f"{vhost.describe('queue', name)} in use")
        if if_empty and count:
            raise Refusal(f"{vhost.describe('queue', name)} not empty")
        vhost.delete_queue(queue)
        audit(actor.access.user, "delete", "queue", name, vhost.name, messages=count)
    return Done(vhost.ticket_for("queue", name), messages=count)


def declare_exchange(actor: Actor, spec: ExchangeSpec) -> Done:
    refuse_default(spec.name)
    actor.access.require(CONFIGURE, "exchange", spec.name)
    created = spec.name not in actor.vhost.exchanges
    _require_forwarding(actor, "exchange", spec.name, spec.arguments)
    actor.vhost.declare_exchange(spec)
    return Done(actor.vhost.ticket_for("exchange", spec.name), created)


def delete_exchange(actor: Actor, name: str, if_unused: bool) -> Done:
    vhost, what = actor.vhost, actor.vhost.describe("exchange", name)
    refuse_default(name)
    if name.startswith("amq."):
        raise AmqpError(Code.ACCESS_REFUSED, f"deletion of system {what} not allowed")
    actor.access.require(CONFIGURE, "exchange", name)
    exchange = vhost.exchanges.get(name)
    if exchange is not None:
        if if_unused and exchange.outgoing:
            raise Refusal(f"{what} in use")
        if if_unused and name in vhost.delays and vhost.delays[name].schedule.count:
            raise Refusal(f"{what} in use: it holds delayed messages")
        vhost.delete_exchange(exchange)
        audit(actor.access.user, "delete", "exchange", name, vhost.name)
    return Done(vhost.ticket_for("exchange", name))


def bind(actor: Actor, spec: BindingSpec, in_force: Callable[[], None] | None) -> Done:
    """May raise Pending. If the result `awaits_upstream`, answer only after `in_force` is called.

    Then what is published in another region after the answer arrives, as it would from here.
    """
    vhost, name = actor.vhost, spec.destination
    require_binding(actor, spec, "bind")
    source = vhost.exchange(spec.source)
    destination: Queue | Exchange = actor.queue(name) if spec.kind == "queue" else vhost.exchange(name)
    binding = Binding(source, destination, spec.key, spec.arguments)
    vhost.bind(binding)
    done = Done(vhost.journal.ticket_for(binding_key(vhost.name, binding)))
    done.awaits_upstream = in_force is not None and vhost.exchange_mesh.when_bound_upstream(binding, in_force)
    return done


def unbind(actor: Actor, spec: BindingSpec) -> Done:
    vhost = actor.vhost
    require_binding(actor, spec, "unbind")
    source, destination = vhost.exchanges.get(spec.source), _existing(vhost, spec.kind, spec.destination)
    if source is None or destination is None:
        return Done(0)
    binding = Binding(source, destination, spec.key, spec.arguments)
    existed = binding.identity in source.outgoing
    if existed and spec.kind == "queue":
        actor.queue(spec.destination)  # only its owner may unbind an exclusive queue
    vhost.unbind(binding)
    if existed:
        user = actor.access.user
        audit(user, "unbind", spec.kind, spec.destination, vhost.name, source=spec.source, key=spec.key)
    return Done(vhost.journal.ticket_for(binding_key(vhost.name, binding)))


def bindings_like(actor: Actor, spec: BindingSpec) -> list[Binding]:
    """Whatever their arguments."""
    require_binding(actor, spec, "bind")
    source, destination = (
        actor.vhost.exchanges.get(spec.source),
        _existing(actor.vhost, spec.kind, spec.destination),
    )
    incoming = [] if destination is None else list(destination.incoming)
    return [each for each in incoming if each.source is source and each.key == spec.key]


def refuse_default(exchange: str) -> None:
    if not exchange:
        raise AmqpError(Code.ACCESS_REFUSED, "operation not permitted on the default exchange")


def _existing(vhost: VirtualHost, kind: str, name: str) -> Queue | Exchange | None:
    return vhost.queues.get(name) if kind == "queue" else vhost.exchanges.get(name)


def require_binding(actor: Actor, spec: BindingSpec, act: str) -> None:
    access = actor.access
    access.require(WRITE, spec.kind, spec.destination, act)
    if spec.kind == "exchange":
        refuse_default(spec.destination)
    refuse_default(spec.source)
    access.require(READ, "exchange", spec.source)
    access.require_topic(READ, actor.vhost.exchanges.get(spec.source), spec.key)


def _require_forwarding(actor: Actor, kind: str, name: str, arguments: Table) -> None:
    """A declare that would move messages elsewhere needs the rights that a binding would."""
    vhost, access = actor.vhost, actor.access
    existing = _existing(vhost, kind, name)
    if existing is None or (kind == "queue" and name in vhost.policies.open_to_arguments):
        for argument in ("x-dead-letter-exchange", "alternate-exchange"):
            target = arguments.get(argument)
            if isinstance(target, str):
                access.require(READ, kind, name)
                access.require(WRITE, "exchange", target)
    if existing is not None and existing.federated is None and arguments.get("x-federated") is True:
        access.require(READ, kind, name)
        log.info("user %r asks to federate %s", access.user, vhost.describe(kind, name))
