"""The tables that say who may log in, and what each user may do."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from meshbroker.config import checks
from meshbroker.config.errors import BadValue

TAGS = ("administrator", "monitoring", "policymaker", "management", "impersonator", "link", "observer")
EVERY_VHOST = "*"
_RIGHTS = ("configure", "write", "read")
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
    permissions: tuple[PermissionSettings, ...] = ()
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
        checks.unique("permissions", (("", each.vhost) for each in self.permissions), key="vhost")
        for key in ("vhost", *_RIGHTS):
            if self.permissions and getattr(self, key) is not None:
                raise BadValue("is set beside permissions; move it into a [[users.permissions]]", key=key)
        if not self.stored:
            self._check_for_slips()

    def _check_for_slips(self) -> None:
        for index, tag in enumerate(self.tags):
            checks.one_of(f"tags[{index}]", tag, TAGS)
        if not self.grants and (self.vhost is not None or not self.tags):
            raise BadValue('may do nothing; add configure, write and read patterns, such as read = ".*"')

    @property
    def grants(self) -> tuple[PermissionSettings, ...]:
        """The permissions, in whichever form they were written."""
        if self.configure is None and self.write is None and self.read is None:
            return self.permissions
        vhost = "/" if self.vhost is None else self.vhost
        return (PermissionSettings(vhost, self.configure or "", self.write or "", self.read or ""),)
