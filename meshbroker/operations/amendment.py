"""Changes to the catalog that take effect together or not at all, and the rules that they must keep."""

from dataclasses import replace
from typing import Final

from meshbroker.auth.access import Access
from meshbroker.config.errors import BadValue
from meshbroker.config.patterns import MATCH_ANYTHING
from meshbroker.config.sharing import GUEST
from meshbroker.config.stored.entries import (
    CLOSED_KEY,
    PERMISSION,
    POLICY,
    RIGHTS,
    USER,
    VHOST,
    Closed,
    Entries,
    Entry,
    Key,
    facts_of,
)
from meshbroker.config.stored.merging import GUEST_KEY
from meshbroker.config.topology import PolicySettings, VhostSettings
from meshbroker.config.users import EVERY_VHOST, PermissionSettings, UserSettings
from meshbroker.operations.catalog import Edition
from meshbroker.wire.values.errors import AmqpError, Code, Refusal

MOST_POLICIES: Final = 2000  # in one virtual host: each is tried on every name there


class Amendment:
    """`user` is who asks. Nothing changes until the node takes its `edition`."""

    def __init__(self, base: Edition, user: str) -> None:
        self.base = base
        self.user = user
        self._stored: Entries = dict(base.stored)
        self._fixed: Entries = base.fixed
        self._fixed_is_stale = False

    def get(self, key: Key) -> Entry | None:
        if key in self._stored:
            return self._stored[key]
        return self._of_file(key) or self.base.merger.defaults(self._stored).get(key)

    def put(self, key: Key, entry: Entry) -> bool:
        """Returns whether it is new. To repeat what the file says is no change."""
        was = self.get(key)
        if key.kind not in (VHOST, USER):
            self._require(Key(VHOST, key.vhost))
        if key.kind in RIGHTS:
            self._require(Key(USER, "", key.name))
        if was is not None and key not in self._stored and _says_the_same(entry, was):
            return False
        self._refuse_fixed(key)
        if isinstance(entry, UserSettings):
            if was is not None and key not in self._stored:
                if entry.secret is not None and list(entry.tags) == ["administrator"]:
                    return False  # RabbitMQ's own guest, which must not take away the tags that links need
                self._close()
            entry = replace(entry, secret=None)
        self._stored[key] = entry
        if key.kind == VHOST and was is None:
            self._begin_vhost(key.vhost)
        return was is None

    def delete(self, key: Key) -> None:
        """With all that belongs to it."""
        if self.get(key) is None:
            raise AmqpError(Code.NOT_FOUND, f"{key.describe()} does not exist")
        self._refuse_fixed(key)
        if key in self.base.merger.defaults(self._stored):
            if key != GUEST_KEY:
                raise Refusal(
                    f"{key.describe()} comes with a file that has no users; narrow it, or delete guest"
                )
            self._close()
        self._stored.pop(key, None)
        if key.kind == VHOST:
            self._stored = {each: entry for each, entry in self._stored.items() if each.vhost != key.vhost}
            self._fixed_is_stale = True
        elif key.kind == USER:
            for each in [each for each in self._stored if each.name == key.name and each.kind in RIGHTS]:
                del self._stored[each]

    def edition(self) -> Edition:
        counts: dict[str, int] = {}
        for key in self._stored:
            if key.kind == POLICY:
                counts[key.vhost] = counts.get(key.vhost, 0) + 1
                if counts[key.vhost] > MOST_POLICIES:
                    raise Refusal(f"vhost '{key.vhost}' may have at most {MOST_POLICIES} stored policies")
        stored = dict(self._stored)
        if self.base.file.users and any(key.kind == USER for key in stored):
            stored.setdefault(CLOSED_KEY, Closed())
        try:
            return Edition(self.base.merger, stored)
        except BadValue as error:
            raise Refusal(f"after this change, {error}") from None

    def _of_file(self, key: Key) -> Entry | None:
        if self._fixed_is_stale and key.kind in RIGHTS:
            self._fixed, self._fixed_is_stale = self.base.merger.fixed(self._stored), False
        return self._fixed.get(key)

    def _require(self, key: Key) -> None:
        if self.get(key) is None:
            raise Refusal(f"{key.describe()} does not exist")

    def _refuse_fixed(self, key: Key) -> None:
        if self._of_file(key) is None:
            return
        if key.kind == VHOST and key.vhost == "/":
            raise Refusal(
                "vhost '/' always exists, and its settings are the config file's; change them there"
            )
        raise Refusal(
            f"{key.describe()} is defined in the config file; change it there, and run `meshbroker reload`"
        )

    def _begin_vhost(self, name: str) -> None:
        """As in RabbitMQ, its maker may use it. So may `guest`, which an open node's links log in as."""
        if name == EVERY_VHOST:
            raise Refusal("a vhost cannot be called *, which the config file uses for all of them")
        self._fixed_is_stale = True
        shared = [user for user, _ in self.base.file.shared_grants]
        for user in [self.user, GUEST] if self.base.merger.defaults(self._stored) else [self.user]:
            if user not in shared and self.get(Key(USER, "", user)) is not None:
                self._stored.setdefault(
                    Key(PERMISSION, name, user), PermissionSettings(name, ".*", ".*", ".*")
                )

    def _close(self) -> None:
        """`guest` becomes a stored user like any other."""
        self._stored = self.base.merger.defaults(self._stored) | self._stored
        self._stored[CLOSED_KEY] = Closed()


def require_policy_rights(access: Access, old: Entry | None, new: Entry | None) -> None:
    """Of one who is no administrator. A pattern may match any name, so it takes rights to all of them."""
    for policy in (old, new):
        if isinstance(policy, PolicySettings) and (
            policy.federated is not None or policy.lend_to is not None
        ):
            raise AmqpError(
                Code.ACCESS_REFUSED,
                f"user '{access.user}' needs the tag administrator for a policy on what may cross a link",
            )
    if not isinstance(new, PolicySettings):
        return
    ways_out = [new.dead_letter_exchange, new.dead_letter_routing_key, new.alternate_exchange]
    rights = access.permissions
    free = rights.read in MATCH_ANYTHING and rights.write in MATCH_ANYTHING
    if any(each is not None for each in ways_out) and (not free or access.limits_topics or access.nodes):
        raise AmqpError(
            Code.ACCESS_REFUSED,
            f"user '{access.user}' needs to read and write everything in vhost '{access.vhost}' "
            "for a policy that sends messages elsewhere",
        )


def _says_the_same(new: Entry, old: Entry) -> bool:
    """What a request leaves out of a virtual host or a user is no difference, as an export has no secret."""
    if isinstance(new, VhostSettings) and isinstance(old, VhostSettings):
        return (
            new.default_queue_type in (None, old.default_queue_type or "classic")
            and new.default_delivery_limit == old.default_delivery_limit
            and new.description in ("", old.description, "Default virtual host")
            and (not new.tags or set(new.tags) == set(old.tags))
        )
    if isinstance(new, UserSettings) and isinstance(old, UserSettings):
        return (
            set(new.tags) == set(old.tags)
            and set(new.nodes) == set(old.nodes)
            and (new.secret is not None or new.password_hash in (None, old.password_hash))
        )
    return facts_of(new) == facts_of(old)
