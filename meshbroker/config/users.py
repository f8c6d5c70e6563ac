"""The tables that say who may log in, and what each user may do."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from meshbroker.config import checks
from meshbroker.config.errors import BadValue

TAGS = ("administrator", "monitoring", "management", "impersonator", "link", "observer")
_RIGHTS = ("configure", "write", "read")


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
class UserSettings:
    """Once loaded, `secret` holds the password from `password_file` or `password_env`."""

    REFUSED_KEYS: ClassVar[dict[str, str]] = {
        "password": "would leave a password readable in this file; run `meshbroker hash-password` and set "
        "password_hash to what it prints, or use password_file or password_env"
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
    secret: str | None = field(default=None, repr=False, metadata={"derived": True})

    def __post_init__(self) -> None:
        checks.name("name", self.name)
        if not self.name.isprintable():
            raise BadValue("holds a control character; remove it", key="name")
        checks.at_most_one(self, "password_hash", "password_file", "password_env")
        for index, tag in enumerate(self.tags):
            checks.one_of(f"tags[{index}]", tag, TAGS)
        checks.node_patterns("nodes", self.nodes)
        if self.nodes and "link" not in self.tags:
            raise BadValue('is set for a user that may open no link; add "link" to its tags', key="nodes")
        checks.unique("permissions", (("", each.vhost) for each in self.permissions), key="vhost")
        for key in ("vhost", *_RIGHTS):
            if self.permissions and getattr(self, key) is not None:
                raise BadValue("is set beside permissions; move it into a [[users.permissions]]", key=key)
        if not self.grants and (self.vhost is not None or not self.tags):
            raise BadValue('may do nothing; add configure, write and read patterns, such as read = ".*"')

    @property
    def grants(self) -> tuple[PermissionSettings, ...]:
        """The permissions, in whichever form they were written."""
        if self.configure is None and self.write is None and self.read is None:
            return self.permissions
        vhost = "/" if self.vhost is None else self.vhost
        return (PermissionSettings(vhost, self.configure or "", self.write or "", self.read or ""),)
