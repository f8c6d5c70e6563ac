"""Definitions and the file's header have no checksum, so salvage judges them by what they say."""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from meshbroker.runtime.salvage import salvage
from meshbroker.store.formats import FORMAT
from meshbroker.store.interface import StoreDamaged, StoreError
from meshbroker.store.sqlite import FILE_NAME, SqliteStore
from meshbroker.testing import Node
from meshbroker.wire.values.tables import decode_table
from tests.e2e.store.test_stored_formats import DUMPS, restored
from tests.support.disk import overwrite


def flipped_names(path, done):
    """Each row with one field's name changed, once for each field of each kind."""
    with closing(sqlite3.connect(path)) as db:
        rows = db.execute("SELECT key, value FROM definitions").fetchall()
    for row in rows:
        for column, data in zip(("key", "value"), row, strict=True):
            for name in decode_table(data) if data else ():
                at = re.search(re.escape(b"%c%b" % (len(name), name.encode())), data).end() - 1
                change = data[:at] + bytes([data[at] ^ 0x20]) + data[at + 1 :]
                if (case := (decode_table(row[0])["kind"], name)) not in done:
                    done.add(case)
                    yield column, change, row[0]


def test_a_node_starts_on_what_is_salvaged_whichever_fields_name_is_damaged(mesh, request, tmp_path):
    done = set()
    for source in restored(mesh, request, str(FORMAT), "embedded"):
        sound = salvage(source.data_dir, tmp_path / f"sound-{source.name}", "/").copied.total()
        for column, change, key in flipped_names(source.data_dir / FILE_NAME, done):
            folder = shutil.copytree(source.data_dir, tmp_path / "case")
            with closing(sqlite3.connect(folder / FILE_NAME)) as db, db:
                db.execute(f"UPDATE definitions SET {column} = ? WHERE key = ?", (change, key))
            node = Node()
            assert salvage(folder, node.data_dir, "/").copied.total() == sound
            with node:
                shutil.rmtree(folder)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "data" / FILE_NAME
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as db:
        db.executescript((DUMPS / "1.sql").read_text())
    return path


@pytest.mark.parametrize("version", [0, -1, 254, 1 << 24])
def test_an_implausible_format_number_is_damage(path, tmp_path, version):
    overwrite(path, 60, version.to_bytes(4, signed=True))
    with pytest.raises(StoreDamaged):
        SqliteStore(path.parent)
    report = salvage(path.parent, tmp_path / "new", "/")
    assert (report.copied.total(), report.lost.total()) == (4, 0)


def test_a_newer_format_is_not_salvaged(path, tmp_path):
    overwrite(path, 60, (FORMAT + 1).to_bytes(4))
    with pytest.raises(StoreError, match="upgrade meshbroker"):
        salvage(path.parent, tmp_path / "new", "/")


def test_a_binding_that_names_no_queue_is_dropped(path, tmp_path):
    path.write_bytes(path.read_bytes().replace(b"queueS\0\0\0\6orders", b"queueS\0\0\0\6ordert"))
    assert "'ordert' is lost" in salvage(path.parent, tmp_path / "new", "/").notes[0]
