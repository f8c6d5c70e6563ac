"""The exchanges for which each link has a buffer at another kind of broker.

They are stored, as after a restart nothing else may name an exchange whose subscribers are gone.
"""

from typing import Final

from meshbroker.broker.context import Context
from meshbroker.broker.storage.definitions import key_of
from meshbroker.wire.values.tables import encode_table

_KIND: Final = "mirror"

# How far a buffer's detour has come.
NO_DETOUR: Final = 0
BEGUN: Final = 1
SWITCHED: Final = 2  # every binding leads through the switch


class MirrorLedger:
    def __init__(self, context: Context) -> None:
        self._journal = context.journal
        self._entries: dict[tuple[str, str, str], int] = {
            (each["vhost"], each["name"], each["exchange"]): int(each.get("detour", NO_DETOUR))
            for each in context.restored.get(_KIND, [])
        }

    def exchanges(self, vhost: str, link: str) -> list[str]:
        return [entry[2] for entry in self._entries if entry[0] == vhost and entry[1] == link]

    def detour(self, vhost: str, link: str, exchange: str) -> int:
        return self._entries.get((vhost, link, exchange), NO_DETOUR)

    def set(self, vhost: str, link: str, exchange: str, detour: int) -> None:
        if self._entries.get((vhost, link, exchange)) != detour:
            self._entries[vhost, link, exchange] = detour
            self._journal.define(
                _key(vhost, link, exchange), encode_table({"detour": detour}) if detour else b""
            )

    def remove(self, vhost: str, link: str, exchange: str) -> None:
        del self._entries[vhost, link, exchange]
        self._journal.define(_key(vhost, link, exchange), None)


def _key(vhost: str, link: str, exchange: str) -> bytes:
    return key_of(_KIND, vhost, link, exchange=exchange)
