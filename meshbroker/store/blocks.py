"""Reads the rows of a damaged SQLite file, where SQLite itself stops at the first fault.

It follows SQLite's published file format, and writes nothing. A *block* is what SQLite calls a page.
"""

import os
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from meshbroker.store.rows import TABLES, Row
from meshbroker.store.wal import Log

BLOCK_BYTES = 8192

MAGIC = b"SQLite format 3\0"
JOURNAL_AT, NO_LOG = 18, b"\1"  # in SQLite's header
_HEADER_BYTES = 100
_SIZES = {1 << bits for bits in range(9, 16)}
_LOCK_AT = 1 << 30
_CHILD = 5  # in a pointer map, a block of a tree that is not its root
_INNER_INDEX, _INNER_TABLE, _LEAF_INDEX, _LEAF_TABLE = 2, 5, 10, 13
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}
_MOST_ROW_BYTES = 1_000_000_000
ALL_IDS = (-(1 << 63), 1 << 64)

# What a table's records hold: an integer, bytes, or nothing in place of the row's id.
_SHAPES = {"schema": "bbbib", "definitions": "bb", "pages": "-ib", "batches": "-iib", "damaged": "iiib"}
_USUAL_ROOTS = {"definitions": 3, "pages": 4, "batches": 5, "damaged": 6}


class _Malformed(Exception):
    pass


class Blocks:
    """`file` and `log` are open descriptors. An I/O error is raised, unless `past_errors` is set."""

    def __init__(self, file: int, log: int | None, past_errors: bool = False) -> None:
        self.faults: Counter[str] = Counter()  # by table: the blocks and rows that made no sense
        self.read_errors = 0
        self.log_broken = False  # whether the log may have commits past a fault, which are not read
        self._file, self._log, self._past_errors = file, log, past_errors
        self._size = _block_bytes(self._read(file, 0, _HEADER_BYTES))
        self._logged: dict[int, int] = {}
        if log is not None:
            frames = Log(partial(self._read, log), os.fstat(log).st_size, self._size)
            self._logged, self.log_broken = frames.committed(), frames.may_hide_commits()
            if self.log_broken and frames.is_checkpointed(partial(self._read, file)):
                self._logged = {}
        self._count = max([-(-os.fstat(file).st_size // self._size), *self._logged])
        header = self._block(1)
        self.version = int.from_bytes(header[60:64]) if header.startswith(MAGIC) else 0
        named = {row[1]: row[3] for row in self._walk("schema", 1, ALL_IDS, set())}
        self._roots = {table: named.get(table.encode(), _USUAL_ROOTS[table]) for table in TABLES}

    def rows(self, table: str, ids: tuple[int, int] = ALL_IDS) -> Iterator[Row]:
        """Where a row has a checksum, the part of it that is missing reads as zeros."""
        return self._walk(table, self._roots[table], ids, set())

    def _walk(self, table: str, number: int, ids: tuple[int, int], seen: set[int]) -> Iterator[Row]:
        if number in seen:
            return
        seen.add(number)
        block, faults = self._block(number), 0
        head = _HEADER_BYTES if number == 1 else 0
        kind, count, last_child = struct.unpack_from(">B2xH3xI", block, head)
        inner, leaf = (_INNER_INDEX, _LEAF_INDEX) if table == "definitions" else (_INNER_TABLE, _LEAF_TABLE)
        pointers = head + (12 if kind == inner else 8)
        children = [last_child] if kind == inner else []
        if kind not in (inner, leaf) or pointers + 2 * count > self._size:
            count, children, faults = 0, [], 1
        after = ALL_IDS[0]
        for at in struct.unpack_from(f">{count}H", block, pointers):
            try:
                if at < pointers + 2 * count:
                    raise _Malformed
                if kind == inner:
                    child = int.from_bytes(block[at : at + 4])
                    at += 4
                    if kind == _INNER_TABLE:
                        up_to = _varint(block, at)[0]
                        if not child or up_to <= after:
                            raise _Malformed
                        if up_to >= ids[0] and after < ids[1]:
                            children.insert(-1, child)
                        after = up_to
                        continue
                    children.insert(-1, child)
                row = self._row(table, block, at, ids)
            except (_Malformed, IndexError):
                faults += 1
            else:
                if row is not None:
                    yield row
        if not faults and after >= ids[1]:
            children.pop()
        if faults:
            self.faults[table] += faults
            children += self._children[number]
        for child in children:
            yield from self._walk(table, child, ids, seen)

    def _row(self, table: str, block: bytes, at: int, ids: tuple[int, int]) -> Row | None:
        size, at = _varint(block, at)
        if not 0 < size <= _MOST_ROW_BYTES:
            raise _Malformed
        row_id, most = 0, (self._size - 12) * 64 // 255 - 23
        if table != "definitions":
            (row_id, at), most = _varint(block, at), self._size - 35
            if not ids[0] <= row_id <= ids[1]:
                return None
        here = size
        if size > most:
            least = (self._size - 12) * 32 // 255 - 23
            here = least + (size - least) % (self._size - 4)
            here = here if here <= most else least
        if at + here > self._size or row_id >> 63:
            raise _Malformed
        record = block[at : at + here]
        start, fields = _fields(record, _SHAPES[table], size)
        if here < size:
            record += self._overflow(int.from_bytes(block[at + here : at + here + 4]), size - here)
            if len(record) < size and table in ("schema", "definitions"):
                raise _Malformed
            record = record.ljust(size, b"\0")
        values: list[Any] = []
        for kind, length in fields:
            data = record[start : start + length]
            start += length
            if kind >= 12:
                values.append(data)
            else:
                values.append(row_id if kind == 0 else int(kind == 9) + int.from_bytes(data, signed=True))
        return tuple(values)

    def _overflow(self, number: int, size: int) -> bytes:
        """As much as the chain still leads to."""
        parts = []
        while size > 0 and 1 < number <= self._count:
            block = self._block(number)
            number = int.from_bytes(block[:4])
            parts.append(block[4 : 4 + size])
            size -= len(parts[-1])
        return b"".join(parts)

    @cached_property
    def _children(self) -> dict[int, list[int]]:
        """The pointer maps name each block's parent, and so lead to what hung from a block that is lost."""
        children = defaultdict(list)
        entries = self._size // 5
        for place in range(2, self._count + 1, entries + 1):
            number = place + (place == _LOCK_AT // self._size + 1)
            pairs = struct.iter_unpack(">BI", self._block(number)[: 5 * (entries + place - number)])
            for child, (kind, parent) in enumerate(pairs, number + 1):
                if kind == _CHILD and child <= self._count:
                    children[parent].append(child)
        return children

    def _block(self, number: int) -> bytes:
        if self._log is not None and number in self._logged:
            return self._read(self._log, self._logged[number], self._size)
        if not 0 < number <= self._count:
            return bytes(self._size)
        return self._read(self._file, (number - 1) * self._size, self._size)

    def _read(self, file: int, at: int, size: int) -> bytes:
        """What lies past the end reads as zeros."""
        data = b""
        try:
            for part in _parts(file, at, size):
                data += part
        except OSError:
            if not self._past_errors:
                raise
            self.read_errors += 1
        return data.ljust(size, b"\0")


def hides_commits(file: int, log: int) -> bool:
    """Whether a fault in the log surely hides commits. An I/O error is raised."""
    size = _block_bytes(_read(file, 0, _HEADER_BYTES))
    return Log(partial(_read, log), os.fstat(log).st_size, size).hides_commits(partial(_read, file))


def _read(file: int, at: int, size: int) -> bytes:
    return b"".join(_parts(file, at, size)).ljust(size, b"\0")


def _parts(file: int, at: int, size: int) -> Iterator[bytes]:
    while size and (part := os.pread(file, size, at)):
        yield part
        at, size = at + len(part), size - len(part)


def _block_bytes(header: bytes) -> int:
    size = int.from_bytes(header[16:18])
    return size if header.startswith(MAGIC) and size in _SIZES else BLOCK_BYTES


def _fields(record: bytes, shape: str, size: int) -> tuple[int, list[tuple[int, int]]]:
    """Where the values start, and the type and length of each."""
    start, at = _varint(record, 0)
    fields = []
    for expected in shape:
        kind, at = _varint(record, at)
        if expected != ("b" if kind >= 12 else "i" if kind in _INTEGER_BYTES else "-" if kind == 0 else ""):
            raise _Malformed
        fields.append((kind, (kind - 12) // 2 if kind >= 12 else _INTEGER_BYTES.get(kind, 0)))
    if at != start or start + sum(length for _, length in fields) != size:
        raise _Malformed
    return start, fields


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(at, at + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    return value << 8 | data[at + 8], at + 9
