"""The exchanges for which each link has a buffer at another kind of broker.

It is stored, as after a restart nothing else may name an exchange whose subscribers are gone.
"""

from typing import Final

from meshbroker.broker.broker import Broker
from meshbroker.wire.tables import encode_table

_KIND: Final = "mirror"


class Ledger:
    def __init__(self, broker: Broker) -> None:
        self._journal = broker.journal
        self._entries: dict[tuple[str, str, str], None] = {
            (each["vhost"], each["name"], each["exchange"]): None for each in broker.restored.get(_KIND, [])
        }

    def exchanges(self, vhost: str, link: str) -> list[str]:
        return [entry[2] for entry in self._entries if entry[0] == vhost and entry[1] == link]

    def add(self, vhost: str, link: str, exchange: str) -> None:
        if (vhost, link, exchange) not in self._entries:
            self._entries[vhost, link, exchange] = None
            self._journal.define(_key(vhost, link, exchange), b"")

    def remove(self, vhost: str, link: str, exchange: str) -> None:
        del self._entries[vhost, link, exchange]
        self._journal.define(_key(vhost, link, exchange), None)


def _key(vhost: str, link: str, exchange: str) -> bytes:
    return encode_table({"kind": _KIND, "vhost": vhost, "name": link, "exchange": exchange})
