"""All that the store holds besides messages: keys and values that are field tables."""

from typing import Any, Final

from meshbroker.store.interface import StoreDamaged
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.tables import decode_table, encode_table

NODE_KEY: Final = encode_table({"kind": "node"})


class _Fields(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise StoreDamaged("a definition in the store is damaged")


def key_of(kind: str, vhost: str, name: str, **more: object) -> bytes:
    return encode_table({"kind": kind, "vhost": vhost, "name": name, **more})


def read(key: bytes, value: bytes) -> dict[str, Any]:
    """A definition's fields, from both its key and its value."""
    try:
        fields: dict[str, Any] = decode_table(key) | (decode_table(value) if value else {})
        if "arguments" in fields:
            fields["arguments"] = decode_table(fields["arguments"])
    except (AmqpError, TypeError):
        fields = {}
    if "kind" not in fields:
        raise StoreDamaged("a definition in the store is damaged")
    return _Fields(fields)
