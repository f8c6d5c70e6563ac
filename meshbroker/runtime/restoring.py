"""Puts a backup in the place of a stopped node's store, and keeps that store.

The backup is copied and checked in a scratch folder first, so a refusal changes nothing.
"""

import fcntl
import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from meshbroker.broker.storage import definitions
from meshbroker.config.os_errors import in_words
from meshbroker.dialing.marks import FORGOTTEN_NODE, MARK_KINDS
from meshbroker.federation.exchanges.buffer import BUFFER_KIND
from meshbroker.federation.retirement import RETIREMENT_KIND
from meshbroker.runtime import backups, data_folder
from meshbroker.runtime.salvage import LOCKED_BYTES, salvage
from meshbroker.store import copying
from meshbroker.store.blocks import JOURNAL_AT, MAGIC, NO_LOG
from meshbroker.store.disk import sync
from meshbroker.store.folder_lock import locked
from meshbroker.store.interface import BackupError, Changes, CommitError, StoreError
from meshbroker.store.payloads import payload_files
from meshbroker.store.remains import log_of, reading
from meshbroker.store.rows import UNFINISHED, Copyable, Row
from meshbroker.store.sqlite import FILE_NAME, UNFINISHED_RESTORE, SqliteStore
from meshbroker.store.sqlite_file import write_file
from meshbroker.wire.values.tables import encode_table

_SCRATCH = ".restoring"
_CHUNK_BYTES = 8 << 20

Definitions = dict[bytes, bytes]


@dataclass
class Restored:
    taken_at: int | None = None
    kept: Path | None = None  # the folder with the store that was replaced
    buffers_for: list[str] = field(default_factory=list)  # the nodes that copies will pile up for
    lost: int = 0  # to damage
    notes: list[str] = field(default_factory=list)


class Restore:
    """`progress` is told what is being done, as often as can be."""

    def __init__(self, file: Path, node: str, folder: Path, progress: Callable[[str], None]) -> None:
        self.takes_foreign = False
        self.salvages = False
        self._file = file
        self._node = node
        self._folder = folder
        self._progress = progress
        self._scratch = folder / _SCRATCH
        self._copy = self._scratch / "backup" / FILE_NAME
        self._outcome = Restored()

    def into_folder(self) -> Restored:
        """The old store waits in a folder whose name keeps any node from starting, until all is done."""
        store, aside = self._folder / FILE_NAME, self._folder / UNFINISHED_RESTORE
        with self._working():
            _require_at_rest(store, f"the data folder {self._folder} is in use; stop its node first")
            self._fetch()
            if aside.exists():
                _move_aside(store, aside)
            self._adapt(_readable_definitions(aside / FILE_NAME if aside.exists() else store))
            aside.mkdir(mode=0o700, exist_ok=True)
            sync(self._folder)
            _move_aside(store, aside)
            self._hand_to_owner(self._copy)
            sync(self._copy)
            self._copy.replace(store)
            sync(self._folder)
            self._keep(aside)
        return self._outcome

    def into_database(self, database: Copyable) -> Restored:
        """The caller holds its lock."""
        with self._working():
            self._fetch()
            present: Definitions = dict(database.rows("definitions"))
            self._adapt(_readable(present.items()))
            if present and UNFINISHED not in present:  # or else the run that was interrupted has kept it
                self._progress("keeping what the database holds")
                dump = self._scratch / "replaced" / FILE_NAME
                dump.parent.mkdir(mode=0o700)
                dump.touch(mode=0o600)
                write_file(dump, database.rows)
                backups.label(dump, self._node)
                sync(dump)
                sync(dump.parent)
                self._keep(dump.parent)
            with closing(SqliteStore(self._copy.parent)) as source:
                database.commit(Changes({UNFINISHED: b""}))
                copying.copy(source, database, lambda: self._progress("writing to the database"))
        return self._outcome

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with ExitStack() as stack:
                data_folder.create(self._folder)
                stack.enter_context(locked(self._folder))
                shutil.rmtree(self._scratch, ignore_errors=True)
                stack.callback(shutil.rmtree, self._scratch, ignore_errors=True)
                self._scratch.mkdir(mode=0o700)
                self._copy.parent.mkdir()
                yield
        except OSError as error:
            raise StoreError(f"cannot use {error.filename or self._folder}: {in_words(error)}") from error
        except (BackupError, CommitError) as error:
            raise StoreError(str(error)) from error

    def _fetch(self) -> None:
        file = self._file
        if not file.is_file():
            raise StoreError(f"there is no file {file}")
        _require_at_rest(file, f"{file} is a running node's store; take a backup of that node")
        with file.open("rb") as stream:
            header = stream.read(JOURNAL_AT + 1)
        if not self.salvages and not header.startswith(MAGIC):
            raise StoreError(f"{file} is not a backup; nothing has changed")
        self._copy_in(file, self._copy)
        if log_of(file).exists():  # as in the folder that an earlier restore has kept
            if header[JOURNAL_AT:] == NO_LOG:
                self._outcome.notes.append(f"ignored {log_of(file)}: a backup has no log")
            else:
                self._copy_in(log_of(file), log_of(self._copy))
        if self.salvages:
            self._progress(f"salvaging {file}")
            report = salvage(self._copy.parent, self._scratch / "salvaged", "/", original=file)
            self._copy = self._scratch / "salvaged" / FILE_NAME
            self._outcome.lost = report.lost.total()
            self._outcome.notes += report.notes
            return
        try:
            backups.verify(self._copy, file, lambda: self._progress(f"checking {file}"))
        except backups.Unsound as error:
            raise StoreError(
                f"{file} is damaged, or not a backup: {error}; nothing has changed. "
                "Use another, or take what is readable with --salvage"
            ) from None

    def _copy_in(self, source: Path, target: Path) -> None:
        target.touch(mode=0o600)
        size_bytes = source.stat().st_size
        with source.open("rb") as reader, target.open("wb") as writer:
            while chunk := reader.read(_CHUNK_BYTES):
                writer.write(chunk)
                self._progress(f"copying {source}: {100 * writer.tell() // max(size_bytes, 1)}%")

    def _adapt(self, present: Definitions) -> None:
        """Give the copy what must not go back in time, from the store that it replaces."""
        with closing(SqliteStore(self._copy.parent)) as store:
            stored = store.load().definitions
            record, label = backups.node_record(stored), backups.label_in(stored)
            later = backups.node_record(present)
            is_same = record.get("store_id") == later.get("store_id")
            if not self.takes_foreign:
                self._require_own(label, is_same or not later)
            self._outcome.taken_at = label.get("taken_at")

            changes: dict[bytes, bytes | None] = {backups.LABEL_KEY: None}
            # Whatever it holds may have been delivered since.
            record["running"] = True
            if is_same:
                # Upstreams refuse a boot that is older than one they have seen.
                for name in ("boots", "page_limit"):
                    record[name] = max(record.get(name, 0), later.get(name, 0))
                changes |= dict.fromkeys(_of_kinds(stored, *MARK_KINDS))
            changes |= {key: present[key] for key in _of_kinds(present, *MARK_KINDS)}
            for key, fields in _of_kinds(stored, RETIREMENT_KIND).items():  # it may have been undone since
                changes[key] = None
                self._outcome.notes.append(
                    f"it was retiring to {fields['heir']}, and now serves; to go on, run `meshbroker retire`"
                )
            record.pop("kind", None)
            changes[definitions.NODE_KEY] = encode_table(record)
            store.commit(Changes(changes))
            stored = store.load().definitions
        if log_of(self._copy).exists():
            raise StoreError(f"there is not enough room in {self._folder}; nothing has changed")
        borrowers = {each["borrower"] for each in _of_kinds(stored, BUFFER_KIND).values()}
        forgotten = {each["name"] for each in _of_kinds(stored, FORGOTTEN_NODE).values()}
        self._outcome.buffers_for = sorted(borrowers - forgotten)

    def _require_own(self, label: dict[str, Any], fits: bool) -> None:
        if label and label["node"] != self._node:
            what = f"is a backup of node {label['node']}, not of {self._node}"
        elif not label and not fits:
            what = f"names no node, and is not from the store that {self._node} has now"
        else:
            return
        raise StoreError(f"{self._file} {what}; nothing has changed. If it is meant, add --force")

    def _keep(self, folder: Path) -> None:
        if any(folder.iterdir()):
            name = time.strftime("replaced-%Y%m%d-%H%M%S", time.gmtime())
            paths = (self._folder / f"{name}{f'-{n}' if n else ''}" for n in itertools.count())
            self._hand_to_owner(folder, *folder.iterdir())
            self._outcome.kept = folder.rename(next(path for path in paths if not path.exists()))
        else:
            folder.rmdir()
        sync(self._folder)

    def _hand_to_owner(self, *paths: Path) -> None:
        """The node could not read what root has left it."""
        if os.geteuid() == 0:
            owner = self._folder.stat()
            for path in paths:
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _require_at_rest(store: Path, otherwise: str) -> None:
    with suppress(FileNotFoundError), store.open("rb") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, *LOCKED_BYTES)
        except (BlockingIOError, PermissionError):
            raise StoreError(otherwise) from None


def _move_aside(store: Path, aside: Path) -> None:
    """The store goes last. So once it is there, one that has taken its place is an interrupted run's."""
    for path in (store.with_name(f"{store.name}-shm"), *payload_files(store).values(), log_of(store), store):
        if path.exists() and not (aside / path.name).exists():
            path.rename(aside / path.name)
        path.unlink(missing_ok=True)
    sync(aside)
    sync(store.parent)


def _readable_definitions(store: Path) -> Definitions:
    """It may be damaged, and is not changed."""
    try:
        with store.open("rb") as file, reading(store, file.fileno(), past_errors=True) as blocks:
            return _readable(blocks.rows("definitions"))
    except FileNotFoundError:
        return {}


def _readable(rows: Iterable[Row]) -> Definitions:
    found = {}
    for key, value in rows:
        with suppress(StoreError):
            definitions.read(key, value)
            found[key] = value
    return found


def _of_kinds(stored: Definitions, *kinds: str) -> dict[bytes, dict[str, Any]]:
    read = {key: definitions.read(key, value) for key, value in stored.items()}
    return {key: fields for key, fields in read.items() if fields["kind"] in kinds}
