"""Declaring and binding, under the rules and permissions that an AMQP client meets. Each is one step."""

from meshbroker.amqp091.server.topology import refuse_default
from meshbroker.auth.access import CONFIGURE, READ, WRITE, Access
from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Binding, Exchange, ExchangeSpec
from meshbroker.broker.vhost import VirtualHost, refuse_reserved
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields


def queue_spec(name: str, fields: Fields) -> QueueSpec:
    if not name:
        raise ApiError(400, "a queue needs a name")
    return QueueSpec(name, fields.flag("durable"), fields.flag("auto_delete"), 0, fields.table("arguments"))


def exchange_spec(name: str, fields: Fields) -> ExchangeSpec:
    flags = fields.flag("durable"), fields.flag("auto_delete"), fields.flag("internal")
    return ExchangeSpec(name, fields.name("type"), *flags, fields.table("arguments"))


def declare_queue(vhost: VirtualHost, access: Access, spec: QueueSpec) -> bool:
    """Returns whether it is new."""
    access.require(CONFIGURE, "queue", spec.name)
    refuse_reserved("queue", spec.name)
    existing = vhost.queues.get(spec.name)
    if existing is not None:
        refuse_exclusive(existing)
    vhost.require_forwarding(access, "queue", spec.name, spec.arguments)
    vhost.declare_queue(spec).used()
    return existing is None


def declare_exchange(vhost: VirtualHost, access: Access, spec: ExchangeSpec) -> bool:
    """Returns whether it is new."""
    refuse_default(spec.name)
    access.require(CONFIGURE, "exchange", spec.name)
    new = spec.name not in vhost.exchanges
    vhost.require_forwarding(access, "exchange", spec.name, spec.arguments)
    vhost.declare_exchange(spec)
    return new


def binding_of(source: Exchange, destination: Queue | Exchange, fields: Fields) -> Binding:
    return Binding(source, destination, fields.name("routing_key", ""), fields.table("arguments"))


def require_binding_rights(
    access: Access, source: Exchange, destination: Queue | Exchange, act: str = "bind"
) -> None:
    refuse_default(source.name)
    access.require(READ, "exchange", source.name)
    if isinstance(destination, Queue):
        access.require(WRITE, "queue", destination.name, act)
        refuse_exclusive(destination)
    else:
        refuse_default(destination.name)
        access.require(WRITE, "exchange", destination.name)


def refuse_exclusive(queue: Queue) -> None:
    if queue.spec.owner:
        raise ApiError(400, f"{queue.vhost.describe('queue', queue.name)} is exclusive to a connection")
