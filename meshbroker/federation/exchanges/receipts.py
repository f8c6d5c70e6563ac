"""A receipt goes downstream with a parcel of shares, and proves them genuine if they come back.

A borrower may only read from an exchange. Without the proof it could hand back any message, for any twin.
"""

import hashlib
import hmac
from typing import Final, NamedTuple

from meshbroker.broker.base.message import Message, strings_in
from meshbroker.broker.storage.bodies import digest_of
from meshbroker.broker.storage.definitions import key_of
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.protocol.trail import Trail
from meshbroker.wire.values.scalars import sized, to_bytes
from meshbroker.wire.values.tables import decode_table, encode_table

SEAL_KIND: Final = "seal"
_SEAL_BYTES: Final = 16


class Receipt(NamedTuple):
    """What a node needs to send the shares another way."""

    parcel_origin: str
    parcel_number: int
    hops_left: int
    exchanges: list[str]
    shares: list[str]
    lend_to: str  # as they left, since a relay's own binds only what goes on from there


def read_receipt(raw: bytes) -> Receipt:
    """For one that this node has written."""
    fields = decode_table(raw[_SEAL_BYTES:])[""]
    assert isinstance(fields, list)
    return Receipt(fields[0], fields[1], fields[2], strings_in(fields[3]), strings_in(fields[4]), fields[5])


class Seal:
    def __init__(self, vhost: VirtualHost) -> None:
        stored = vhost.restored(SEAL_KIND)
        self._vhost = vhost
        self._key: bytes = stored[0]["key"] if stored else b""
        vhost.context.bodies.digests |= len(stored) > 0

    def prepare(self) -> None:
        """Well before the first receipt, so that no crash leaves one without its key."""
        if not self._key:
            vhost = self._vhost
            vhost.context.bodies.digests = True
            self._key = to_bytes(vhost.context.token())
            vhost.journal.define(key_of(SEAL_KIND, vhost.name, ""), encode_table({"key": self._key}))

    def forget(self) -> None:
        if self._key:
            self._vhost.journal.define(key_of(SEAL_KIND, self._vhost.name, ""), None)

    def write(self, receipt: Receipt, message: Message, trail: Trail) -> bytes:
        self.prepare()
        terms = encode_table({"": list(receipt)})
        return self._digest(terms, message, trail) + terms

    def is_on(self, raw: bytes, message: Message, trail: Trail) -> bool:
        expected = self._digest(raw[_SEAL_BYTES:], message, trail)
        return (
            self._key != b""
            and digest_of(message.body) != b""
            and hmac.compare_digest(raw[:_SEAL_BYTES], expected)
        )

    def _digest(self, terms: bytes, message: Message, trail: Trail) -> bytes:
        """The extra keys are in it, as they would route the message's dead letter."""
        head = sized(terms) + sized(message.address) + sized(message.properties)
        head += sized(encode_table({"": trail.extra_keys}) if trail.extra_keys else b"")
        return hashlib.blake2b(
            head + digest_of(message.body), key=self._key, digest_size=_SEAL_BYTES
        ).digest()
