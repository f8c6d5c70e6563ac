"""How queues, exchanges and bindings are written in the store.

Arguments are held as bytes, since a table at the nesting limit could not sit inside another.
"""

from typing import Any

from meshbroker.broker.queues.options import TYPE, QueueSpec
from meshbroker.broker.routing.exchange import Binding, Exchange, ExchangeSpec
from meshbroker.wire.values.tables import Table, encode_table, fingerprint


def binding_key(vhost: str, binding: Binding) -> bytes:
    """A binding is all key, with its arguments in the one form that equal ones share."""
    return encode_table(
        {
            "kind": "binding",
            "vhost": vhost,
            "source": binding.source.name,
            "exchange" if isinstance(binding.destination, Exchange) else "queue": binding.destination.name,
            "key": binding.key,
            "arguments": fingerprint(binding.arguments)[1:],
        }
    )


def queue_value(queue_id: int, spec: QueueSpec) -> bytes:
    fields: Table = {
        "id": queue_id,
        "auto_delete": spec.auto_delete,
        "arguments": encode_table(spec.arguments),
    }
    if spec.type_implied and TYPE in spec.arguments:
        fields["type_implied"] = True
    return encode_table(fields | {"group_ids": True} if spec.group_ids else fields)


def exchange_value(spec: ExchangeSpec) -> bytes:
    fields: Table = {"type": spec.kind, "auto_delete": spec.auto_delete, "internal": spec.internal}
    return encode_table(fields | {"arguments": encode_table(spec.arguments)})


def queue_spec(fields: dict[str, Any]) -> QueueSpec:
    spec = QueueSpec(fields["name"], True, fields["auto_delete"], 0, fields["arguments"])
    spec.group_ids = "group_ids" in fields
    spec.type_implied = spec.type_implied or "type_implied" in fields
    return spec


def exchange_spec(fields: dict[str, Any]) -> ExchangeSpec:
    return ExchangeSpec(
        fields["name"], fields["type"], True, fields["auto_delete"], fields["internal"], fields["arguments"]
    )
