import resource
import stat
import subprocess
import sys
from contextlib import suppress

import pytest
from pamqp.commands import Connection
from pika.exceptions import AMQPConnectionError

from tests.e2e.auth.helpers import greet
from tests.support.clients import round_trip
from tests.support.ports import HOST
from tests.support.raw import RawClient
from tests.support.waiting import wait_until


def test_connections_past_the_limit_are_refused_in_one_line_until_one_leaves(mesh):
    node = mesh.node("a")
    node.config["limits"] = {"max_connections": 2}
    channel, other = node.start().channel(), greet(node)
    for _ in range(20):
        assert node.raw().read_to_end() == b""
    round_trip(channel)
    assert "raise limits.max_connections" in node.wait_log("refused a connection")
    assert node.log.count("refused a connection") == 1
    other.close()

    def new_channel():
        with suppress(AMQPConnectionError):
            return node.channel()

    round_trip(wait_until(new_channel, "room for a connection"))


def test_the_default_limit_follows_the_hard_file_limit(mesh, tmp_path):
    port = mesh.free_port()
    (tmp_path / "node.toml").write_text(f'amqp.listen = "{HOST}:{port}"\nhttp.enabled = false')
    process = mesh.enter_context(
        subprocess.Popen(
            [sys.executable, "-m", "meshbroker", "run", tmp_path / "node.toml"],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 128)),
        )
    )
    mesh.callback(process.kill)
    assert "is ready" in process.stderr.readline()
    clients = [RawClient(port) for _ in range(65)]
    for client in clients:
        mesh.callback(client.close)
    for client in clients[:-1]:
        assert isinstance(client.log_in(), Connection.Tune)
    assert clients[-1].read_to_end() == b""
    assert "64 are open; raise the open file limit" in process.stderr.readline()


@pytest.mark.parametrize("existing", [False, True])
def test_the_data_folder_and_its_files_are_private(mesh, existing):
    node = mesh.node("a", federated=["q"])
    if existing:
        node.start().kill()
        for path in (node.data_dir, *node.data_dir.iterdir()):
            path.chmod(path.stat().st_mode | 0o055)
    node.start().publish("q", [b"private"])
    assert stat.S_IMODE(node.data_dir.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in node.data_dir.iterdir()} == {0o600}


def test_a_folder_that_everyone_shares_is_not_taken_from_them(mesh):
    node = mesh.node("a")
    node.data_dir.mkdir()
    node.data_dir.chmod(0o1777)
    node.start().wait_log("is a shared folder")
    assert stat.S_IMODE(node.data_dir.stat().st_mode) == 0o1777
    assert {stat.S_IMODE(path.stat().st_mode) for path in node.data_dir.iterdir()} == {0o600}


def test_free_disk_is_known_before_the_first_publish(mesh):
    node = mesh.node("a", federated=["q"])
    node.config["limits"] = {"min_free_disk_bytes": 2**62}
    client = node.start().raw().open(capabilities=["connection.blocked"])
    client.publish("q", b"no room")
    assert "disk" in client.expect(Connection.Blocked).reason
