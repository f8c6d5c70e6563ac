"""An entry is one virtual host, user, permission, topic permission or policy, under its key."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from meshbroker.config.stored.policies import definition_of, policy_from
from meshbroker.config.topology import PolicySettings, VhostSettings
from meshbroker.config.users import PermissionSettings, TopicPermissionSettings, UserSettings

VHOST = "vhost"
USER = "user"
PERMISSION = "permission"
TOPIC = "topic permission"
POLICY = "policy"
CLOSED = "closed"
KINDS = (VHOST, USER, PERMISSION, TOPIC, POLICY, CLOSED)
RIGHTS = (PERMISSION, TOPIC)


class Key(NamedTuple):
    """A virtual host has no `name`, and a user no `vhost`. The `name` of a right is its user's."""

    kind: str
    vhost: str = ""
    name: str = ""
    exchange: str = ""

    def describe(self) -> str:
        if self.kind in (VHOST, USER):
            return f"{self.kind} {self.name or self.vhost!r}"
        whose = f"the {self.kind} of user" if self.kind in RIGHTS else self.kind
        on = f" on exchange {self.exchange!r}" if self.kind == TOPIC else ""
        return f"{whose} {self.name!r}{on} in vhost {self.vhost!r}"


@dataclass(frozen=True)
class Closed:
    """The node has had users of its own, so a file with none does not bring `guest` back."""


CLOSED_KEY = Key(CLOSED)

Entry = VhostSettings | UserSettings | PermissionSettings | TopicPermissionSettings | PolicySettings | Closed
Entries = dict[Key, Entry]


def facts_of(entry: Entry) -> dict[str, Any]:
    """What its key does not say, in JSON's types and with no secret."""
    match entry:
        case VhostSettings():
            kind, limit = entry.default_queue_type, entry.default_delivery_limit
            facts = {"description": entry.description, "tags": list(entry.tags), "default_queue_type": kind}
            return facts if limit is None else facts | {"default_delivery_limit": limit}
        case UserSettings():
            return {"tags": list(entry.tags), "nodes": list(entry.nodes)}
        case PermissionSettings():
            return {"configure": entry.configure, "write": entry.write, "read": entry.read}
        case TopicPermissionSettings():
            return {"write": entry.write, "read": entry.read}
        case PolicySettings():
            choice = {"pattern": entry.pattern, "apply_to": entry.apply_to, "priority": entry.priority}
            return choice | {"definition": definition_of(entry)}
    return {}


def encode(entry: Entry) -> str:
    secret = {"password_hash": entry.password_hash} if isinstance(entry, UserSettings) else {}
    return json.dumps(facts_of(entry) | secret)


def decode(key: Key, text: str) -> Entry:
    """Raises ValueError."""
    try:
        facts = json.loads(text)
        facts |= {name: tuple(facts[name]) for name in ("tags", "nodes") if name in facts}
        if key.kind == VHOST:
            return VhostSettings(key.vhost, **facts)
        if key.kind == USER:
            return UserSettings(key.name, stored=True, **facts)
        if key.kind == PERMISSION:
            return PermissionSettings(key.vhost, **facts)
        if key.kind == TOPIC:
            return TopicPermissionSettings(key.exchange, key.vhost, **facts)
        return policy_from(key.vhost, key.name, **facts) if key.kind == POLICY else Closed()
    except (TypeError, KeyError, AttributeError) as error:
        raise ValueError("it is no entry") from error
