"""What the config says about one virtual host's queues and exchanges. `kind` is "queue" or "exchange"."""

from collections.abc import Iterable
from typing import Final

from meshbroker.broker.base.names import BUFFER_PREFIX, HELPER_PREFIXES
from meshbroker.broker.base.restriction import combine, restriction_of
from meshbroker.config.errors import ConfigError
from meshbroker.config.patterns import MATCH_S, Overrun, Pattern, shared_pattern
from meshbroker.config.settings import Settings
from meshbroker.config.topology import PolicySettings
from meshbroker.wire.values.errors import Refusal
from meshbroker.wire.values.tables import Table

KINDS: Final = ("queue", "exchange")
# Longer than a new name gets, so that one which was only just let in cannot keep the node from starting.
_STORED_MATCH_S: Final = 20 * MATCH_S


class Policies:
    """A match can be given up, so a name is matched once, before it exists, and the outcome is held."""

    def __init__(self, settings: Settings, vhost: str) -> None:
        self.all: list[PolicySettings] = [each for each in settings.policies if each.vhost == vhost]
        own = next((each for each in settings.vhosts if each.name == vhost), None)
        self.default_queue_type: str = (None if own is None else own.default_queue_type) or "classic"
        self.default_delivery_limit: int | None = None if own is None else own.default_delivery_limit
        self.federated_by_entry: dict[tuple[str, str], bool] = {}  # by kind and name
        self.open_to_arguments: set[str] = set()  # configured queues that leave those to their clients
        self._source = settings.source
        self._vhost = vhost
        # Both by kind. Then the patterns by their text, and for each name the texts that are found in it.
        self._patterns: dict[str, dict[str, Pattern]] = {
            kind: {each.pattern: shared_pattern(each.pattern) for each in self._for(kind)} for kind in KINDS
        }
        self._held: dict[str, dict[str, list[str]]] = {kind: {} for kind in KINDS}

    def admit(self, kind: str, name: str) -> None:
        """Hold the outcome for a new name until `release`, or raise Refusal."""
        if self._may_apply(kind, name):
            self._held[kind][name] = self._found_in(kind, name)

    def admit_stored(self, kind: str, name: str) -> None:
        """Raises ConfigError: to guess could drop messages, or lend what must stay here."""
        if self._may_apply(kind, name) and name not in self._held[kind]:
            texts = self._patterns[kind]
            self._held[kind][name] = [t for t in texts if self._insist(kind, t, name, _STORED_MATCH_S)]

    def admit_deleted(self, kind: str, name: str) -> None:
        """It has no messages for a policy to drop, so where a match overruns, every `lend_to` applies."""
        try:
            self.admit(kind, name)
        except Refusal:
            self._held[kind][name] = [each.pattern for each in self._for(kind) if each.lend_to is not None]

    def take_over(self, earlier: "Policies", kind: str, names: Iterable[str]) -> None:
        """Admit the names, running only the patterns that are new to them. Raises ConfigError."""
        known = earlier._patterns[kind]
        for name in names:
            if self._may_apply(kind, name):
                held = earlier._held[kind].get(name)
                found: list[str] = []
                for text in self._patterns[kind]:
                    if held is not None and text in known:
                        if text in held:
                            found.append(text)
                    elif self._insist(kind, text, name, MATCH_S):
                        found.append(text)
                self._held[kind][name] = found

    def release(self, kind: str, name: str) -> None:
        self._held[kind].pop(name, None)

    def find(self, kind: str, name: str, queue_type: str = "") -> PolicySettings | None:
        """Of equal priorities the first wins."""
        matching = self._matching(kind, name, queue_type)
        return next((policy for policy in matching if not policy.only_for_links), None)

    def restriction(self, kind: str, name: str, queue_type: str = "") -> str:
        restriction = ""
        for policy in self._matching(kind, name, queue_type):
            if policy.lend_to is not None:
                restriction = combine(restriction, restriction_of(policy.lend_to))
        return restriction

    def declared(self, kind: str, name: str, arguments: Table) -> object:
        """What its entry, or else a client, has said about federating it."""
        return self.federated_by_entry.get((kind, name), arguments.get("x-federated"))

    def federated_by_policy(self, kind: str, name: str, queue_type: str = "") -> bool | None:
        matching = self._matching(kind, name, queue_type)
        said = [each.federated for each in matching if each.federated is not None]
        return said[0] if said else None

    def federated(self, kind: str, name: str, arguments: Table, by_policy: bool | None) -> bool | None:
        """Its entry wins. A client may keep back what a policy federates, but not the reverse."""
        if kind == "queue" and name.startswith(HELPER_PREFIXES):
            return False
        argument = arguments.get("x-federated")
        said = argument if isinstance(argument, bool) and by_policy is not False else by_policy
        return self.federated_by_entry.get((kind, name), said)

    def _matching(self, kind: str, name: str, queue_type: str) -> list[PolicySettings]:
        """The highest priority first."""
        if not self._may_apply(kind, name):
            return []
        found = self._found_in(kind, name)
        matching = [each for each in self.all if each.pattern in found and each.applies_to(kind, queue_type)]
        return sorted(matching, key=lambda policy: -policy.priority)

    def _for(self, kind: str) -> list[PolicySettings]:
        return [policy for policy in self.all if policy.applies_to(kind)]

    def _may_apply(self, kind: str, name: str) -> bool:
        """None applies to the default exchange, or to a link's buffer."""
        if not name or (kind == "queue" and name.startswith(BUFFER_PREFIX)):
            return False
        return len(self._patterns[kind]) > 0

    def _found_in(self, kind: str, name: str) -> list[str]:
        held = self._held[kind].get(name)
        if held is not None:
            return held
        found: list[str] = []
        for text, pattern in self._patterns[kind].items():
            try:
                if pattern.found_in(name):
                    found.append(text)
            except Overrun as overrun:
                raise Refusal(f"{self._describe(kind, text)}: {overrun}") from None
        return found

    def _insist(self, kind: str, text: str, name: str, limit_s: float) -> bool:
        try:
            return self._patterns[kind][text].found_in(name, limit_s)
        except Overrun as overrun:
            raise ConfigError(
                f"{self._source}: {self._describe(kind, text)}: {overrun}, which is one of the {kind}s; "
                "simplify the pattern"
            ) from None

    def _describe(self, kind: str, text: str) -> str:
        name = next(policy.name for policy in self._for(kind) if policy.pattern == text)
        return f"policy '{name}' in vhost '{self._vhost}'"
