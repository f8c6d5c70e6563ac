"""A node serves what is left of a damaged store, and `store salvage` saves one that it cannot start on."""

import os
import re
import subprocess
import sys

import pytest
from pamqp.commands import Basic

from meshbroker.store.remains import log_of
from meshbroker.store.sqlite import FILE_NAME
from tests.support import raw
from tests.support.clients import bodies, flagged
from tests.support.disk import BLOCK_BYTES, Disk, overwrite, root_of
from tests.support.load import bulky, flood, number_of
from tests.support.syncs import LINUX_ONLY

COUNT = 750
TABLE_LEAF = 13  # the first byte of such a block


@pytest.fixture
def node(mesh):
    node = mesh.node("solo").start()
    jobs = list(bulky(COUNT, 1024))
    for first in range(0, COUNT, 25):  # so that no batch is larger
        flood(node, node.declare("jobs"), jobs[first : first + 25])
    node.bind("jobs", "amq.direct")
    node.stop()
    return node


@pytest.fixture
def path(node):
    return node.data_dir / FILE_NAME


def zero_the_middle(path):
    """A block of one batch, and a leaf of the tree that holds the batches."""
    data = path.read_bytes()
    at = data.index(b"%07d," % (COUNT // 2) * 2)
    overwrite(path, at - at % BLOCK_BYTES)
    leaves = [at for at in range(0, len(data), BLOCK_BYTES) if data[at] == TABLE_LEAF]
    leaves = [at for at in leaves if b",000" in data[at : at + BLOCK_BYTES]]
    overwrite(path, leaves[len(leaves) // 2])


def numbers(deliveries):
    return list(map(number_of, bodies(deliveries)))


def logged_as_lost(node):
    return sum(map(int, re.findall(r"'jobs'.*: lost (\d+) messages", "".join(node.all_lines))))


def salvage(node, *options):
    command = [sys.executable, "-m", "meshbroker", "store", "salvage", "node.toml", *options]
    return subprocess.run(command, cwd=node.data_dir.parent, capture_output=True, text=True, timeout=60)


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def start_on_salvaged(node):
    """Returns the report."""
    before = contents(node.data_dir)
    done = salvage(node)
    assert (done.returncode, done.stderr, contents(node.data_dir) == before) == (0, "", True)
    node.data_dir.rename(node.data_dir.with_name("old"))
    node.data_dir.with_name("data.salvaged").rename(node.data_dir)
    node.start()
    return done.stdout


def assert_names_salvage(node):
    node.launch()
    assert node.wait_exit() == 1
    assert "meshbroker store salvage" in node.log


@pytest.mark.parametrize("room", [True, pytest.param(False, marks=LINUX_ONLY)])
def test_consumers_get_all_but_the_damaged_messages_and_the_log_counts_those(node, path, disk_shim, room):
    zero_the_middle(path)
    if not room:
        Disk(disk_shim, node).leave_free(0)
    got = numbers(node.start().drain("jobs"))
    node.stop()
    assert got == sorted(set(got)) and got[-1] == COUNT - 1
    assert 0 < COUNT - len(got) == logged_as_lost(node) <= COUNT // 3
    assert ("the damaged file is kept" in node.log) == room
    assert node.start().drain("jobs") == []


@pytest.mark.parametrize("action", ["queue_purge", "queue_delete"])
def test_a_damaged_queue_can_be_emptied_unread_and_used_again(node, path, action):
    zero_the_middle(path)
    getattr(node.start().channel(), action)("jobs")
    node.publish(node.declare("jobs"), [b"new"])
    assert "in use" in salvage(node).stderr  # so it holds the new file's lock
    node.kill()
    assert bodies(node.start().drain("jobs")) == [b"new"]


@LINUX_ONLY
@pytest.mark.parametrize("once", [True, False])
def test_a_read_that_the_disk_fails_stops_the_node_and_drops_nothing(node, disk_shim, once):
    disk = Disk(disk_shim, node)
    node.environment |= {"DISK_FAILS_ONCE": "1"} if once else {}
    client = node.start().raw().open()
    disk.fail.touch()
    client.send(raw.method(Basic.Consume(queue="jobs")))
    assert node.wait_exit() == 1
    disk.fail.unlink(missing_ok=True)
    assert numbers(node.start().drain("jobs")) == list(range(COUNT))


@LINUX_ONLY
def test_a_sync_that_fails_while_mending_stops_the_node_and_drops_nothing_more(node, path, syncs):
    zero_the_middle(path)
    client = syncs.control(node).start().raw().open()
    syncs.fail.touch()
    client.send(raw.method(Basic.Consume(queue="jobs")))
    assert node.wait_exit() == 1
    syncs.fail.unlink()
    assert len(node.start().drain("jobs")) >= COUNT * 2 // 3


def test_a_truncated_store_is_salvaged_and_the_report_counts_what_is_lost(node, path):
    os.truncate(path, path.stat().st_size * 2 // 3 + 100)
    assert_names_salvage(node)
    report = start_on_salvaged(node)
    got = numbers(node.drain("jobs"))
    assert COUNT // 3 < len(got) < COUNT
    assert f"queue 'jobs' in vhost '/': {len(got)} copied, {COUNT - len(got)} lost" in report


def test_a_store_without_its_first_block_is_salvaged_whole(node, path):
    overwrite(path, 0)
    assert_names_salvage(node)
    assert "; 0 are lost" in start_on_salvaged(node)
    assert numbers(node.drain("jobs")) == list(range(COUNT))


@pytest.mark.parametrize("table", ["definitions", "pages"])
def test_messages_whose_queue_is_not_known_are_salvaged_into_a_new_one(node, path, table):
    overwrite(path, root_of(path, table))
    assert_names_salvage(node)
    (queue,) = re.findall(r"the new queue '(.*?)'", start_on_salvaged(node))
    assert list(map(number_of, flagged(node.drain(queue)))) == list(range(COUNT))


def test_salvage_drops_the_bindings_of_a_queue_whose_definition_makes_no_sense(node, path):
    overwrite(path, path.read_bytes().index(b"\x0bauto_delete"), bytes(16))
    assert_names_salvage(node)
    assert "'jobs' is lost, and with it the binding" in start_on_salvaged(node)
    assert node.ready_count("salvaged-2") == COUNT


def test_salvage_reads_what_a_crash_left_in_the_log(node):
    node.start().publish(node.declare("late"), [b"confirmed"])
    node.kill()
    start_on_salvaged(node)
    assert (bodies(node.drain("late")), node.ready_count("jobs")) == ([b"confirmed"], COUNT)


def test_a_node_refuses_a_log_that_is_damaged_in_the_middle_and_salvage_keeps_what_came_before(node, path):
    sent = [b"late-%03d" % number for number in range(20)]
    node.start().publish(node.declare("late"), sent)
    node.kill()
    overwrite(log_of(path), log_of(path).read_bytes().index(sent[10]), b"?")
    before = path.read_bytes(), log_of(path).read_bytes()
    assert_names_salvage(node)
    assert (path.read_bytes(), log_of(path).read_bytes()) == before
    assert "the store's log is damaged" in start_on_salvaged(node)
    assert (bodies(node.drain("late")), node.ready_count("jobs")) == (sent[:10], COUNT)


def test_a_store_with_an_implausible_format_number_is_salvaged_whole(node, path):
    overwrite(path, 61, b"\xff")
    assert_names_salvage(node)
    assert "format number is damaged" in start_on_salvaged(node)
    assert node.ready_count("jobs") == COUNT


def test_salvage_overwrites_nothing_and_makes_no_store_of_nothing(node, path):
    assert "is in the data folder" in salvage(node, "--to", "data/new").stderr
    assert "is not empty" in salvage(node, "--to", ".").stderr
    path.write_text("my notes, " * 100)
    done = salvage(node)
    assert (done.returncode, "nothing in" in done.stderr) == (1, True)
    assert contents(node.data_dir.with_name("data.salvaged")) == {}
