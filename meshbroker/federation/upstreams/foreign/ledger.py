"""What a node remembers of other kinds of brokers, from one connection to the next.

The exchanges for which each link has a buffer there are stored, as after a restart nothing else may name an
exchange whose subscribers are gone. Standoffs store themselves.
"""

from typing import Any, Final

from meshbroker.broker.broker import Broker
from meshbroker.broker.definitions import key_of
from meshbroker.config.settings import RouteSettings, UpstreamSettings
from meshbroker.dialing.standoff import SAMPLE_KIND, STANDOFF_KIND, Key, Standoff, decode_sample
from meshbroker.wire.values.tables import encode_table

_KIND: Final = "mirror"

# How far a buffer's detour has come.
NO_DETOUR: Final = 0
BEGUN: Final = 1
SWITCHED: Final = 2  # every binding leads through the switch


class Ledger:
    def __init__(self, broker: Broker) -> None:
        self._journal = broker.journal
        self._entries: dict[tuple[str, str, str], int] = {
            (each["vhost"], each["name"], each["exchange"]): int(each.get("detour", NO_DETOUR))
            for each in broker.restored.get(_KIND, [])
        }
        self.standoffs: dict[Key, Standoff] = {}
        self._restore_standoffs(broker)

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

    def _restore_standoffs(self, broker: Broker) -> None:
        settings = broker.settings
        takers = {(each.vhost, taker_of(each)) for each in settings.upstreams}
        takers |= {(each.vhost, taker_of(each)) for each in settings.routes}
        samples = {_standoff_key(each): decode_sample(each) for each in broker.restored.pop(SAMPLE_KIND, [])}
        for fields in broker.restored.get(STANDOFF_KIND, []):
            key = _standoff_key(fields)
            standoff = Standoff(broker, key)
            standoff.restore(fields, samples.get(key))
            if (key[0], key[1]) in takers:
                self.standoffs[key] = standoff
            else:
                standoff.forget()


def taker_of(settings: UpstreamSettings | RouteSettings) -> str:
    """In a standoff's key. Another host may be the same broker, but another vhost has other queues."""
    kind = "route" if isinstance(settings, RouteSettings) else "link"
    return f"{kind} {settings.name} from {settings.url[0].vhost}"


def _standoff_key(fields: dict[str, Any]) -> Key:
    return (fields["vhost"], fields["name"], fields["queue"])


def _key(vhost: str, link: str, exchange: str) -> bytes:
    return key_of(_KIND, vhost, link, exchange=exchange)
