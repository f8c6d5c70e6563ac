"""Which queue arguments are accepted, and how they are compared."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.clients import bodies, refused

BAD = [
    ("x-message-ttl", -1),
    ("x-message-ttl", "60"),
    ("x-expires", 0),
    ("x-max-length", -1),
    ("x-max-length", True),
    ("x-max-length-bytes", "many"),
    ("x-overflow", "explode"),
    ("x-dead-letter-exchange", 1),
    ("x-dead-letter-routing-key", "without an exchange"),
    ("x-max-priority", 256),
    ("x-max-priority", -1),
    ("x-delivery-limit", "twice"),
    ("x-single-active-consumer", "yes"),
    ("x-dead-letter-strategy", "exactly-once"),
    ("x-consumer-timeout", "long"),
    ("x-delayed-retry-type", "all"),
]
PAIRS = {
    "x-message-ttl": (1000, 2000),
    "x-expires": (60_000, 70_000),
    "x-max-length": (1, 2),
    "x-max-length-bytes": (1, 2),
    "x-overflow": ("reject-publish", "reject-publish-dlx"),
    "x-dead-letter-exchange": ("", "other"),
    "x-max-priority": (1, 2),
    "x-delivery-limit": (1, 2),
    "x-single-active-consumer": (True, False),
    "x-queue-type": ("quorum", "classic"),
    "x-dead-letter-strategy": ("at-least-once", "at-most-once"),
    "x-consumer-timeout": (60_000, 70_000),
}


@pytest.mark.parametrize(("argument", "value"), BAD)
def test_a_bad_argument_is_refused_by_name_with_406(node, name, argument, value):
    with refused(406, argument):
        node.declare(name, {argument: value})
    assert not node.has_queue(name)


@pytest.mark.parametrize("argument", PAIRS)
def test_a_redeclare_must_repeat_an_argument(node, name, argument):
    first, second = PAIRS[argument]
    node.declare(name, {argument: first})
    node.declare(name, {argument: first})
    for different in ({argument: second}, {}):
        with refused(406, argument):
            node.declare(name, different)


def test_arguments_that_a_rabbitmq_of_one_node_takes_are_accepted(node, name):
    arguments = {
        "x-queue-type": "quorum",
        "x-quorum-initial-group-size": 3,
        "x-queue-leader-locator": "balanced",
        "x-delivery-limit": -1,
        "x-delayed-retry-type": "disabled",
        "x-ha-policy": "all",  # which RabbitMQ ignores too
    }
    assert node.has_queue(node.declare(name, arguments))
    node.wait_log(f"'{name}' in vhost '/' asks for replicas")


def test_no_queue_type_means_classic(node, name):
    node.declare(name)
    assert node.has_queue(node.declare(name, {"x-queue-type": "classic"}))


def test_a_stream_is_refused_by_name_with_406(node, name):
    with refused(406, "stream"):
        node.declare(name, {"x-queue-type": "stream"})


@pytest.mark.parametrize("flag", [{"durable": False}, {"exclusive": True}, {"auto_delete": True}], ids=str)
def test_a_quorum_queue_must_be_durable_shared_and_lasting(channel, name, flag):
    with refused(406):
        channel.queue_declare(name, arguments={"x-queue-type": "quorum"}, **{"durable": True} | flag)


def test_a_queue_that_was_stored_with_arguments_now_refused_opens_and_says_so(solo):
    stand_ins = {"y-delayed-retry-type": "all", "y-dead-letter-strategy": "mistyped"}
    solo.start().publish(solo.declare("jobs", stand_ins), [b"hello"])
    solo.stop()
    with closing(sqlite3.connect(solo.data_dir / "store.sqlite3")) as store, store:
        for key, value in store.execute("SELECT key, value FROM definitions").fetchall():
            value = value.replace(b"y-delayed", b"x-delayed").replace(b"y-dead", b"x-dead")
            store.execute("UPDATE definitions SET value = ? WHERE key = ?", (value, key))
    solo.start().wait_log("x-delayed-retry-type that has no effect")
    assert bodies(solo.drain(solo.declare("jobs"))) == [b"hello"]
