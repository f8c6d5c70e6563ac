"""What AMQP 1.0 leaves in a store outlasts each way of moving that."""

import shutil

import pytest

from meshbroker.store.sqlite import FILE_NAME
from tests.e2e.runtime.failover.helpers import run
from tests.e2e.store.formats.amqp10 import check_amqp10, leave_amqp10
from tests.e2e.store.formats.scene import DAY_MS
from tests.e2e.store.test_damage import start_on_salvaged
from tests.support.bare import send_bare, take_intact
from tests.support.clients import bodies
from tests.support.proton import Client


@pytest.fixture
def node(mesh):
    node = mesh.node("solo").serve_http()
    node.set_clock_error(0)
    leave_amqp10(node.start())
    send_bare(node, "large")
    return node


def stop_for_two_days(node):
    node.stop()
    node.set_clock_error(2 * DAY_MS / 1000)


def check(node, after_crash=False):
    check_amqp10(node, after_crash)
    assert bodies(node.collect("scheduled", 1)) == [b"in a day"]
    with Client(node.port) as client:
        take_intact(client.receiver("large"))


def test_salvage_keeps_it(node):
    stop_for_two_days(node)
    start_on_salvaged(node)
    check(node)


def test_a_backup_keeps_it(node, tmp_path):
    backup = node.api.send("GET", "/api/backup")
    assert backup.status == 200
    stop_for_two_days(node)
    shutil.rmtree(node.data_dir)
    node.data_dir.mkdir()
    (node.data_dir / FILE_NAME).write_bytes(backup.body)
    check(node.start(), after_crash=True)


def test_a_copy_to_postgresql_keeps_it(node, database, tmp_path):
    stop_for_two_days(node)
    file = tmp_path / "copy.toml"
    file.write_text(f'[node]\nname = "solo"\ndata_dir = "{node.data_dir}"\nstore = "{database}"')
    assert run("store", "copy", file, "--to", "postgresql").returncode == 0
    node.config["node"]["store"] = database
    check(node.start())
