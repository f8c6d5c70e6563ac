"""The catalog: the file's virtual hosts, users, rights and policies, merged with those in the store."""

from typing import Any

from meshbroker.broker.context import Context
from meshbroker.broker.storage.definitions import key_of
from meshbroker.config.errors import BadValue, ConfigError
from meshbroker.config.settings import Settings
from meshbroker.config.stored import entries
from meshbroker.config.stored.entries import CLOSED, USER, VHOST, Entries, Entry, Key
from meshbroker.config.stored.merging import Merger
from meshbroker.config.users import UserSettings
from meshbroker.log import audit, log
from meshbroker.store.interface import StoreDamaged
from meshbroker.wire.values.tables import encode_table


class Edition:
    """One state of the catalog. It never changes. Raises BadValue."""

    def __init__(self, merger: Merger, stored: Entries) -> None:
        self.merger = merger
        self.file: Settings = merger.file
        self.stored: Entries = stored
        self.fixed: Entries = merger.fixed(stored)
        self.visible: Entries = merger.visible(stored)
        self.settings: Settings = merger.settings(stored, self.visible)

    def source_of(self, key: Key) -> str:
        return "api" if key in self.stored else "file" if key in self.fixed else "default"

    def changed_since(self, earlier: "Edition") -> list[Key]:
        before, after = earlier.stored, self.stored
        return [key for key in before if key not in after] + [
            key for key, entry in after.items() if before.get(key) is not entry and before.get(key) != entry
        ]


class Catalog:
    def __init__(self, context: Context) -> None:
        """It puts the merged settings in the place of the file's."""
        self._journal = context.journal
        self.ticket = 0  # the commit that has the present edition
        stored: Entries = {}
        for kind in entries.KINDS:
            for fields in context.restored.pop(kind, []):
                stored[_key_in(fields)] = read_entry(fields)
        self.now = _with_file(context.settings, stored)
        self._yield_to_file(stored)
        context.settings = self.now.settings

    def with_file(self, file: Settings) -> Edition:
        """Raises ConfigError. Changes nothing."""
        return _with_file(file, self.now.stored)

    def follow_file(self, edition: Edition) -> None:
        earlier, self.now = self.now, edition
        self._yield_to_file(earlier.stored)

    def amend(self, edition: Edition, user: str) -> None:
        earlier, self.now = self.now, edition
        for key in edition.changed_since(earlier):
            self._store(key, earlier.stored.get(key), user)

    def _yield_to_file(self, before: Entries) -> None:
        now = self.now
        for key in [key for key in before if key not in now.stored]:
            cause = "the config file now defines it" if key in now.fixed else "its user or vhost is gone"
            log.warning("%s was made over HTTP, and is removed from the store: %s", key.describe(), cause)
            self._store(key, before[key], "")
        for key in [key for key in now.stored if key not in before]:
            self._store(key, None, "")

    def _store(self, key: Key, was: Entry | None, user: str) -> None:
        entry = self.now.stored.get(key)
        value = None if entry is None else encode_table({"entry": entries.encode(entry)})
        self._journal.define(key_of(key.kind, key.vhost, key.name, exchange=key.exchange), value)
        self.ticket = self._journal.ticket
        _audit(user, key, was, entry)


def read_entry(fields: dict[str, Any]) -> Entry:
    try:
        return entries.decode(_key_in(fields), str(fields["entry"]))
    except ValueError:
        raise StoreDamaged("a definition in the store is damaged") from None


def _key_in(fields: dict[str, Any]) -> Key:
    return Key(fields["kind"], fields["vhost"], fields["name"], fields["exchange"])


def _with_file(file: Settings, stored: Entries) -> Edition:
    merger = Merger(file)
    try:
        return Edition(merger, merger.settled(stored))
    except BadValue as error:
        raise ConfigError(f"{file.source}: together with what was made over HTTP, {error}") from None


def _audit(user: str, key: Key, was: Entry | None, entry: Entry | None) -> None:
    if key.kind == CLOSED:
        audit(user, "close", "login", "guest")
        return
    facts: dict[str, Any] = {} if entry is None else entries.facts_of(entry)
    if key.exchange:
        facts["exchange"] = key.exchange
    if key.kind == USER and isinstance(was, UserSettings) and isinstance(entry, UserSettings):
        facts["new_password"] = was.password_hash != entry.password_hash
    act = "remove" if entry is None else "add" if was is None else "change"
    name, vhost = (key.vhost, "") if key.kind == VHOST else (key.name, key.vhost)
    audit(user, act, key.kind, name, vhost, **facts)
