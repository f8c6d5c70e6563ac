"""What an operator may ask of a running node's process."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from random import SystemRandom
from typing import TypeVar

import trio

from meshbroker.config.changes import applicable, describe_changes, needing_restart
from meshbroker.config.errors import ConfigError
from meshbroker.config.load import load
from meshbroker.config.os_errors import in_words
from meshbroker.config.settings import Settings
from meshbroker.exchanges.installed import Installed
from meshbroker.log import log
from meshbroker.manage.backend.certificates import CertificateFile
from meshbroker.node import Node
from meshbroker.runtime.backups import label
from meshbroker.runtime.driver import Driver
from meshbroker.runtime.net.certificates import Contexts
from meshbroker.runtime.net.validity import require_valid
from meshbroker.runtime.reload_audit import audit_reload
from meshbroker.store.interface import BackupError, Snapshot
from meshbroker.store.payloads import payload_files
from meshbroker.store.remains import log_of
from meshbroker.store.sqlite import FILE_NAME

Result = TypeVar("Result")


class Controls:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._context = driver.node.context
        self._catalog = driver.node.catalog
        self._reloading = trio.Lock()
        self._copying = trio.Lock()
        self._hashing = trio.CapacityLimiter(1)

    def certificate_files(self) -> list[CertificateFile]:
        """As they were when last loaded, which is what peers see."""
        return self._driver.contexts.files

    async def reload(self, user: str = "") -> list[str]:
        """Read the file again. Returns what changed, and what needs a restart.

        A bad file raises ConfigError and changes nothing.
        """
        async with self._reloading:
            before = self._catalog.now.file
            try:
                changes = await self._reload()
            except ConfigError as error:
                log.error("reload refused, and nothing has changed: %s", error)
                raise
            audit_reload(user, before, self._catalog.now.file, changes)
        for change in changes:
            log.info("reload: %s", change)
        log.info("reloaded %s%s", self._context.settings.source, "" if changes else ": no changes")
        return changes

    async def try_reload(self) -> list[str]:
        """What `reload` would return or raise now. Nothing changes."""
        async with self._reloading:
            return await self._reload(dry_run=True)

    async def backup(self, path: Path) -> None:
        """Write a copy of the store that holds all that is confirmed so far, or raise BackupError.

        The file is private, and appears whole or not at all.
        """
        async with self._copying:
            try:
                await self._backup(path)
            except OSError as error:
                raise BackupError(f"cannot write the backup {path}: {in_words(error)}") from error

    async def hashing(self, work: Callable[[], Result]) -> Result:
        """Work on a new password. One at a time, so that logins keep their share of the cores."""
        return await trio.to_thread.run_sync(work, limiter=self._hashing)

    async def _reload(self, dry_run: bool = False) -> list[str]:
        driver = self._driver
        settings, contexts, changes = await trio.to_thread.run_sync(
            prepare_reload, self._catalog.now.file, driver.contexts, abandon_on_cancel=True
        )
        driver.node.check(settings)
        if not dry_run:
            driver.contexts = contexts
            driver.turn(driver.node.reconfigure, settings)
        return changes

    async def _backup(self, path: Path) -> None:
        store = self._context.settings.node.data_dir.resolve() / FILE_NAME
        if path.resolve() in (store, log_of(store), *payload_files(store).values()):
            raise BackupError(f"cannot write the backup {path}: that is the store itself")
        handle, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        partial = Path(name)
        try:
            await self._driver.store_thread.backup(partial)
            # Not on the store's thread, where it would hold up every confirm.
            await trio.to_thread.run_sync(label, partial, self._context.name)
            await trio.to_thread.run_sync(os.fsync, handle)
            await trio.to_thread.run_sync(partial.replace, path)
        finally:
            os.close(handle)
            partial.unlink(missing_ok=True)


def rehearse(settings: Settings) -> None:
    """Raise ConfigError for the mistakes that only a broker can see."""
    Node(settings, Snapshot(), time.time(), SystemRandom(), Installed(settings).find)


def prepare_reload(running: Settings, old_contexts: Contexts) -> tuple[Settings, Contexts, list[str]]:
    """All that can be done without the running node, and so off its thread."""
    if running.source is None:
        raise ConfigError("this node was started without a file, so there is none to read again")
    wanted = load(running.source)
    contexts = Contexts(wanted)
    require_valid(contexts.files, wanted.source)
    rehearse(wanted)
    settings = applicable(running, wanted)
    contexts.keep_listeners_of(old_contexts)
    renewed = [f"certificate file {path}: changed" for path in contexts.changed_since(old_contexts)]
    changes = [*describe_changes(running, settings), *renewed, *needing_restart(running, wanted)]
    return settings, contexts, changes
