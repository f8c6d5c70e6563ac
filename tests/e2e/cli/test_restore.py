import itertools
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from meshbroker.broker.storage.definitions import NODE_KEY
from meshbroker.runtime.backups import LABEL_KEY
from meshbroker.runtime.restoring import Restore
from meshbroker.store.interface import StoreError
from meshbroker.store.postgres.store import PostgresStore
from meshbroker.store.sqlite import SqliteStore
from tests.e2e.cli.helpers import ServingMesh
from tests.e2e.cli.test_forget import kill, states
from tests.e2e.federation.test_twins import subscribe, twins
from tests.support.clients import batch, bodies, flagged
from tests.support.postgres import locked_store

EARLY, LATE = batch("early", 20), batch("late", 20)


class Interrupted(BaseException):
    pass


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    """A folder with a backup of node "a", and the data that its later crash left."""
    folder = tmp_path_factory.mktemp("crashed")
    with ServingMesh(folder) as mesh:
        node = mesh.node("a").start()
        node.publish(node.declare("jobs"), EARLY)
        (folder / "a" / "backup").write_bytes(node.api.send("GET", "/api/backup").body)
        node.publish("jobs", LATE)
    assert (node.data_dir / "store.sqlite3-wal").stat().st_size
    return folder / "a"


@pytest.fixture
def here(crashed, tmp_path):
    """The same in the working directory, where node.toml is the default."""
    shutil.copytree(crashed, tmp_path, dirs_exist_ok=True)
    return tmp_path


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def store_files(folder):
    return {name: content for name, content in contents(folder).items() if name.startswith("store.")}


def change(file, statement, *values):
    with closing(sqlite3.connect(file)) as db, db:
        db.execute(statement, values)


def test_a_restore_keeps_the_store_with_its_log_and_can_be_undone(cli, mesh, crashed):
    node = mesh.node("a")
    shutil.copytree(crashed, node.data_dir.parent, dirs_exist_ok=True)
    backup, before = node.data_dir.with_name("backup"), store_files(node.data_dir)
    shutil.copy(node.data_dir / "store.sqlite3-wal", f"{backup}-wal")
    done = cli("restore", backup, "--json", at=node).json
    assert done["notes"] == [f"ignored {backup}-wal: a backup has no log"]
    assert contents(Path(done["kept"])) == before
    assert flagged(node.start().drain("jobs")) == EARLY

    assert "in use" in cli("restore", backup, at=node).failure(1)
    Path("node.toml").write_text('node.name = "a"')
    assert "running node's store" in cli("restore", node.data_dir / "store.sqlite3").failure(1)
    node.stop()
    assert "is kept in" in cli("restore", Path(done["kept"], "store.sqlite3"), at=node).text
    assert flagged(node.start().drain("jobs")) == EARLY + LATE


@pytest.mark.parametrize("options", [[], ["--salvage"]])
def test_payload_files_are_kept_with_their_store_and_come_back_with_it(cli, mesh, crashed, options):
    node, body = mesh.node("a").start(), bytes(range(256)) * 4000
    node.publish(node.declare("jobs"), [body])
    node.stop()
    before = store_files(node.data_dir)
    kept = Path(cli("restore", crashed / "backup", "--json", at=node).json["kept"])
    assert (len(before), contents(kept) == before) == (2, True)
    assert list(store_files(node.data_dir)) == ["store.sqlite3"]
    alone = shutil.copy(kept / "store.sqlite3", node.data_dir.parent / "alone")
    assert "alone-payloads-" in cli("restore", alone, "--force", at=node).errors
    assert cli("restore", kept / "store.sqlite3", "--force", *options, at=node).status == 0
    shutil.rmtree(kept)
    assert bodies(node.start().drain("jobs")) == [body]


def test_a_store_that_stopped_cleanly_is_flagged_too_and_needs_no_data_folder(cli, mesh, tmp_path):
    node = mesh.node("a").start()
    node.publish(node.declare("jobs"), EARLY)
    node.stop()
    node.data_dir.rename(tmp_path / "old")
    assert cli("restore", "old/store.sqlite3", "--json", at=node).json["kept"] is None
    assert flagged(node.start().drain("jobs")) == EARLY


def replace_in(file, old, new):
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new))


def of_another_program(file):
    file.unlink()
    change(file, "CREATE TABLE t (x)")


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (Path.unlink, "there is no file backup"),
        (lambda file: file.write_text(""), "not a backup"),
        (lambda file: os.truncate(file, file.stat().st_size // 2), "is damaged"),
        (lambda file: replace_in(file, EARLY[3], EARLY[4]), "messages fail their checksum"),
        (lambda file: replace_in(file, b"jobs", b"jabs"), "definitions fail their checksum"),
        (lambda file: change(file, "DELETE FROM definitions WHERE key = ?", NODE_KEY), "no record of a node"),
        (lambda file: change(file, "PRAGMA user_version = 9"), "backup has format 9"),
        (of_another_program, "no store's header"),
    ],
)
def test_a_bad_file_changes_nothing_even_when_forced(cli, here, spoil, complaint):
    before = contents(here / "data")
    spoil(here / "backup")
    assert complaint in cli("restore", "backup", "--force").failure(1)
    assert contents(here / "data") == before


def test_a_damaged_backup_can_be_salvaged_over_a_store_that_is_unreadable(cli, here):
    replace_in(here / "backup", EARLY[3], EARLY[4])
    (here / "data/store.sqlite3").write_bytes(b"\xff" * 9000)
    (here / "data/store.sqlite3-wal").write_bytes(b"\xff" * 9000)
    assert "lost to damage: 1 message\n" in cli("restore", "backup", "--salvage").text
    with closing(SqliteStore(here / "data")) as store:
        assert EARLY[5] in b"".join(row[-1] for row in store.rows("batches"))


def test_another_node_s_backup_must_be_forced(cli, here):
    Path("b.toml").write_text('node.name = "b"\nnode.data_dir = "b"')
    assert "is a backup of node a, not of b" in cli("restore", "backup", "-c", "b.toml").failure(1)
    assert cli("restore", "backup", "-c", "b.toml", "--force").status == 0

    change(here / "backup", "DELETE FROM definitions WHERE key = ?", LABEL_KEY)  # as version 0.1 wrote them
    assert cli("restore", "backup").text.startswith("restored a;")
    with closing(sqlite3.connect(here / "backup")) as db:
        [(record,)] = db.execute("SELECT value FROM definitions WHERE key = ?", [NODE_KEY])
    identity = record.partition(b"store_id")[2][5:27]
    replace_in(here / "backup", identity, b"x" * len(identity))
    assert "is not from the store that a has now" in cli("restore", "backup").failure(1)


def test_wherever_it_is_interrupted_no_node_starts_on_a_mixture_and_it_can_be_run_again(here, monkeypatch):
    before = store_files(here / "data")

    def stored(folder):
        with closing(SqliteStore(shutil.copytree(folder, here / "trial"))) as store:
            payloads = b"".join(row[-1] for row in store.rows("batches"))
        return [each for each in EARLY + LATE if each in payloads]

    def interrupting(move, steps):
        def moved(*paths):
            if next(steps) == last:
                raise Interrupted
            move(*paths)

        return moved

    for last in itertools.count():
        folder = shutil.copytree(here / "data", here / f"data-{last}")
        with monkeypatch.context() as patch, suppress(Interrupted):
            steps = itertools.count()
            for name in ("rename", "replace"):
                patch.setattr(os, name, interrupting(getattr(os, name), steps))
            Restore(here / "backup", "a", folder, print).into_folder()
            break
        with pytest.raises(StoreError, match="run `meshbroker restore` again"):
            SqliteStore(folder)
        assert contents(Restore(here / "backup", "a", folder, print).into_folder().kept) == before
        assert stored(folder) == EARLY
        shutil.rmtree(here / "trial")
    assert last == 4


def test_what_was_forgotten_or_paused_since_the_backup_stays_so(cli, mesh):
    home, dying, other = twins(mesh, "home", "dying", "other")
    dying.add_upstream(home, exchanges=["events"])
    home.add_upstream(other)
    home.add("routes", name="r", url=other.url, queue="inbox", to_queue="inbox")
    other.config["limits"] = {"grace_s": 600}
    mesh.start()
    subscribe(dying, "inbox")
    assert cli("backup", "copy", at=home).status == 0
    kill(dying, home)
    assert cli("forget", "dying", at=home).status == cli("link", "pause", "r", at=home).status == 0
    for _ in range(2):  # boots that the upstream remembers, and the backup does not
        home.kill()
        home.start().wait_log("link to other is up")
    home.kill()
    assert cli("restore", "copy", "--json", at=home).json["buffers_for"] == []
    home.start().wait_log("link to other is up")
    assert not home.has_queue("amq.link.dying")
    assert states(home, "routes") == {"r": "paused"}

    home.kill()
    shutil.rmtree(home.data_dir)
    assert "it keeps copies for dying;" in cli("restore", "copy", at=home).text
    assert "removed buffer 'amq.link.dying'" in cli("forget", "dying", at=home.start()).text


def test_a_database_is_restored_after_an_interruption_and_what_it_held_is_kept(
    cli, mesh, database, crashed, monkeypatch
):
    node = mesh.node("a")
    node.config["node"]["store"] = database
    node.start().publish(node.declare("jobs"), LATE)
    assert "is running" in cli("restore", crashed / "backup", at=node).failure(1)
    node.stop()

    def interrupt(*_):
        raise Interrupted

    with monkeypatch.context() as patch, pytest.raises(Interrupted), locked_store(database, "a") as store:
        patch.setattr(PostgresStore, "replace", interrupt)
        Restore(crashed / "backup", "a", node.data_dir, print).into_database(store)
    with locked_store(database, "a") as store, pytest.raises(StoreError, match="`restore` again"):
        store.load()
    assert cli("restore", crashed / "backup", at=node).status == 0
    assert flagged(node.start().drain("jobs")) == EARLY
    node.stop()
    [kept] = node.data_dir.glob("replaced-*/store.sqlite3")
    assert cli("restore", kept, at=node).status == 0
    assert bodies(node.start().drain("jobs")) == LATE
