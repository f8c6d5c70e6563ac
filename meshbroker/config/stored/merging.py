"""The file and the stored entries as one `Settings`, which is all that the rest of a node sees."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from meshbroker.config.settings import Settings
from meshbroker.config.sharing import GUEST, guest_of, links_in
from meshbroker.config.stored.entries import (
    CLOSED_KEY,
    PERMISSION,
    POLICY,
    RIGHTS,
    TOPIC,
    USER,
    VHOST,
    Closed,
    Entries,
    Entry,
    Key,
)
from meshbroker.config.stored.policies import StoredPolicy
from meshbroker.config.users import EVERY_VHOST, UserSettings

GUEST_KEY = Key(USER, "", GUEST)


class Merger:
    """For one reading of the file. It remembers its last work, as a write changes little."""

    def __init__(self, file: Settings) -> None:
        self.file = file
        self._own: Entries = dict(_entries_of(file))
        self._fixed = self._own
        self._fixed_for: list[str] = []
        self._guest: Entries = dict(_entries_of_user(guest_of(file)))
        self._users: dict[str, tuple[list[Any], UserSettings]] = {}

    def fixed(self, stored: Entries) -> Entries:
        """What the file defines. What it says of every virtual host holds in the stored ones too."""
        added = [key.vhost for key in stored if key.kind == VHOST and key not in self._own]
        if added != self._fixed_for:
            self._fixed, self._fixed_for = self._own | dict(_shared_with(added, self.file)), added
        return self._fixed

    def defaults(self, stored: Entries) -> Entries:
        """`guest` and its permissions, while the node is open."""
        return {} if self.file.users or CLOSED_KEY in stored else self._guest

    def settled(self, stored: Entries) -> Entries:
        """Without what the file has taken over, or what would pass to a later user or vhost of that name."""
        fixed = self.fixed(stored)
        kept = {key: entry for key, entry in stored.items() if key not in fixed}
        if self.file.users and any(key.kind == USER for key in stored):
            kept[CLOSED_KEY] = Closed()
        users = {key.name for part in (fixed, self.defaults(kept), kept) for key in part if key.kind == USER}
        users -= {key.name for key in stored.keys() - kept.keys() if key.kind == USER}
        return {
            key: entry
            for key, entry in kept.items()
            if key.kind not in RIGHTS or key.name in users
            if key.kind != PERMISSION or Key(VHOST, key.vhost) in fixed or Key(VHOST, key.vhost) in kept
        }

    def visible(self, stored: Entries) -> Entries:
        """The restrictions of a virtual host that has left the file wait for it, as its queues do."""
        every = self.defaults(stored) | self.fixed(stored) | stored
        vhosts = {"", *(key.vhost for key in every if key.kind == VHOST)}
        return {key: entry for key, entry in every.items() if key.vhost in vhosts}

    def settings(self, stored: Entries, visible: Entries) -> Settings:
        """Raises BadValue."""
        file = self.file
        if not stored:
            return file
        users: dict[str, list[Any]] = defaultdict(lambda: [None])  # the user, and then its rights
        vhosts: list[Any] = []
        policies: list[StoredPolicy] = []
        for key, entry in visible.items():
            if key.kind == USER:
                users[key.name][0] = entry
            elif key.kind in RIGHTS:
                users[key.name].append(entry)
            elif key.kind == VHOST and key in stored:
                vhosts.append(entry)
            elif isinstance(entry, StoredPolicy):
                policies.append(entry)
        policies.sort(key=lambda each: each.name)  # the first wins a tie, and a store keeps no order
        self._users = {name: self._joined(name, parts) for name, parts in users.items()}
        return replace(
            file,
            vhosts=(*file.vhosts, *vhosts),
            users=tuple(user for _, user in self._users.values()),
            policies=(*file.policies, *(part for each in policies for part in each.in_force())),
            upstreams=(*file.upstreams, *links_in([each.name for each in vhosts], file)),
            opened=bool(self.defaults(stored)),
            guest_in_file=GUEST_KEY in self._own,
        )

    def _joined(self, name: str, parts: list[Any]) -> tuple[list[Any], UserSettings]:
        known = self._users.get(name)
        if known is not None and known[0] == parts:
            return known
        return parts, replace(
            parts[0],
            **dict.fromkeys(("vhost", "configure", "write", "read")),
            permissions=tuple(each for each in parts[1:] if not hasattr(each, "exchange")),
            topic_permissions=tuple(each for each in parts[1:] if hasattr(each, "exchange")),
            stored=True,
        )


def _entries_of(file: Settings) -> Iterator[tuple[Key, Entry]]:
    for vhost in file.vhosts:
        yield Key(VHOST, vhost.name), vhost
    for user in file.users:
        yield from _entries_of_user(user)
    yield from _topics_in([each.name for each in file.vhosts], file)
    for policy in file.policies:
        yield Key(POLICY, policy.vhost, policy.name), policy


def _entries_of_user(user: UserSettings) -> Iterator[tuple[Key, Entry]]:
    yield Key(USER, "", user.name), user
    for grant in user.grants:
        yield Key(PERMISSION, grant.vhost, user.name), grant


def _shared_with(vhosts: list[str], file: Settings) -> Iterator[tuple[Key, Entry]]:
    for user, grant in file.shared_grants:
        for vhost in vhosts:
            yield Key(PERMISSION, vhost, user), replace(grant, vhost=vhost)
    yield from _topics_in(vhosts, file)


def _topics_in(vhosts: list[str], file: Settings) -> Iterator[tuple[Key, Entry]]:
    for user in file.users:
        named = {each.vhost for each in user.topic_permissions}
        for vhost in vhosts if named else ():
            for topic in user.topics_in(vhost) if named & {vhost, EVERY_VHOST} else ():
                yield Key(TOPIC, vhost, user.name, topic.exchange), replace(topic, vhost=vhost)
