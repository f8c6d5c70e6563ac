"""The x-consistent-hash exchange: each value goes to one destination, always the same.

Every binding draws a score from the value and its destination's name, and the highest wins (rendezvous
hashing). So nothing needs storing, and a new binding takes only its own share.
"""

import math
from collections.abc import Iterable
from hashlib import blake2b

from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import Exchange
from meshbroker.exchanges import Binding, Refusal
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table, fingerprint

_MESSAGE_ID = 0x0080
_PROPERTIES = {
    "correlation_id": props.CORRELATION_ID,
    "message_id": _MESSAGE_ID,
    "timestamp": props.TIMESTAMP,
}


class ConsistentHash:
    reads_body = False

    def __init__(self, arguments: Table) -> None:
        header, name = arguments.get("hash-header"), arguments.get("hash-property")
        if header is not None and name is not None:
            raise Refusal("hash-header and hash-property cannot be used together")
        if header is not None and not isinstance(header, str):
            raise Refusal("hash-header must be the name of a header")
        if name is not None and str(name) not in _PROPERTIES:
            raise Refusal(f"hash-property must be one of {', '.join(_PROPERTIES)}, not {name!r}")
        self._header = header
        self._property = _PROPERTIES.get(str(name))
        self._local: dict[Binding, tuple[int, bytes]] = {}  # a weight and a seed
        self._remote: dict[Binding, None] = {}

    def add(self, binding: Binding) -> None:
        key = binding.key
        if not (key.isascii() and key.isdigit() and int(key)):
            raise Refusal(f"the binding key is a weight, a whole number above 0, not {key!r}")
        if binding.remote:
            self._remote[binding] = None
        else:
            kind = b"e" if isinstance(binding.destination, Exchange) else b"q"
            seed = blake2b(kind + to_bytes(binding.destination.name), digest_size=16).digest()
            self._local[binding] = (int(key), seed)

    def remove(self, binding: Binding) -> None:
        self._local.pop(binding, None)
        self._remote.pop(binding, None)

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        value = blake2b(self._value(key, message), digest_size=16).digest()

        def score(binding: Binding) -> float:
            weight, seed = self._local[binding]
            draw = int.from_bytes(blake2b(seed + value, digest_size=6).digest())
            return weight / -math.log((draw + 0.5) / (1 << 48))

        # Other nodes get every message, and choose among their own bindings.
        return [max(self._local, key=score), *self._remote] if self._local else self._remote

    def _value(self, key: str, message: Message) -> bytes:
        raw = message.properties
        if self._header is not None:
            return fingerprint(message.headers().get(self._header))
        if self._property is None:
            return to_bytes(key)
        if not props.has(raw, self._property):
            return b""
        if self._property == props.TIMESTAMP:
            return b"%d" % props.number(raw, props.TIMESTAMP)
        return to_bytes(props.text(raw, self._property) or "")
