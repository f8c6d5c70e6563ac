"""Copies what is readable of a stopped node's store into a new one that a node can start on."""

import fcntl
import os
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.names import DELAY_PREFIX
from meshbroker.broker.definitions import queue_value
from meshbroker.broker.delays.exchange import DELAY_KIND
from meshbroker.broker.delays.timetable import timetable_of
from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.queues.queue import KEPT_BIT
from meshbroker.broker.storage import definitions
from meshbroker.broker.storage.bodies import FIRST_PIECE, piece_ids
from meshbroker.broker.storage.page import SLOT_MASK
from meshbroker.broker.storage.records import RecordReader
from meshbroker.broker.storage.states import DURABLE, NO_STATE, SETTLED, State, decode_state
from meshbroker.broker.transactions import STAGED_BIT, STAGED_KIND
from meshbroker.config.stored.entries import KINDS as ENTRY_KINDS
from meshbroker.dialing.marks import MARK_KINDS
from meshbroker.federation.exchanges.buffer import BUFFER_KIND, TAP_KIND
from meshbroker.operations.catalog import read_entry
from meshbroker.runtime.backups import LABEL_KIND
from meshbroker.store.blocks import Blocks
from meshbroker.store.disk import sync
from meshbroker.store.folder_lock import locked
from meshbroker.store.formats import check_format, is_plausible
from meshbroker.store.interface import BackupError, Changes, CommitError, StoreDamaged, StoreError
from meshbroker.store.payloads import PayloadReader
from meshbroker.store.remains import Remains, log_of, reading
from meshbroker.store.rows import Row
from meshbroker.store.sqlite import FILE_NAME, SqliteStore
from meshbroker.store.sqlite_file import write_file
from meshbroker.wire.values.tables import decode_table, encode_table

UNPLACED = ""  # in place of a queue, for what committed transactions have yet to place

LOCKED_BYTES = (512, 1 << 30)  # how many SQLite locks, and where
_UNKNOWN = -1  # in place of the key of a page whose state is lost

Fields = dict[str, Any]

# Definitions have no checksum. These are the fields that a start cannot do without, by kind.
_NEEDED = {
    "node": "",
    LABEL_KIND: "",
    "queue": "vhost name id auto_delete arguments",
    "exchange": "vhost name type auto_delete internal arguments",
    "binding": "vhost source key arguments",
    "transaction": "vhost name",
    "delay": "vhost name id",
    "loans": "vhost name bound in_doubt borrowers",
    "buffer": "vhost name borrower user token max_hops",
    "tap": "vhost name interest hops",
    "seen": "vhost name serial marks",
    "seal": "vhost key",
    **dict.fromkeys(MARK_KINDS, "vhost name"),
    **dict.fromkeys(ENTRY_KINDS, "vhost name exchange entry"),
    "upstream": "vhost name token places",
    "retirement": "heir left",
    "transfer": "vhost name store_id through",
    "mirror": "vhost name exchange",
    "reply route": "vhost name qualifier ways serial",
    "reply right": "vhost name qualifier ways serial",
    "reply dispute": "vhost name qualifier ways serial",
    "standoff": "vhost name queue reason length wary max_message_bytes",
    "standoff sample": "vhost name queue message routing_key returns",
}
_TYPES = {"id": int} | dict.fromkeys(["kind", "vhost", "name", "source", "queue", "exchange"], str)


@dataclass
class Report:
    """Messages are counted by vhost and queue."""

    copied: Counter[tuple[str, str]] = field(default_factory=Counter)
    lost: Counter[tuple[str, str]] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)  # all else that is not as it was


def salvage(source: Path, target: Path, vhost: str, original: Path | None = None) -> Report:
    """Both are data folders. Messages whose queue is not known go to new queues in `vhost`.

    If the source is a copy of the SQLite file `original`, the payload files are beside that.
    """
    path = source / FILE_NAME
    if target.resolve().is_relative_to(source.resolve()):
        raise StoreError(f"{target} is in the data folder; name a folder outside it with --to")
    try:
        with path.open("rb") as file, ExitStack() as stack:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, *LOCKED_BYTES)
                stack.enter_context(locked(source))
            except (BlockingIOError, PermissionError, StoreError):
                raise StoreError(f"the data folder {source} is in use; stop its node first") from None
            target.mkdir(mode=0o700, parents=True, exist_ok=True)
            if any(target.iterdir()):
                raise StoreError(f"{target} is not empty; name a new folder with --to")
            with tempfile.TemporaryDirectory(prefix="unfinished-", dir=target) as scratch:
                copy = Path(scratch, FILE_NAME)
                copy.touch(mode=0o600)
                with reading(path, file.fileno(), past_errors=True) as blocks:
                    if is_plausible(blocks.version):
                        check_format(blocks.version, path)
                    payloads = stack.enter_context(closing(PayloadReader(original or path, past_errors=True)))
                    work = _Salvage(blocks, payloads, vhost)
                    write_file(copy, work.rows)
                if not work.known and not work.remains.pages:
                    raise StoreError(f"nothing in {path} is readable; restore a backup")
                with closing(SqliteStore(copy.parent)) as store:
                    work.make_whole(store)
                if log_of(copy).exists():
                    raise StoreError(f"there is not enough room in {target}")
                sync(copy)
                os.rename(copy, target / FILE_NAME)
            sync(target)
    except OSError as error:
        raise StoreError(f"cannot use {error.filename or target}: {error.strerror}") from error
    except (BackupError, CommitError) as error:
        raise StoreError(str(error)) from error
    return work.report


class _Salvage:
    def __init__(self, blocks: Blocks, payloads: PayloadReader, vhost: str) -> None:
        self.report = Report()
        self.remains = Remains(blocks, payloads=payloads)
        self.known: dict[bytes, Fields] = {}
        self._blocks = blocks
        self._payloads = payloads
        self._faults = blocks.faults
        self._vhost = vhost
        self._changes = Changes()

    def rows(self, table: str) -> Iterator[Row]:
        for row in self.remains.rows(table):
            if table == "definitions":
                try:
                    fields = self.known[row[0]] = _read_definition(*row)
                except StoreError:
                    self._faults[table] += 1
                    continue
                if fields["kind"] not in _NEEDED:  # a node ignores it, so it can stay
                    self._faults[table] += 1
            elif table == "pages" and zlib.crc32(row[2]) != row[1]:
                self._faults[table] += 1
                continue
            yield row

    def make_whole(self, store: SqliteStore) -> None:
        """A node would not start on a definition that names a lost one, and drops pages without a queue."""
        notes, faults = self.report.notes, self._faults
        if self._blocks.read_errors or self._payloads.read_errors:
            notes.append("the disk failed some reads; if that may pass, salvage again later")
        if not is_plausible(self._blocks.version):
            notes.append("the store's format number is damaged; it was read as this meshbroker's format")
        if self._blocks.log_broken:
            notes.append("the store's log is damaged; any commits that this cost are not counted here")
        if faults["definitions"]:
            notes.append("some definitions are unreadable; check the queues, exchanges and bindings")
        self._drop_dangling()  # a name may be damaged and still readable
        if faults["pages"]:
            notes.append("some pages' states are unreadable; more may be lost than is counted here")
        if faults["definitions"] or faults["pages"] or self._blocks.log_broken:
            self._flag_redelivered(store)
        self._count_and_house(store)
        store.commit(self._changes)
        store.checkpoint()

    def _drop_dangling(self) -> None:
        have = {(each["kind"], each.get("vhost"), each.get("name")) for each in self.known.values()}
        for key, each in self.known.items():
            if each["kind"] == "binding":
                kind = "queue" if "queue" in each else "exchange"
                what = f"the binding of {kind} {each[kind]!r} to {each['source']!r} with key {each['key']!r}"
                needs = [("exchange", each["source"]), (kind, each[kind])]
            elif each["kind"] == TAP_KIND:
                what, needs = f"a link's binding to {each['name']!r}", [(BUFFER_KIND, each["name"])]
            else:
                continue
            for kind, name in needs:
                is_standard = kind == "exchange" and _is_standard(name)
                if not is_standard and (kind, each["vhost"], name) not in have:
                    self._changes.definitions[key] = None
                    self.report.notes.append(f"vhost {each['vhost']!r}: {name!r} is lost, and with it {what}")
                    break

    def _flag_redelivered(self, store: SqliteStore) -> None:
        """As after a crash, since it is no longer known what was delivered."""
        record = store.load().definitions.get(definitions.NODE_KEY)
        fields = decode_table(record) if record else {}
        self._changes.definitions[definitions.NODE_KEY] = encode_table(fields | {"running": True})

    def _count_and_house(self, store: SqliteStore) -> None:
        states = {page: decode_state(state) for page, state in store.load().states}
        keys = {page: state.key for page, state in states.items() if state.key}
        if self._faults["pages"]:
            stateless = self.remains.pages - states.keys()
            keys |= {page: _UNKNOWN for page in stateless if page < FIRST_PIECE}
            self._changes.states += [(page, NO_STATE) for page in stateless if page >= FIRST_PIECE]
        owners = self._owners() | self._delays(set(keys.values()))
        last_id = max([0, *[key & ~KEPT_BIT for key in [*owners, *keys.values()] if 0 < key < STAGED_BIT]])
        new_ids: dict[int, int] = {}
        for page, key in sorted(keys.items()):
            payloads = store.read(page).payloads
            slots = _unsettled_slots(states[page]) if page in states else None
            state = self._readable(payloads, slots)
            found = _unsettled_slots(state)
            slots = found if slots is None else slots
            if key in owners:
                self._settle_broken_bodies(page, states[page])
            elif not slots or (key != _UNKNOWN and not self._faults["definitions"]):
                continue  # a transient queue's, or that of a transaction that never committed
            else:
                if key not in new_ids:
                    new_ids[key] = last_id = last_id + 1
                    owners[last_id] = self._add_queue(last_id, key)
                key = state.key = new_ids[key]
                self._changes.states.append((page, state.encode()))
            self.report.copied[owners[key]] += len(found)
            self.report.lost[owners[key]] += len(slots) - len(found)

    def _owners(self) -> dict[int, tuple[str, str]]:
        """By the key of a backlog, under what the report counts it."""
        owners = {}
        for each in self.known.values():
            if each["kind"] == "queue":
                owners[each["id"]] = owners[each["id"] | KEPT_BIT] = each["vhost"], each["name"]
            elif each["kind"] == STAGED_KIND:
                owners[int(each["name"]) | STAGED_BIT] = each["vhost"], UNPLACED
        return owners

    def _delays(self, keys: set[int]) -> dict[int, tuple[str, str]]:
        """The same for those of the keys that are a delayed exchange's."""
        known = self.known.values()
        exchanges = {(each["vhost"], each["name"]) for each in known if each["kind"] == "exchange"}
        by_number = {
            each["id"]: (each["vhost"], DELAY_PREFIX + each["name"])
            for each in known
            if each["kind"] == DELAY_KIND
            and (_is_standard(each["name"]) or (each["vhost"], each["name"]) in exchanges)
        }
        return {key: by_number[timetable_of(key)] for key in keys if timetable_of(key) in by_number}

    def _is_whole(self, first_piece: int, size_bytes: int) -> bool:
        return self.remains.pages.issuperset(piece_ids(first_piece, size_bytes))

    def _settle_broken_bodies(self, page: int, state: State) -> None:
        """A node would only find out halfway through a delivery, which costs the consumer its connection."""
        broken = [each for each in state.bodies if not self._is_whole(*each[1:])]
        if not broken:
            return
        marks = bytearray(state.marks)
        for slot, _, size_bytes in broken:
            marks[slot] = SETTLED
            state.body_bytes -= size_bytes
        state.marks = bytes(marks)
        state.bodies = [each for each in state.bodies if each not in broken]
        self._changes.states.append((page, state.encode() if DURABLE in marks else NO_STATE))

    def _readable(self, payloads: list[bytes], slots: set[int] | None) -> State:
        """The state of a page with all the whole messages that these hold, or with those in `slots`."""
        state, found = State(0, 0, b""), set()
        for payload in payloads:
            state.stored_bytes += len(payload)
            reader = RecordReader(payload, 0.0)
            while (message := reader.read()) is not None:
                slot, large_bytes = reader.number & SLOT_MASK, reader.large_bytes
                if self._is_whole(reader.first_piece, large_bytes) and (slots is None or slot in slots):
                    found.add(slot)
                    state.body_bytes += large_bytes or len(message.body)
                    state.expiring |= reader.expires_at != NEVER
                    if large_bytes:
                        state.bodies.append((slot, reader.first_piece, large_bytes))
        state.marks = bytes(
            DURABLE if slot in found else SETTLED for slot in range(max(found, default=-1) + 1)
        )
        return state

    def _add_queue(self, queue_id: int, old_key: int) -> tuple[str, str]:
        name = f"salvaged-{queue_id}"
        value = queue_value(queue_id, QueueSpec(name, True, False, 0, {}))
        self._changes.definitions[definitions.key_of("queue", self._vhost, name)] = value
        if old_key == _UNKNOWN:
            held = "unknown queues, some perhaps already acked"
        elif timetable_of(old_key):
            held = "a lost delayed exchange, which may not be due yet"
        else:
            held = (
                "a transaction that may never have been committed" if old_key & STAGED_BIT else "a lost queue"
            )
        self.report.notes.append(f"the new queue {name!r} holds messages of {held}")
        return self._vhost, name


def _read_definition(key: bytes, value: bytes) -> Fields:
    fields = definitions.read(key, value)
    kind = fields["kind"]
    if (
        not all(isinstance(fields[name], _TYPES[name]) for name in fields.keys() & _TYPES)
        or not fields.keys() >= set(_NEEDED.get(kind, "").split())
        or (kind == "binding" and fields.keys().isdisjoint(["queue", "exchange"]))
        or (kind == STAGED_KIND and not fields["name"].isdecimal())
    ):
        raise StoreDamaged("a definition in the store is damaged")
    if kind in ENTRY_KINDS:
        read_entry(fields)
    return fields


def _is_standard(exchange: str) -> bool:
    """Such an exchange has no definition."""
    return not exchange or exchange.startswith("amq.")


def _unsettled_slots(state: State) -> set[int]:
    return {slot for slot, mark in enumerate(state.marks) if mark == DURABLE}
