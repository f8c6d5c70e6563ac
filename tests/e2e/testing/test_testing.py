"""meshbroker.testing, as its users use it."""

import asyncio
import logging
import shutil
import signal
import socket
import subprocess
import sys
import threading

import aio_pika
import pika
import pytest
import trio

from meshbroker.testing import ConfigError, Mesh, Node
from tests.e2e.runtime.helpers import user
from tests.support.clients import PERSISTENT, consume, pump
from tests.support.waiting import wait_until

JOBS = {"queues": [{"name": "jobs"}]}


def channel_to(node):
    channel = pika.BlockingConnection(pika.URLParameters(node.url)).channel()
    channel.confirm_delivery()
    return channel


def is_refused(node):
    with socket.socket() as probe:
        return probe.connect_ex((node.host, node.port)) != 0


def process_state():
    loggers = [logging.getLogger(), logging.getLogger("meshbroker")]
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    return handlers, [(each.level, list(each.handlers)) for each in loggers]


def node_threads():
    return [each.name for each in threading.enumerate() if each.name.startswith(("meshbroker", "store"))]


def test_a_node_touches_nothing_global_and_leaves_nothing_even_with_a_client_open():
    before = process_state()
    with Node() as node:
        channel_to(node).queue_declare("jobs", durable=True)
        assert process_state() == before
        assert node.data_dir.exists() and node_threads()
    assert not node.data_dir.exists() and not node_threads() and is_refused(node)
    with pytest.raises(RuntimeError, match="is closed"):
        node.start()


def test_a_stopped_node_refuses_clients_and_comes_back_at_its_url_with_its_messages():
    with Node(config=JOBS) as node:
        channel_to(node).basic_publish("", "jobs", b"kept", PERSISTENT)
        node.stop()
        assert is_refused(node)
        node.start()
        node.restart()
        assert channel_to(node).basic_get("jobs")[2] == b"kept"


def test_a_nearly_full_disk_blocks_no_publisher(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with Node(config=JOBS) as node:
        channel = channel_to(node)
        channel.basic_publish("", "jobs", b"passes")
        assert channel.basic_get("jobs")[2] == b"passes"


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"queus": []}, "did you mean queues"),
        ({"amqp": {"listen": "127.0.0.1:0"}}, r"sets \[amqp\] itself"),
        ({"queues": [{"name": None}]}, "not what a file could hold"),
        ({"queues": [{"name": "q", "arguments": {"x-message-ttl": "soon"}}]}, "x-message-ttl"),
    ],
)
def test_a_bad_config_is_explained_and_leaves_nothing_of_the_mesh(config, reason):
    mesh = Mesh("good", "bad", configs={"bad": config})
    with pytest.raises(ConfigError, match=reason), mesh:
        pass
    assert not node_threads() and all(is_refused(node) and not node.data_dir.exists() for node in mesh)


def test_a_mesh_federates_every_queue_and_heals_after_a_node_stops():
    with Mesh("eu", "us", "asia", config=JOBS) as mesh:
        assert mesh.links_down() == []
        mesh["eu"].stop()
        mesh.wait_for_links()
        with pytest.raises(TimeoutError, match="us's link to eu is not up"):
            mesh["us"].wait_for_links(0)
        mesh["eu"].start()
        mesh.wait_for_links()
        channel_to(mesh["eu"]).basic_publish("", "jobs", b"far")
        assert channel_to(mesh["us"]).basic_get("jobs")[2] == b"far"


@pytest.mark.parametrize("name", ["app", "guest"])
def test_a_mesh_links_whatever_users_its_config_has(name):
    with Mesh("eu", "us", config=JOBS | {"users": [user(name, "guest")]}) as mesh:
        channel_to(mesh["eu"]).basic_publish("", "jobs", b"far")
        assert channel_to(mesh["us"]).basic_get("jobs")[2] == b"far"


def test_a_mesh_starts_and_ends_without_a_warning(caplog):
    with Mesh("eu", "us", "asia"):
        pass
    assert caplog.messages == []


def test_links_can_be_tuned_or_left_out():
    upstreams = {("eu", "us"): None, ("us", "eu"): {"exchanges": ["amq.fanout"]}}
    with Mesh("eu", "us", config=JOBS, upstream={"queues": []}, upstreams=upstreams) as mesh:
        assert "upstreams" not in mesh["eu"].config
        there = channel_to(mesh["us"])
        there.queue_bind("jobs", "amq.fanout")
        received = consume(there, "jobs")
        here = channel_to(mesh["eu"])
        here.basic_publish("", "jobs", b"stays")
        here.basic_publish("amq.fanout", "", b"copied")
        wait_until(pump(there, lambda: received), "the copy")
        assert (received[0].body, here.basic_get("jobs")[2]) == (b"copied", b"stays")
    with pytest.raises(ValueError, match="no node named 'ue'"):
        Mesh("eu", configs={"ue": {}})


def test_it_works_from_asyncio():
    async def main():
        async with Mesh("eu", "us", config=JOBS) as mesh:
            await mesh["us"].arestart()
            await mesh.await_for_links()
            async with (
                await aio_pika.connect(mesh["eu"].url) as eu,
                await aio_pika.connect(mesh["us"].url) as us,
            ):
                await (await eu.channel()).default_exchange.publish(aio_pika.Message(b"far"), "jobs")
                return (await (await (await us.channel()).get_queue("jobs")).get(no_ack=True)).body

    assert asyncio.run(main()) == b"far"
    assert not node_threads()


@pytest.mark.parametrize("run", [lambda main: asyncio.run(main()), trio.run], ids=["asyncio", "trio"])
def test_astop_stops_every_node_and_astart_brings_back_their_messages(run):
    async def main():
        async with Mesh("eu", "us", config=JOBS) as mesh:
            channel_to(mesh["eu"]).basic_publish("", "jobs", b"kept", PERSISTENT)
            await mesh.astop()
            assert not node_threads() and all(is_refused(node) and not node.running for node in mesh)
            await mesh.astart()
            return channel_to(mesh["eu"]).basic_get("jobs")[2]

    assert run(main) == b"kept"


def test_a_start_that_asyncio_cancels_leaves_no_node():
    async def main(node):
        task = asyncio.create_task(node.__aenter__())
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main(node := Node()))
    assert not node_threads() and is_refused(node)


def test_it_works_from_trio_and_cleans_up_when_cancelled():
    async def main():
        with trio.CancelScope() as scope:
            async with Node() as node:
                node.config = JOBS
                assert await node.areload() == ["queue 'jobs': added"]
                async with await trio.open_tcp_stream(node.host, node.port) as stream:
                    await stream.send_all(b"AMQP\0\0\x09\x01")
                    assert b"meshbroker" in await stream.receive_some()
                scope.cancel()
                await trio.sleep_forever()
        return node

    assert is_refused(trio.run(main)) and not node_threads()


USERS_TESTS = """
import sys
import pika
import pytest

def test_unused():
    assert "meshbroker.pytest_plugin" in sys.modules
    assert not {"meshbroker.testing", "meshbroker.node"} & sys.modules.keys()

@pytest.fixture
def meshbroker_config():
    return {"queues": [{"name": "jobs"}]}

def test_fixtures(meshbroker_node, meshbroker_mesh):
    for node in (meshbroker_node, *meshbroker_mesh("eu", "us")):
        with pika.BlockingConnection(pika.URLParameters(node.url)) as connection:
            connection.channel().queue_declare("jobs", passive=True)
"""


def test_pytest_finds_the_fixtures_and_loads_no_broker_until_one_is_used(tmp_path):
    (tmp_path / "test_theirs.py").write_text(USERS_TESTS)
    run = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in run.stdout, run.stdout
