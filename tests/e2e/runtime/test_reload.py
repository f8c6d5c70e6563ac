"""Reloading one node."""

import shutil
import ssl

import pytest
from pika.exceptions import (
    AMQPConnectionError,
    ChannelClosedByBroker,
    ConnectionClosedByBroker,
    NackError,
)

from meshbroker.testing import ConfigError, Node
from tests.e2e.auth.helpers import PASSWORD
from tests.e2e.runtime.helpers import count, drain, guest, publish, user
from tests.support.clients import bodies, consume, pump, refused, round_trip
from tests.support.ports import HOST, reserved_port
from tests.support.waiting import wait_until


def test_an_unchanged_file_changes_nothing(start, channel_as):
    node = start(Node(config={"users": [user("app")], "queues": [{"name": "jobs"}]}))
    channel = channel_as(node.port, "app")
    received = consume(channel, "jobs")
    assert node.reload() == []
    publish(channel, "jobs", b"1")
    wait_until(pump(channel, lambda: received), "the delivery")


def test_a_removed_user_is_closed_and_its_deliveries_return_while_others_stay(start, channel_as):
    node = start(Node(config={"users": [user("stays"), user("goes")], "queues": [{"name": "jobs"}]}))
    stays, goes = channel_as(node.port, "stays"), channel_as(node.port, "goes")
    publish(stays, "jobs", b"1")
    goes.basic_get("jobs")
    node.config["users"][1] = user("new")
    assert node.reload() == ["user 'goes': removed", "user 'new': added"]
    assert drain(stays, "jobs") == [b"1"]
    with pytest.raises(ConnectionClosedByBroker, match=r"320.*no longer has access"):
        round_trip(goes)
    with pytest.raises(AMQPConnectionError, match="403"):
        channel_as(node.port, "goes")
    round_trip(channel_as(node.port, "new"))


def test_a_new_password_replaces_a_remembered_one_and_leaves_connections_open(start, channel_as):
    node = start(Node(config={"users": [user("app")]}))
    channel = channel_as(node.port, "app")
    node.config["users"] = [user("app", "another")]
    assert node.reload() == ["user 'app': changed password_hash"]
    round_trip(channel)
    with pytest.raises(AMQPConnectionError, match="403"):
        channel_as(node.port, "app", PASSWORD)
    round_trip(channel_as(node.port, "app", "another"))


def test_changed_permissions_reach_open_channels_and_consumers(start, channel_as):
    queues = [{"name": "open"}, {"name": "secret"}]
    node = start(Node(config={"users": [user("app", read=".*")], "queues": queues}))
    allowed, forbidden = channel_as(node.port, "app"), channel_as(node.port, "app")
    received = consume(allowed, "open")
    consume(allowed, "amq.rabbitmq.reply-to", auto_ack=True)
    consume(forbidden, "secret")
    node.config["users"] = [user("app", read="^open$", write=".*")]
    node.reload()
    publish(allowed, "secret", b"hidden")
    publish(allowed, "open", b"seen")
    wait_until(pump(allowed, lambda: bodies(received) == [b"seen"]), "the delivery")
    assert count(allowed, "secret") == 1
    with refused(403, "queue 'secret'"):
        round_trip(forbidden)


def test_a_vhost_that_is_removed_and_put_back_keeps_its_messages_even_over_a_restart(start, channel_as):
    config = {"vhosts": [{"name": "shop"}], "queues": [{"name": "jobs", "vhost": "shop"}]}
    node = start(Node())
    for number, restart in enumerate([False, True, False]):
        node.config = config
        assert "vhost 'shop': added" in node.reload()
        channel = guest(channel_as, node, "shop")
        assert count(channel, "jobs") == number
        publish(channel, "jobs", b"%d" % number)
        node.config = {}
        node.reload()
        with pytest.raises(ConnectionClosedByBroker):
            round_trip(channel)
        with pytest.raises(AMQPConnectionError, match="530"):
            guest(channel_as, node, "shop")
        if restart:
            node.restart()
    node.config = config
    node.reload()
    channel = guest(channel_as, node, "shop")
    received = consume(channel, "jobs")
    wait_until(pump(channel, lambda: bodies(received) == [b"0", b"1", b"2"]), "the kept messages")


def test_policies_reach_existing_queues_and_exchanges_and_leave_them_again(start, channel_as):
    node = start(Node())
    channel = guest(channel_as, node)
    channel.exchange_declare("events")
    for queue in ("jobs", "strays"):
        channel.queue_declare(queue)
    channel.queue_bind("strays", "amq.fanout")
    publish(channel, "jobs", b"1")
    node.config["policies"] = [
        {"name": "short", "pattern": "^jobs", "max_length": 1, "overflow": "reject-publish"},
        {"name": "strays", "pattern": "^events", "alternate_exchange": "amq.fanout"},
    ]
    node.reload()
    with pytest.raises(NackError):
        publish(channel, "jobs", b"2")
    publish(channel, "", b"caught", exchange="events")
    node.config["policies"] = []
    node.reload()
    publish(channel, "jobs", b"3")
    publish(channel, "", b"dropped", exchange="events")
    assert (drain(channel, "jobs"), drain(channel, "strays")) == ([b"1", b"3"], [b"caught"])


def test_the_files_bindings_come_and_go_but_queues_and_clients_bindings_stay(start, channel_as):
    node = start(Node())
    channel = guest(channel_as, node)
    node.config = {
        "exchanges": [{"name": "events"}],
        "queues": [{"name": "jobs"}],
        "bindings": [{"source": "events", "queue": "jobs", "routing_key": key} for key in "abc"],
    }
    node.reload()
    channel.queue_bind("jobs", "events", "b")
    del node.config["bindings"][:2]
    assert node.reload() == [f"binding of 'jobs' to 'events' by {key!r}: removed" for key in "ab"]
    for key in "abc":
        publish(channel, key, key.encode(), exchange="events")
    node.config = {}
    assert "queue 'jobs': removed from the file; what it holds is kept" in node.reload()
    assert drain(channel, "jobs") == [b"b", b"c"]


def test_new_arguments_in_the_file_apply_to_the_queue(start, channel_as):
    node = start(Node(config={"queues": [{"name": "jobs"}]}))
    channel = guest(channel_as, node)
    publish(channel, "jobs", b"1", b"2")
    node.config["queues"][0]["arguments"] = {"x-max-length": 1}
    assert node.reload() == ["queue 'jobs': changed arguments"]
    assert drain(channel, "jobs") == [b"2"]


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ({"polices": []}, "did you mean policies"),
        ({"queues": [{"name": "q", "arguments": {"x-overflow": "spill"}}]}, r"queues\[0\].*'spill'"),
        (
            {"bindings": [{"source": "amq.match", "exchange": "amq.topic", "arguments": {"x-match": 1}}]},
            "x-match",
        ),
        ({"exchanges": [{"name": "stored", "type": "topic"}]}, "'type'.*must be deleted first"),
        ({"exchanges": [{"name": "transient"}]}, "'durable'.*must be deleted first"),
        ({"queues": [{"name": "transient"}]}, "'durable'.*must be deleted first"),
        ({"queues": [{"name": "fleeting", "arguments": {"x-queue-type": "quorum"}}]}, "auto-delete"),
        ({"tls": {"certificate_file": "none.pem", "key_file": "none.pem"}}, "cannot be read"),
    ],
)
def test_a_bad_file_says_why_and_none_of_it_is_applied(start, channel_as, mistake, reason):
    node = start(Node(config={"users": [user("app")]}))
    channel = channel_as(node.port, "app")
    channel.exchange_declare("stored", durable=True)
    channel.exchange_declare("transient")
    channel.queue_declare("transient")
    channel.queue_declare("fleeting", durable=True, auto_delete=True)
    good = node.config
    node.config = {"users": [user("other")], "exchanges": [{"name": "new"}], **mistake}
    with pytest.raises(ConfigError, match=reason):
        node.reload()
    round_trip(channel)
    with pytest.raises(ChannelClosedByBroker, match="404"):
        channel_as(node.port, "app").exchange_declare("new", passive=True)
    node.config = good
    assert node.reload() == []


def test_what_needs_a_restart_is_named_each_time_and_not_applied(start, channel_as):
    node = start(Node())
    node.config = {"limits": {"max_message_bytes": 1}, "queues": [{"name": "jobs"}]}
    assert node.reload() == ["queue 'jobs': added", "limits.max_message_bytes: needs a restart"]
    assert node.reload() == ["limits.max_message_bytes: needs a restart"]
    publish(guest(channel_as, node), "jobs", b"longer than one byte")


def test_a_renewed_certificate_serves_new_clients_and_old_ones_stay(start, channel_as, authority, stranger):
    port = start(reserved_port())
    identity = authority.issue("node")
    node = start(Node(config={"tls": {"listen": f"{HOST}:{port}", **identity}}))
    early = channel_as(port, "guest", "guest", tls=authority.client())
    for key, path in stranger.issue("node").items():
        shutil.copy(path, identity[key])
    assert node.reload() == [f"certificate file {identity['certificate_file']}: changed"]
    round_trip(early)
    round_trip(channel_as(port, "guest", "guest", tls=stranger.client()))
    with pytest.raises(ssl.SSLCertVerificationError):
        channel_as(port, "guest", "guest", tls=authority.client())

    del node.config["tls"]
    assert node.reload() == ["[tls]: needs a restart"]
    round_trip(channel_as(port, "guest", "guest", tls=stranger.client()))
