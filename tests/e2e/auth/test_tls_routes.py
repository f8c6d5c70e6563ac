"""Routes to a broker that wants TLS."""

import random

import pytest

from tests.e2e.auth.helpers import PASSWORD, add_tls, add_user
from tests.support.clients import bodies, consume, pump
from tests.support.ports import HOST
from tests.support.waiting import wait_until


@pytest.fixture
def hub(mesh):
    hub = mesh.node("hub")
    add_user(hub, "app")
    add_user(hub, "edge", password_hash=None)
    for queue in ("in", "out"):
        hub.add_queue(queue)
    return hub


@pytest.fixture
def edge(mesh):
    edge = mesh.node("edge")
    for queue in ("in", "out"):
        edge.add_queue(queue)
    return edge


def add_routes(edge, **settings):
    for direction in ("pull", "push"):
        edge.add("routes", name=direction, direction=direction, queue="out", to_queue="in", **settings)


@pytest.mark.parametrize("protocol", ["0-9-1", "1.0"])
@pytest.mark.parametrize("login", ["password", "certificate"])
def test_routes_move_messages_both_ways_over_tls(mesh, hub, edge, authority, channel_as, login, protocol):
    port = add_tls(mesh, hub, authority.issue("hub"), client_ca_file=authority.file)
    user, identity = (f"app:{PASSWORD}@", {}) if login == "password" else ("", authority.issue("edge"))
    add_routes(
        edge, url=f"amqps://{user}{HOST}:{port}/", protocol=protocol, ca_file=authority.file, **identity
    )
    ends = channel_as(hub.start().port, "app"), edge.start().channel()
    ends[1].confirm_delivery()
    sent = [random.Random(size).randbytes(size) for size in (0, 16384, 3_000_000, 5)]
    for sender, receiver in (ends, reversed(ends)):
        for body in sent:
            sender.basic_publish("", "out", body)
        received = consume(receiver, "in", auto_ack=True)
        wait_until(pump(receiver, lambda received=received: len(received) == len(sent)), "every message")
        are_intact = bodies(received) == sent
        assert are_intact


def test_routes_move_nothing_until_the_other_broker_is_proved(mesh, hub, edge, authority, stranger):
    port = add_tls(mesh, hub, stranger.issue("hub"))
    add_routes(edge, url=f"amqps://app:{PASSWORD}@{HOST}:{port}/", ca_file=authority.file)
    hub.start()
    edge.start()
    for direction in ("pull", "push"):
        assert "certificate is not accepted" in edge.wait_log(f"route {direction} is down")
    assert "is up" not in edge.log
    assert PASSWORD not in edge.log
