"""A start refuses a log with damage in the middle, and never one that a crash left."""

import shutil
import sqlite3
import struct
from contextlib import closing
from random import Random

import pytest

from meshbroker.store.interface import Batch, Changes, StoreDamaged
from meshbroker.store.remains import log_of, reading
from meshbroker.store.sqlite import FILE_NAME, SqliteStore
from tests.support.disk import BLOCK_BYTES

HEADER_BYTES = 32
FRAME_BYTES = 24 + BLOCK_BYTES


def commit(store, page, size_bytes=20_000):
    store.commit(
        Changes({}, [], [Batch(page, 0, 0, [Random(page).randbytes(size_bytes)])], [(page, b"state")])
    )


def replaced(data, at, new):
    return data[:at] + new + data[at + len(new) :]


class Crash:
    """Pages 1 to 3 are in the file and, stale, in the log. Pages 4 to 7 are only in the log."""

    def __init__(self, folder):
        self._folder = folder / "crashed"
        path = folder / "running" / FILE_NAME
        with closing(SqliteStore(path.parent)) as store:
            for page in (1, 2, 3):
                commit(store, page, 100_000)
            store.checkpoint()
            self.stale = log_of(path).read_bytes()
            for page in (4, 5, 6, 7):
                commit(store, page)
            self.file, self.log = path.read_bytes(), log_of(path).read_bytes()
        starts = range(HEADER_BYTES, len(self.log), FRAME_BYTES)
        self.frames = [at for at in starts if self.log[at + 8 : at + 16] == self.log[16:24]]
        self.ends = [at + FRAME_BYTES for at in self.frames if any(self.log[at + 4 : at + 8])]
        assert len(self.ends) == 4 and self.ends[-1] + 5 * FRAME_BYTES < len(self.log)

    def start(self, log):
        """Returns the last page that is there."""
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        path = self._folder / FILE_NAME
        path.write_bytes(self.file)
        log_of(path).write_bytes(log)
        try:
            with closing(SqliteStore(self._folder)) as store:
                return store.load().states[-1][0]
        except StoreDamaged:
            assert (path.read_bytes(), log_of(path).read_bytes()) == (self.file, log)
            raise


@pytest.fixture
def crash(tmp_path):
    return Crash(tmp_path)


def test_stale_frames_are_no_damage_even_if_they_are_damaged(crash):
    assert crash.start(crash.log) == 7
    assert crash.start(replaced(crash.log, crash.ends[-1] + FRAME_BYTES, bytes(BLOCK_BYTES))) == 7


@pytest.mark.parametrize("rest", ["nothing", "zeros", "stale frames"])
def test_a_log_that_ends_torn_anywhere_gives_its_whole_commits(crash, rest):
    after = {"nothing": b"", "zeros": bytes(len(crash.log)), "stale frames": crash.stale}[rest]
    for at in [0, 10, 16, 20, 28, *[frame + into for frame in crash.frames for into in (0, 12, 30)]]:
        assert crash.start(crash.log[:at] + after[at:]) == 3 + sum(end <= at for end in crash.ends), at


def test_a_last_commit_whose_end_reached_the_disk_before_its_middle_is_no_damage(crash):
    for at in range(crash.ends[-2], crash.ends[-1] - FRAME_BYTES, 4096):
        assert crash.start(replaced(crash.log, at, crash.stale[at : at + 4096])) == 6


def test_what_is_left_of_a_torn_commit_is_no_damage_after_the_next_crash(tmp_path):
    folder = tmp_path / "0"
    for page, size_bytes in enumerate([200_000, 100_000, 0], 1):
        with closing(SqliteStore(folder)) as store:
            commit(store, page, size_bytes)
            folder = shutil.copytree(folder, tmp_path / str(page))
        log = log_of(folder / FILE_NAME)
        if size_bytes:
            at = log.read_bytes().index(Random(page).randbytes(size_bytes)[50_000:50_010])
            log.write_bytes(replaced(log.read_bytes(), at, bytes(512)))
    with closing(SqliteStore(folder)) as store:
        assert store.load().states == [(3, b"state")]


def test_damage_before_the_last_commit_is_refused_and_left_alone(crash):
    places = [at + into for at in crash.frames if at < crash.ends[1] for into in (3, 7, 8, 20, 5000)]
    for at in [0, 10, 12, 16, 28, *places, crash.ends[2] - 1]:
        with pytest.raises(StoreDamaged, match=r"-wal is damaged.*meshbroker store salvage"):
            crash.start(replaced(crash.log, at, bytes([crash.log[at] ^ 0x40])))
    for at in range(0, crash.ends[1], BLOCK_BYTES):
        with pytest.raises(StoreDamaged, match="-wal is damaged"):
            crash.start(replaced(crash.log, at, bytes(BLOCK_BYTES)))


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_damaged_log_is_read_up_to_its_fault_unless_the_file_has_its_later_commits(tmp_path, checkpointed):
    with closing(SqliteStore(tmp_path / "running")) as store:
        for page in range(1, 21):
            commit(store, page)
        if checkpointed:
            store.checkpoint()
        path = shutil.copytree(tmp_path / "running", tmp_path / "crashed") / FILE_NAME
    log = log_of(path).read_bytes()
    at = log.index(Random(11).randbytes(20_000)[10_000:10_010])
    log_of(path).write_bytes(replaced(log, at, bytes(BLOCK_BYTES)))
    with path.open("rb") as file, reading(path, file.fileno()) as blocks:
        assert (len(list(blocks.rows("batches"))), blocks.log_broken) == (20 if checkpointed else 10, True)


def test_a_log_from_a_big_endian_machine_is_read_too(crash):
    log, sums = bytearray(crash.log[: crash.ends[-1]]), [0, 0]
    log[3] |= 1
    frames = [(log[at : at + 8] + log[at + 24 : at + FRAME_BYTES], at + 16) for at in crash.frames]
    for data, at in [(log[:24], 24), *frames]:
        for one, other in struct.iter_unpack(">2I", data):
            sums[0] = (sums[0] + one + sums[1]) & 0xFFFFFFFF
            sums[1] = (sums[1] + other + sums[0]) & 0xFFFFFFFF
        struct.pack_into(">2I", log, at, *sums)
    assert crash.start(log) == 7
    with pytest.raises(StoreDamaged):
        crash.start(replaced(log, crash.ends[0], bytes(100)))


def test_damage_is_found_far_into_a_long_log_of_another_block_size(tmp_path):
    path = tmp_path / "running" / FILE_NAME
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as db:
        db.executescript("PRAGMA page_size = 1024; PRAGMA journal_mode = WAL")
    with closing(SqliteStore(path.parent)) as store:
        for page in (1, 2, 3, 4):
            commit(store, page, 300_000)
        sound, damaged = (shutil.copytree(path.parent, tmp_path / name) for name in ("sound", "damaged"))
    SqliteStore(sound).close()
    log = log_of(damaged / FILE_NAME)
    log.write_bytes(replaced(log.read_bytes(), 700_000, bytes(8)))
    with pytest.raises(StoreDamaged, match="-wal is damaged"):
        SqliteStore(damaged)
