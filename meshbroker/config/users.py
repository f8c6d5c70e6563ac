"""The tables that say who may log in, and what each user may do."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from meshbroker.config import checks
from meshbroker.config.errors import BadValue

TAGS = ("administrator", "monitoring", "policymaker", "management", "impersonator", "link", "observer")
EVERY_VHOST = "*"
_RIGHTS = ("configure", "write", "read")
_TOPIC_RIGHTS = ("write", "read")
_VARIABLE = re.compile(r"\\.|\{(username|vhost)\}", re.DOTALL)  # or an escape, which hides one
_PASSWORD_KEYS = ("password_hash", "password_file", "password_env")


@dataclass(frozen=True)
class PermissionSettings:
    """Regular expressions, searched for in names. An empty one allows nothing."""

    vhost: str = "/"
    configure: str = ""
    write: str = ""
    read: str = ""

    def __post_init__(self) -> None:
        for key in _RIGHTS:
            checks.pattern(key, getattr(self, key))


@dataclass(frozen=True)
class TopicPermissionSettings:
    """Regular expressions, searched for in the routing keys that a user gives one topic exchange."""

    exchange: str
    vhost: str = "/"
    write: str = ""
    read: str = ""

    def __post_init__(self) -> None:
        checks.short_string("exchange", self.exchange)
        for key in _TOPIC_RIGHTS:
            checks.pattern(key, getattr(self, key))


def topic_pattern(text: str, user: str, vhost: str) -> str:
    """With the names filled in as plain text. As in RabbitMQ, an empty one allows only the empty key."""
    names = {"username": user, "vhost": vhost}
    return _VARIABLE.sub(
        lambda each: f"(?:{re.escape(names[each[1]])})" if each[1] else each[0], text or "^$"
    )


@dataclass(frozen=True)
class UserSettings:
    """Once loaded, `secret` holds the password from `password_file` or `password_env`.

    The keys that start with `old_` give a second password, which is valid too.
    """

    REFUSED_KEYS: ClassVar[dict[str, str]] = {
        "password": "would leave a password readable in this file; run `meshbroker hash-password` and set "
        "password_hash to what it prints, or use password_file or password_env",
        "old_password": "would leave a password readable in this file; use old_password_hash, "
        "old_password_file or old_password_env",
    }

    name: str
    password_hash: str | None = field(default=None, repr=False)
    password_file: Path | None = None
    password_env: str | None = None
    tags: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()  # the names that its links may give
    # The short form of one item of `permissions`.
    vhost: str | None = None
    configure: str | None = None
    write: str | None = None
    read: str | None = None
    permissions: tuple[PermissionSettings, ...] | None = None  # empty for a user that is meant to have none
    topic_permissions: tuple[TopicPermissionSettings, ...] = ()
    old_password_hash: str | None = field(default=None, repr=False)
    old_password_file: Path | None = None
    old_password_env: str | None = None
    secret: str | None = field(default=None, repr=False, metadata={"derived": True})
    old_secret: str | None = field(default=None, repr=False, metadata={"derived": True})
    # Made over HTTP, where tags are free text and permissions come in a later request.
    stored: bool = field(default=False, metadata={"derived": True})

    def __post_init__(self) -> None:
        checks.name("name", self.name)
        if not self.name.isprintable():
            raise BadValue("holds a control character; remove it", key="name")
        checks.at_most_one(self, *_PASSWORD_KEYS)
        checks.at_most_one(self, *(f"old_{key}" for key in _PASSWORD_KEYS))
        for key in _PASSWORD_KEYS:
            if getattr(self, f"old_{key}") and not any(getattr(self, each) for each in _PASSWORD_KEYS):
                raise BadValue(f"is set without a new password; add {key}", key=f"old_{key}")
        checks.node_patterns("nodes", self.nodes)
        if self.nodes and "link" not in self.tags:
            raise BadValue('is set for a user that may open no link; add "link" to its tags', key="nodes")
        checks.unique("permissions", (("", each.vhost) for each in self.permissions or ()), key="vhost")
        for key in ("vhost", *_RIGHTS):
            if self.permissions and getattr(self, key) is not None:
                raise BadValue("is set beside permissions; move it into a [[users.permissions]]", key=key)
        self._check_topics()
        if not self.stored:
            self._check_for_slips()

    def _check_topics(self) -> None:
        topics = self.topic_permissions
        checks.unique("topic_permissions", ((each.vhost, each.exchange) for each in topics), key="exchange")
        for grant in self.grants:
            for each in self.topics_in(grant.vhost):
                for key in _TOPIC_RIGHTS:
                    filled_in = topic_pattern(getattr(each, key), self.name, grant.vhost)
                    checks.pattern(f"topic_permissions[{topics.index(each)}].{key}", filled_in)

    def _check_for_slips(self) -> None:
        for index, tag in enumerate(self.tags):
            checks.one_of(f"tags[{index}]", tag, TAGS)
        if not self.grants and (self.vhost is not None or (not self.tags and self.permissions is None)):
            raise BadValue('may do nothing; add configure, write and read patterns, such as read = ".*"')
        vhosts = {each.vhost for each in self.grants}
        for index, each in enumerate(self.topic_permissions):
            checks.name(f"topic_permissions[{index}].exchange", each.exchange)
            if each.vhost not in vhosts and EVERY_VHOST not in (each.vhost, *vhosts):
                raise BadValue(
                    f"is {each.vhost!r}, where this user has no permissions, so it would restrict nothing; "
                    "name the exchange's virtual host",
                    key=f"topic_permissions[{index}].vhost",
                )

    def topics_in(self, vhost: str) -> tuple[TopicPermissionSettings, ...]:
        """One for each exchange. In the file, one that names the virtual host comes before one for all."""
        scopes = (vhost,) if self.stored else (EVERY_VHOST, vhost)
        found = (each for scope in scopes for each in self.topic_permissions if each.vhost == scope)
        return tuple({each.exchange: each for each in found}.values())

    @property
    def grants(self) -> tuple[PermissionSettings, ...]:
        """The permissions, in whichever form they were written."""
        if self.configure is None and self.write is None and self.read is None:
            return self.permissions or ()
        vhost = "/" if self.vhost is None else self.vhost
        return (PermissionSettings(vhost, self.configure or "", self.write or "", self.read or ""),)
