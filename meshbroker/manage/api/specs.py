"""What a request or an import asks to declare."""

from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.routing.exchange import ExchangeSpec
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.operations.topology import BindingSpec


def queue_spec(name: str, fields: Fields) -> QueueSpec:
    if not name:
        raise ApiError(400, "a queue needs a name")
    return QueueSpec(name, fields.flag("durable"), fields.flag("auto_delete"), 0, fields.table("arguments"))


def exchange_spec(name: str, fields: Fields) -> ExchangeSpec:
    flags = fields.flag("durable"), fields.flag("auto_delete"), fields.flag("internal")
    return ExchangeSpec(name, fields.name("type"), *flags, fields.table("arguments"))


def binding_spec(source: str, kind: str, destination: str, fields: Fields) -> BindingSpec:
    return BindingSpec(source, kind, destination, fields.name("routing_key", ""), fields.table("arguments"))
