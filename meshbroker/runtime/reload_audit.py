"""What a reload leaves in the log: who asked for it, and each user's new rights."""

from dataclasses import asdict, fields

from meshbroker.config.settings import Settings
from meshbroker.config.users import UserSettings
from meshbroker.log import audit


def audit_reload(user: str, before: Settings, after: Settings, changes: list[str]) -> None:
    old = {each.name: each for each in before.users}
    for new in after.users:
        was = old.pop(new.name, None)
        if was is None:
            audit(user, "add", "user", new.name, "", **_rights(new))
        elif was != new:
            audit(user, "change", "user", new.name, "", changed=_changed(was, new), **_rights(new))
    for name in old:
        audit(user, "remove", "user", name)
    audit(user, "reload", "config", str(after.source), changes=changes)


def _rights(user: UserSettings) -> dict[str, object]:
    permissions = [asdict(grant) for grant in user.grants]
    return {"tags": list(user.tags), "nodes": list(user.nodes), "permissions": permissions}


def _changed(was: UserSettings, new: UserSettings) -> list[str]:
    """Names alone, as some values are secret."""
    keys = [each.name for each in fields(was) if getattr(was, each.name) != getattr(new, each.name)]
    return list(dict.fromkeys("password" if "password" in key or "secret" in key else key for key in keys))
