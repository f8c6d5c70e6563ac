"""What the config says about one virtual host's queues and exchanges. `kind` is "queue" or "exchange"."""

import re

from meshbroker.broker.base.names import BUFFER_PREFIX, HELPER_PREFIXES
from meshbroker.broker.base.restriction import combine, restriction_of
from meshbroker.config.settings import Settings
from meshbroker.config.topology import PolicySettings
from meshbroker.wire.values.tables import Table


class Policies:
    def __init__(self, settings: Settings, vhost: str) -> None:
        self.all: list[PolicySettings] = [each for each in settings.policies if each.vhost == vhost]
        self.federated_by_entry: dict[tuple[str, str], bool] = {}  # by kind and name
        self.open_to_arguments: set[str] = set()  # configured queues that leave those to their clients

    def find(self, kind: str, name: str) -> PolicySettings | None:
        """Of equal priorities the first wins."""
        return next((policy for policy in self._matching(kind, name) if not policy.only_for_links), None)

    def restriction(self, kind: str, name: str) -> str:
        restriction = ""
        for policy in self._matching(kind, name):
            if policy.lend_to is not None:
                restriction = combine(restriction, restriction_of(policy.lend_to))
        return restriction

    def declared(self, kind: str, name: str, arguments: Table) -> object:
        """What its entry, or else a client, has said about federating it."""
        return self.federated_by_entry.get((kind, name), arguments.get("x-federated"))

    def federated_by_policy(self, kind: str, name: str) -> bool | None:
        said = [each.federated for each in self._matching(kind, name) if each.federated is not None]
        return said[0] if said else None

    def federated(self, kind: str, name: str, arguments: Table, by_policy: bool | None) -> bool | None:
        """Its entry wins. A client may keep back what a policy federates, but not the reverse."""
        if kind == "queue" and name.startswith(HELPER_PREFIXES):
            return False
        argument = arguments.get("x-federated")
        said = argument if isinstance(argument, bool) and by_policy is not False else by_policy
        return self.federated_by_entry.get((kind, name), said)

    def _matching(self, kind: str, name: str) -> list[PolicySettings]:
        """The highest priority first. None applies to the default exchange, or to a link's buffer."""
        if not name or (kind == "queue" and name.startswith(BUFFER_PREFIX)):
            return []
        matching = [p for p in self.all if p.apply_to in ("all", kind + "s") and re.search(p.pattern, name)]
        return sorted(matching, key=lambda policy: -policy.priority)
