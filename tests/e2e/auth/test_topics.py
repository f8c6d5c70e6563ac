"""Topic permissions: which keys a user may publish and bind with, by every way in."""

import pytest
from pika.exceptions import UnroutableError

from tests.e2e.amqp10.test_rabbitmq_habits import manage  # noqa: F401
from tests.e2e.auth.helpers import EVERYTHING, PASSWORD, add_user, rabbitmq_hash
from tests.e2e.federation.test_consent import link_as
from tests.support.api import path
from tests.support.clients import bodies, persistent, refused
from tests.support.mesh import Mesh, reviewed
from tests.support.proton import Client, ended
from tests.support.waiting import wait_until

USER = "a.b"  # as a pattern, it would match aXb too
OWN = {"write": r"^{username}\.|^{client_id}$", "read": r"^{vhost}\."}
UNAUTHORIZED = "amqp:unauthorized-access"
DELAYED_TOPIC = {"type": "x-delayed-message", "arguments": {"x-delayed-type": "topic"}}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with reviewed(Mesh(tmp_path_factory.mktemp("topics"))) as mesh:
        node = mesh.node("a").serve_http()
        node.add("vhosts", name="red")
        node.add("exchanges", name="later", **DELAYED_TOPIC)
        node.add("exchanges", name="open", type="topic")
        node.add_queue("all")
        for source in ("amq.topic", "later"):
            node.add("bindings", source=source, queue="all", routing_key="#")
        topics = [{"vhost": "*", "exchange": name, **OWN} for name in ("amq.topic", "amq.direct", "later")]
        topics.append({"vhost": "red", "exchange": "amq.topic", "write": "^(a|aa)+$"})
        quick = rabbitmq_hash("sha256")
        add_user(node, USER, password_hash=quick, vhost="*", tags=["management"], topic_permissions=topics)
        add_user(node, "guest", password_hash=rabbitmq_hash("sha256", "guest"))
        yield node.start()


@pytest.mark.parametrize("exchange", ["amq.topic", "later"])
def test_each_key_of_a_publish_needs_write_and_that_of_a_binding_read(node, channel_as, exchange):
    def channel():
        return channel_as(node.port, USER)

    for key in ("a.b.1", "{client_id}"):
        channel().basic_publish(exchange, key, key.encode(), persistent(headers={"BCC": ["a.b.2"]}))
    for key, headers in (
        ("aXb.1", {"x-delay": 1}),
        ("a.b.1", {"CC": ["aXb.1"]}),
        ("a.b.1", {"BCC": ["aXb.1"]}),
    ):
        with refused(403, f"write access to topic 'aXb.1' in exchange '{exchange}' in vhost '/' refused"):
            channel().basic_publish(exchange, key, b"no", persistent(headers=headers))
    transaction = channel().connection.channel()
    transaction.tx_select()
    with refused(403, "write access to topic"):
        transaction.basic_publish(exchange, "a.b.1", b"rolled back")
        transaction.basic_publish(exchange, "other", b"no")
        transaction.tx_commit()
    assert bodies(node.drain("all")) == [b"a.b.1", b"{client_id}"]

    for act in ("queue_bind", "queue_unbind", "exchange_bind", "exchange_unbind"):
        destination = "all" if act.startswith("queue") else "open"
        getattr(channel(), act)(destination, exchange, "/.#")
        with refused(403, "read access to topic '#'"):
            getattr(channel(), act)(destination, exchange, "#")


def test_only_the_named_topic_exchange_is_limited_and_doubt_refuses(node, channel_as):
    channel = channel_as(node.port, USER)
    for exchange in ("amq.direct", "open"):
        channel.basic_publish(exchange, "any", b"")
        channel.queue_bind("all", exchange, "some")
    channel.exchange_bind("amq.topic", "open", "some")
    red = channel_as(node.port, USER, vhost="red")
    red.basic_publish("amq.topic", "aaa", b"")
    red.exchange_bind("amq.fanout", "amq.topic", "")  # all that an empty pattern allows
    with refused(403, "read access"):
        red.exchange_bind("amq.fanout", "amq.topic", "red.#")
    with refused(403, "write access"):
        channel_as(node.port, USER, vhost="red").basic_publish("amq.topic", "a" * 200 + "!", b"")
    node.wait_log("takes too long")


def test_amqp_10_and_http_meet_the_same_rule(node):
    with Client(node.port, USER, PASSWORD) as client:
        for address, fields in (
            ("/exchanges/amq.topic/{}", {}),
            (None, {"address": "/exchanges/amq.topic/{}"}),
            ("/exchange/amq.topic", {"subject": "{}"}),
            ("/topic/{}", {}),
        ):
            good, bad = (
                (
                    client.sender(address and address.format(key)),
                    {k: v.format(key) for k, v in fields.items()},
                )
                for key in ("a.b.1", "other")
            )
            good[0].put(b"yes", **good[1])
            assert bad[0].rejection(body=b"no", **bad[1]).name == UNAUTHORIZED
        coordinator = client.coordinator()
        transaction = coordinator.declare()
        client.sender("/topic/other").send(body=b"no", transaction=transaction)
        assert "write access to topic 'other'" in coordinator.discharge(transaction, False).description
        client.receiver("/.news", capabilities=["topic"])
        with ended(UNAUTHORIZED, "read access to topic 'news'"):
            client.receiver("news", capabilities=["topic"]).wait_end()

    api = node.api.as_user(USER, PASSWORD)
    for target, key in (
        (path("exchanges", "/", "amq.topic", "publish"), "a.b.1"),
        (path("bindings", "/", "e", "amq.topic", "q", "all"), "/.1"),
    ):
        body = {"payload": "yes", "properties": {}}
        api.do("POST", target, body | {"routing_key": key})
        assert "access to topic 'other'" in api.send("POST", target, body | {"routing_key": "other"}).reason
    assert bodies(node.drain("all")) == [b"yes"] * 5


@pytest.fixture
def client(node):
    with Client(node.port, USER, PASSWORD) as client:
        yield client


def test_a_binding_by_amqp_10_management_needs_read(manage):  # noqa: F811
    binding = {"source": "amq.topic", "destination_queue": "all", "arguments": {}}
    assert manage("POST", "/bindings", binding | {"binding_key": "/.2"})[0] == "204"
    assert manage("POST", "/bindings", binding | {"binding_key": "other"})[0] == "403"


def test_a_reload_reaches_open_channels_and_a_links_bindings(mesh, channel_as):
    home, borrower = mesh.node("home").serve_http(), mesh.node("borrower").serve_http()
    for node in (home, borrower):
        node.add("exchanges", name="events", type="topic", federated=True)
    borrower.add_queue("all")
    for key in ("eu.#", "us.#"):
        borrower.add("bindings", source="events", queue="all", routing_key=key)
    link_as(borrower, home, exchanges=["events"])
    add_user(home, "app", **EVERYTHING)
    _, link, app = home.config["users"]
    link["topic_permissions"] = [{"exchange": "events", "read": "^eu"}]
    mesh.start()
    channel = channel_as(home.port, "app")

    def waits():
        return borrower.api.get("/api/mesh")["links"][0]["waiting_for"]

    def is_copied(key):
        try:
            channel.basic_publish("events", key, key.encode(), mandatory=True)
        except UnroutableError:
            return False
        assert bodies(borrower.collect("all", 1)) == [key.encode()]
        return True

    barred = ["exchange 'events' has bindings that a topic permission refuses at home"]
    wait_until(waits, "the refusal")
    assert waits() == barred
    home.wait_log("for key 'us.#': a topic permission of user 'link' refuses it")
    wait_until(lambda: is_copied("eu.1"), "the binding that is allowed")
    assert not is_copied("us.1")

    link["topic_permissions"] = []
    home.reload()
    wait_until(lambda: is_copied("us.1"), "the binding that was refused")
    assert waits() == []

    link["topic_permissions"] = [{"exchange": "events", "read": "^us"}]
    home.reload()
    assert (is_copied("eu.1"), is_copied("us.1")) == (False, True)
    wait_until(lambda: waits() == barred, "the new refusal")
    borrower.channel().queue_unbind("all", "events", "eu.#")
    wait_until(lambda: waits() == [], "the refusal to end with its binding")

    app["topic_permissions"] = [{"exchange": "events", "write": "^eu"}]
    home.write_config()
    assert home.api.do("POST", "/api/reload", {})["changes"] == ["user 'app': changed topic_permissions"]
    with refused(403, "write access to topic 'us.1'"):
        channel.basic_publish("events", "us.1", b"")
