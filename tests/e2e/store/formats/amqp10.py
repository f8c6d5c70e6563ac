"""All that only AMQP 1.0 leaves in a store, and the check that it is still there."""

from tests.e2e.store.formats.scene import DAY_MS, DECADE_MS
from tests.support.bare import SMALL_MESSAGES, notes, send, send_bare, take_intact
from tests.support.clients import bodies
from tests.support.proton import DURABLE, MODIFIED, RELEASED, Client

TOPIC = {"capabilities": ["topic"]}
SUBSCRIPTION = {"name": "watch", "selector": "n > 1", **DURABLE, **TOPIC}


def leave_amqp10(node):
    send_bare(node, "enveloped", SMALL_MESSAGES)
    send(node, "returned", ["released", "noted", "fresh"])
    send(node, "grouped", ["a1", "a2"], group_id="a")
    send(node, "grouped", ["b1"], group_id="b")
    for body, delay_ms in (("in a day", DAY_MS), ("in a decade", DECADE_MS)):
        send(node, "scheduled", [body], annotations=notes(delivery_delay=delay_ms))
    with Client(node.port, container="app") as client:
        released, noted = client.receiver("returned").take(2)
        released.settle(RELEASED)
        noted.settle(MODIFIED, failed=True, annotations=notes(why="busy"))
        client.receiver("prices", **SUBSCRIPTION).detach()
        client.close()
    send(node, "prices", ["before"], properties={"n": 2}, **TOPIC)


def check_amqp10(node, after_crash=False):
    """It leaves the queue "scheduled" alone, as what is due depends on the date."""
    for body, number in (("unwanted", 1), ("after", 3)):
        send(node, "prices", [body], properties={"n": number}, **TOPIC)
    assert node.ready_count("subscription.app.watch") == 2
    with Client(node.port, container="app") as client:
        take_intact(client.receiver("enveloped"), SMALL_MESSAGES)
        returned = client.receiver("returned").drain()
        histories = [(False, 1)] * 3 if after_crash else [(False, 0), (False, 1), (True, 0)]
        assert [each.history for each in returned] == histories
        assert [each.message.annotations.get("x-opt-why") for each in returned] == [None, "busy", None]
        assert client.receiver("grouped").get().body == "a1"
        assert bodies(client.receiver("grouped").drain()) == ["b1"]
        assert bodies(client.receiver("prices", **SUBSCRIPTION).drain()) == ["before", "after"]
