"""Exchange types from a package that pip has installed apart from this one."""

import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.support.api import path
from tests.support.clients import bodies, persistent, refused
from tests.support.mesh import Mesh

pytestmark = pytest.mark.xdist_group("installed-plugins")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a node that has the package."""
    folder = tmp_path_factory.mktemp("plugin")
    source, wheel = Path(__file__).with_name("package"), folder / "sample_exchanges-1-py3-none-any.whl"
    info = "sample_exchanges-1.dist-info/"
    with ZipFile(wheel, "w") as archive:  # by hand, as a build backend would have to be downloaded
        archive.write(source / "sample_exchanges.py", "sample_exchanges.py")
        archive.write(source / "entry_points.txt", info + "entry_points.txt")
        archive.writestr(info + "METADATA", "Metadata-Version: 2.1\nName: sample-exchanges\nVersion: 1\n")
        archive.writestr(info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(info + "RECORD", "")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--disable-pip-version-check"]
    subprocess.run([*pip, "--target", folder / "site", wheel], check=True)
    return {"PYTHONPATH": str(folder / "site")}


@pytest.fixture(scope="module")
def node(tmp_path_factory, installed):
    with Mesh(tmp_path_factory.mktemp("node")) as mesh:
        node = mesh.node("shared")
        node.environment = installed
        yield node.start()


def bound(node, name, kind, key="a"):
    node.channel().exchange_declare(name, kind, durable=True)
    node.bind(node.declare(name), name, key)


def test_a_plugin_routes_and_refuses(node, name):
    bound(node, name, "x-prefix")
    node.publish("", [b"apple", b"pear"], exchange=name)
    assert bodies(node.drain(name)) == [b"apple"]
    with refused(406, "a prefix cannot be empty"):
        node.bind(name, name, "")


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("x-unimportable", "ModuleNotFoundError"), ("x-hollow", "no method add()"), ("x-faulty", "no start")],
)
def test_a_plugin_that_cannot_start_fails_the_declare(node, name, kind, reason):
    with refused(406, reason):
        node.channel().exchange_declare(name, kind, arguments={"fail": True})
    assert not node.has_exchange(name)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"raise", "ValueError: no route"),
        (b"exit", "SystemExit"),
        (b"none", "TypeError"),
        (b"names", "not one of the exchange's bindings"),
        (b"endless", "more than once"),
    ],
)
def test_a_fault_in_routing_costs_one_publish(node, name, body, reason):
    bound(node, name, "x-faulty")
    with refused(406, reason):
        node.publish("", [body], exchange=name)
    node.publish("", [b"fine"], exchange=name)
    assert bodies(node.drain(name)) == [b"fine"]


def test_a_fault_fails_a_bind_but_no_delete(node, name):
    bound(node, name, "x-faulty")
    with refused(406, "no bind"):
        node.bind(name, name, "fail")
    node.channel().queue_delete(name)
    assert not node.has_queue(name)


def rescue(node):
    """A policy that gives the exchange "x" an alternate, which feeds the queue "rescued"."""
    node.add("exchanges", name="spare", type="fanout")
    node.add_queue("rescued")
    node.add("bindings", source="spare", queue="rescued")
    node.add("policies", name="rescue", pattern="x", apply_to="exchanges", alternate_exchange="spare")


def restart(node):
    node.close_clients()
    node.stop()
    node.start()


def test_a_dead_letter_that_a_plugin_fails_on_waits_for_an_alternate_exchange(faulty_mesh, installed):
    node = faulty_mesh.node("n")
    node.environment = installed
    node.start()
    bound(node, "x", "x-faulty")
    node.declare("dying", {"x-dead-letter-exchange": "x", "x-message-ttl": 0})
    node.publish("dying", [b"raise", b"fine"], properties=persistent())
    assert "an alternate exchange would take the message" in node.wait_log("holds dead letters")
    rescue(node)
    restart(node)
    assert bodies(node.collect("x", 1)) == [b"fine"]
    assert bodies(node.collect("rescued", 1)) == [b"raise"]


def test_a_fault_loses_no_copy_and_no_routed_message(faulty_mesh, installed):
    home, away = faulty_mesh.node("home"), faulty_mesh.node("away")
    for node in (home, away):
        node.environment = installed
        node.add("exchanges", name="x", type="x-faulty")
    home.add_queue("out")
    away.add_queue("q")
    away.add("bindings", source="x", queue="q", routing_key="a")
    away.add_upstream(home, exchanges=["x"])
    faulty_mesh.start()
    away.bind("q", "x", "b")  # answered once the home has the bindings
    away.close_clients()
    away.stop()
    home.publish("", [b"copied"], exchange="x")
    home.publish("out", [b"raise", b"pulled"])
    away.add("routes", name="r", url=home.url, direction="pull", queue="out", to_exchange="x")
    away.environment = installed | {"SAMPLE_FAILS_TO_ROUTE": "held"}
    home.publish("", [b"held", b"copied too"], exchange="x")
    away.start()
    assert sorted(bodies(away.collect("q", 2))) == [b"copied", b"pulled"]
    assert "ValueError: no route" in away.wait_log("copies wait at home")
    rescue(away)
    restart(away)
    assert bodies(away.collect("q", 1)) == [b"copied too"]
    assert bodies(away.collect("rescued", 1)) == [b"held"]
    away.close_clients()
    away.stop()
    assert bodies(home.collect("out", 1)) == [b"raise"]


def test_an_exchange_outlives_its_plugin(faulty_mesh, installed):
    node = faulty_mesh.node("n").serve_http()
    node.environment = installed
    node.start()
    for name in ("kept", "deleted"):
        bound(node, name, "x-faulty")
    node.declare("dying", {"x-dead-letter-exchange": "kept", "x-max-length": 1})

    def restart_with(environment):
        node.environment = environment
        restart(node)

    restart_with({})
    node.wait_log("no installed plug-in provides that type", times=2)
    assert "no installed plug-in" in node.api.get(path("exchanges", "/", "kept"))["problem"]
    assert node.api.metrics()["meshbroker_exchange_unavailable", "kept", "/"] == 1
    with refused(406, "'x-faulty': no installed plug-in"):
        node.publish("", [b"refused"], exchange="kept")
    with refused(406, "no installed plug-in"):
        node.bind("kept", "kept", "b")
    node.channel().exchange_delete("deleted")
    node.publish("dying", [b"letter"], properties=persistent())
    channel = node.channel()
    channel.basic_reject(channel.basic_get("dying")[0].delivery_tag, requeue=False)
    channel.close()

    restart_with(installed | {"SAMPLE_FAILS_TO_BIND": "1"})
    with refused(406, "no bind"):
        node.publish("", [b"refused"], exchange="kept")

    restart_with(installed)
    assert bodies(node.collect("kept", 1)) == [b"letter"]
    assert not node.has_exchange("deleted")
