"""What a node remembers of other kinds of brokers, from one connection to the next.

The exchanges for which each link has a buffer there are stored, as after a restart nothing else may name an
exchange whose subscribers are gone.
"""

from typing import Final

from meshbroker.broker.broker import Broker
from meshbroker.federation.plain.standoff import Standoff
from meshbroker.wire.tables import encode_table

_KIND: Final = "mirror"


class Ledger:
    def __init__(self, broker: Broker) -> None:
        self._journal = broker.journal
        # Whether each buffer is on a detour.
        self._entries: dict[tuple[str, str, str], bool] = {
            (each["vhost"], each["name"], each["exchange"]): "detour" in each
            for each in broker.restored.get(_KIND, [])
        }
        self.standoffs: dict[tuple[str, str, str], Standoff] = {}  # by vhost, link and queue

    def exchanges(self, vhost: str, link: str) -> list[str]:
        return [entry[2] for entry in self._entries if entry[0] == vhost and entry[1] == link]

    def has_detour(self, vhost: str, link: str, exchange: str) -> bool:
        return self._entries.get((vhost, link, exchange), False)

    def set(self, vhost: str, link: str, exchange: str, detour: bool) -> None:
        if self._entries.get((vhost, link, exchange)) != detour:
            self._entries[vhost, link, exchange] = detour
            self._journal.define(
                _key(vhost, link, exchange), encode_table({"detour": True}) if detour else b""
            )

    def remove(self, vhost: str, link: str, exchange: str) -> None:
        del self._entries[vhost, link, exchange]
        self._journal.define(_key(vhost, link, exchange), None)


def _key(vhost: str, link: str, exchange: str) -> bytes:
    return encode_table({"kind": _KIND, "vhost": vhost, "name": link, "exchange": exchange})
