"""Which copies this node has had, so that one that comes again, by any way, is dropped.

A high-water mark would not do: two ways deliver out of step, and one may carry what the other never does.
"""

from typing import Final

from meshbroker.broker.storage.definitions import key_of
from meshbroker.broker.vhost import VirtualHost
from meshbroker.wire.values.tables import encode_table

CHUNK: Final = 1024  # consecutive numbers of one origin
MAX_CHUNKS: Final = 8192
SEEN_KIND: Final = "seen"


class Seen:
    """One byte for each message: 0 if unseen, or one more than the most hops that it had left."""

    def __init__(self, vhost: VirtualHost) -> None:
        self._journal = vhost.journal
        self._vhost = vhost.name
        self._chunks: dict[str, bytearray] = {}  # the stalest first
        self._changed: dict[str, None] = {}
        self._serial = 0
        for fields in sorted(vhost.restored(SEEN_KIND), key=lambda fields: fields["serial"]):
            self._chunks[fields["name"]] = bytearray(fields["marks"])
            self._serial = fields["serial"]

    def hops_left(self, origin: str, number: int) -> int:
        """-1 for a message that is new."""
        chunk = self._chunks.get(f"{origin} {number // CHUNK}")
        return -1 if chunk is None else chunk[number % CHUNK] - 1

    def mark(self, origin: str, number: int, hops_left: int) -> None:
        name = f"{origin} {number // CHUNK}"
        if name not in self._changed:
            self._changed[name] = None
            self._chunks[name] = self._chunks.pop(name, bytearray(CHUNK))
        self._chunks[name][number % CHUNK] = hops_left + 1

    def save(self) -> None:
        """In the turn that published the copies, which makes the two one transaction."""
        for name in self._changed:
            self._serial += 1
            value = encode_table({"serial": self._serial, "marks": bytes(self._chunks[name])})
            self._journal.define(key_of(SEEN_KIND, self._vhost, name), value)
        self._changed = {}
        self.keep_only(MAX_CHUNKS)

    def keep_only(self, chunks: int) -> None:
        while len(self._chunks) > chunks:
            name = next(iter(self._chunks))
            del self._chunks[name]
            self._journal.define(key_of(SEEN_KIND, self._vhost, name), None)
