"""How two settings differ, and which of that a running node can follow. No value is ever quoted."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

from meshbroker.config.errors import BadValue, ConfigError
from meshbroker.config.settings import Settings
from meshbroker.config.topology import BindingSettings, VhostSettings
from meshbroker.config.users import UserSettings

# The arrays of tables, and what an item of each is called. Any other table is read once, at the start.
_RELOADED = {
    "vhosts": "vhost",
    "users": "user",
    "exchanges": "exchange",
    "queues": "queue",
    "bindings": "binding",
    "policies": "policy",
    "upstreams": "upstream",
    "routes": "route",
}
_OUTLIVE_THE_FILE = ("vhosts", "exchanges", "queues")


def applicable(running: Settings, wanted: Settings) -> Settings:
    """`wanted`, with the running values of whatever needs a restart."""
    tls = replace(wanted.tls, listen=running.tls.listen) if running.tls and wanted.tls else running.tls
    try:
        followed = (*_RELOADED, "origins", "shared_grants", "shared_upstreams")
        return replace(running, tls=tls, **{key: getattr(wanted, key) for key in followed})
    except BadValue as error:
        raise ConfigError(f"{wanted.source}: until the node restarts, {error}") from None


def needing_restart(running: Settings, wanted: Settings) -> list[str]:
    kept = applicable(running, wanted)
    keys: list[str] = []
    for table in (each.name for each in fields(Settings) if not each.metadata.get("derived")):
        old, new = getattr(kept, table), getattr(wanted, table)
        if old != new:
            keys += [f"{table}.{key}" for key in _differing(old, new)] if old and new else [f"[{table}]"]
    return [f"{key}: needs a restart" for key in keys]


def describe_changes(old: Settings, new: Settings) -> Iterator[str]:
    if old.tls != new.tls:
        yield f"[tls]: changed {', '.join(_differing(old.tls, new.tls))}"
    for table, noun in _RELOADED.items():
        before, after = ({_identity(item): item for item in getattr(each, table)} for each in (old, new))
        for identity, item in before.items():
            if identity not in after:
                kept = " from the file; what it holds is kept" if table in _OUTLIVE_THE_FILE else ""
                yield f"{_label(noun, item)}: removed{kept}"
        for identity, item in after.items():
            if identity not in before:
                yield f"{_label(noun, item)}: added"
            elif item != before[identity]:
                keys = [key.replace("secret", "password") for key in _differing(before[identity], item)]
                yield f"{_label(noun, item)}: changed {', '.join(keys)}"
    # Of two policies with one priority, the first wins.
    if old.policies != new.policies and set(old.policies) == set(new.policies):
        yield "policies: changed order"


def _differing(old: Any, new: Any) -> list[str]:
    return [each.name for each in fields(old) if getattr(old, each.name) != getattr(new, each.name)]


def _identity(item: Any) -> str:
    return repr(item) if isinstance(item, BindingSettings) else _label("", item)


def _label(noun: str, item: Any) -> str:
    vhost = "/" if isinstance(item, UserSettings | VhostSettings) else item.vhost  # these belong to none
    where = "" if vhost == "/" else f" in vhost {vhost!r}"
    if isinstance(item, BindingSettings):
        return f"{noun} of {item.queue or item.exchange!r} to {item.source!r} by {item.routing_key!r}{where}"
    return f"{noun} {item.name!r}{where}"
