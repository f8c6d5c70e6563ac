import stat

import pytest

from tests.e2e.cli.helpers import config_file
from tests.support.clients import batch, bodies, take


def test_a_backup_restores_topology_and_unsettled_messages_as_the_docs_say(cli, mesh, tmp_path):
    node = mesh.node("a").start()
    node.bind(node.declare("jobs"), "amq.direct", "key")
    sent = batch("m", 20)
    node.publish("jobs", sent)
    take(node.channel(), "jobs")
    written = cli("backup", "copy", "--json", at=node).json
    assert written == {"file": "copy", "bytes": (tmp_path / "copy").stat().st_size}
    assert stat.S_IMODE((tmp_path / "copy").stat().st_mode) == 0o600
    node.publish("jobs", [b"too late"])
    node.kill()

    assert cli("restore", "copy", at=node).text.startswith("restored a as of 2")
    node.start()
    node.publish("key", [b"routed"], exchange="amq.direct")
    restored = node.drain("jobs")
    assert bodies(restored) == [*sent, b"routed"]
    assert all(each.method.redelivered for each in restored[:-1])


def test_a_backup_replaces_a_file_only_when_forced_and_never_a_live_store(ask, node, tmp_path):
    (tmp_path / "copy").write_text("older")
    assert "--force" in ask("backup", "copy").failure(1)
    assert (tmp_path / "copy").read_text() == "older"
    assert ask("backup", "copy", "--force").text.startswith("wrote copy (")
    assert (tmp_path / "copy").read_bytes().startswith(b"SQLite")
    assert "in use" in ask("backup", node.data_dir / "store.sqlite3", "--force").failure(1)
    assert "not a plain file" in ask("backup", ".", "--force").failure(1)
    assert "cannot write missing/copy" in ask("backup", "missing/copy").failure(1)
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (b"Content-Length: 99\r\n\r\nSQLite format 3\0", 3),
        (b"Transfer-Encoding: chunked\r\n\r\n10\r\nSQLite format 3\0\r\n", 3),
        (b"Content-Length: 6\r\n\r\n<html>", 1),
    ],
    ids=["cut short", "cut between chunks", "not a store"],
)
def test_a_failed_download_leaves_the_older_backup_and_nothing_else(cli, impostor, tmp_path, answer, status):
    (tmp_path / "copy").write_text("older")
    server = impostor(b"HTTP/1.1 200 OK\r\n" + answer)
    cli("backup", "copy", "--force", "--url", server.url).failure(status)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"copy": "older"}


def test_reload_lists_changes_and_a_bad_file_changes_nothing(cli, mesh):
    node = mesh.node("a").start()
    file = config_file(node)
    assert cli("reload", at=node).text == "nothing has changed\n"
    file.write_text(file.read_text() + '[[queues]]\nname = "added"\n')
    assert cli("reload", at=node).text == "queue 'added': added\n"
    assert node.has_queue("added")
    file.write_text(file.read_text() + '[[queues]]\nname = "more"\nfederatd = true\n')
    assert "did you mean federated?" in cli("reload", at=node).failure(1)
    assert not node.has_queue("more")
    assert cli("status", at=node).status == 0
