"""Finds an exchange type by its name. Nothing is looked for or imported until a type is asked for."""

from collections.abc import Callable
from functools import partial

from meshbroker.broker.routing.routers import ROUTERS
from meshbroker.config.errors import ConfigError
from meshbroker.config.settings import Settings
from meshbroker.exchanges import Refusal
from meshbroker.exchanges.consistent_hash import ConsistentHash
from meshbroker.exchanges.local_random import LocalRandom
from meshbroker.exchanges.queries import Queries, compile_error_now, saxon_folder
from meshbroker.exchanges.xml import XmlExchange
from meshbroker.wire.values.tables import Table

GROUP = "meshbroker.exchanges"

Factory = Callable[[Table], object]


class Installed:
    def __init__(self, settings: Settings) -> None:
        """Raises ConfigError if the settings ask for what cannot work."""
        self.queries = Queries()
        self._found: dict[str, Factory] = {
            **ROUTERS,
            "x-consistent-hash": ConsistentHash,
            "x-local-random": LocalRandom,
        }
        if "xml" in settings.node.plugins:
            _check_xml(settings)
            self._found["xml"] = partial(XmlExchange, self.queries)

    def find(self, kind: str) -> Factory | None:
        if kind in self._found:
            return self._found[kind]
        if kind == "xml":
            raise Refusal('that type is off; add plugins = ["xml"] under [node] and restart')
        from importlib.metadata import entry_points

        points = list(entry_points(group=GROUP, name=kind))
        if not points:
            return None
        if len(points) > 1:
            raise Refusal(f"several packages provide that type: {', '.join(each.value for each in points)}")
        self._found[kind] = points[0].load()
        return self._found[kind]


def _check_xml(settings: Settings) -> None:
    if saxon_folder() is None:
        raise ConfigError(
            f'{settings.source}: node.plugins: "xml" needs saxonche; in a clone, run: pip install ".[xml]"'
        )
    exchanges = {(each.vhost, each.name) for each in settings.exchanges if each.type == "xml"}
    for index, binding in enumerate(settings.bindings):
        text = binding.arguments.get("xquery")
        ours = (binding.vhost, binding.source) in exchanges
        if ours and isinstance(text, str) and (error := compile_error_now(text)):
            place = settings.origins.start(f"bindings[{index}]")
            raise ConfigError(f"{place}: {error}")
