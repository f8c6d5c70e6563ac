import pytest
from proton import Described, Terminus

from tests.support.clients import bodies
from tests.support.proton import COPY, DURABLE, NO_LOCAL, ended

NOT_LOCAL = {"no-local": Described(NO_LOCAL, "NoLocalFilter{}")}
LOCKED = "amqp:resource-locked"


@pytest.fixture
def publisher(node, connect, name):
    return connect(node).sender(name, capabilities=["topic"])


@pytest.fixture
def subscribe(name):
    """As Qpid JMS does."""

    def subscribe(client, link_name=None, *capabilities, topic=name, **options):
        capabilities = ["topic", *capabilities]
        return client.receiver(topic, name=link_name, capabilities=capabilities, **COPY, **options)

    return subscribe


def look_up(client, link_name):
    return client.receiver(None, name=link_name, type=Terminus.UNSPECIFIED)


def test_each_subscriber_gets_what_is_sent_while_it_is_there(node, client, name, publisher, subscribe):
    publisher.put("unheard")
    everything, some = subscribe(client), subscribe(client, selector="n > 1")
    for n in (1, 2):
        publisher.put(n, properties={"n": n})
    node.publish(name, [b"old"], exchange="amq.topic")
    assert (bodies(everything.drain()), bodies(some.drain())) == ([1, 2, b"old"], [2])
    assert not node.has_queue(name)


def test_a_plain_subscription_leaves_nothing_behind(node, client, name, subscribe):
    def bindings():
        return [each for each in node.api.get("/api/bindings") if each["routing_key"] == name]

    subscriber = subscribe(client)
    [binding] = bindings()
    subscriber.detach()
    assert (bindings(), node.has_queue(binding["destination"])) == ([], False)


@pytest.mark.parametrize("terminus", [{}, DURABLE], ids=["plain", "durable"])
def test_no_local_skips_its_own_connections_messages(client, name, publisher, subscribe, terminus):
    subscriber, other = subscribe(client, filters=NOT_LOCAL, **terminus), subscribe(client)
    client.sender(name, capabilities=["topic"]).put("own")
    publisher.put("other")
    assert (bodies(subscriber.drain()), bodies(other.drain())) == (["other"], ["own", "other"])


@pytest.mark.parametrize("leaving", ["detach", "close", "drop"])
def test_a_durable_subscription_collects_while_its_subscriber_is_away(
    node, connect, name, publisher, subscribe, leaving
):
    client = connect(node, container=name)
    subscriber = subscribe(client, "sub", **DURABLE)
    publisher.put("held")
    subscriber.get()
    getattr(subscriber if leaving == "detach" else client, leaving)()
    node.wait_ready_count(f"subscription.{name}.sub", 1)
    publisher.put("away")
    assert subscribe(connect(node), "sub", **DURABLE).drain() == []
    assert bodies(subscribe(connect(node, container=name), "sub", **DURABLE).drain()) == ["held", "away"]


def test_closing_a_durable_subscriber_unsubscribes(client, publisher, subscribe):
    subscriber = subscribe(client, "sub", **DURABLE)
    publisher.put("dropped")
    subscriber.get()
    subscriber.close()
    with ended("amqp:not-found", "'sub'"):
        look_up(client, "sub")


def test_a_null_source_finds_the_subscription_to_close(node, connect, name, publisher, subscribe):
    first, second, third = (connect(node, container=name) for _ in range(3))
    subscriber = subscribe(first, "sub", selector="n IS NULL", filters=NOT_LOCAL, **DURABLE)
    with ended(LOCKED):
        look_up(second, "sub").close()
    subscriber.detach()
    publisher.put("kept")
    found = look_up(third, "sub")
    assert (found.address, found.remote.expiry_policy) == (name, Terminus.EXPIRE_NEVER)
    assert node.ready_count(f"subscription.{name}.sub") == 1
    found.close()
    assert not node.has_queue(f"subscription.{name}.sub")


@pytest.mark.parametrize(
    "change", [{"topic": "other"}, {"selector": "TRUE"}, {"filters": NOT_LOCAL}], ids=str
)
def test_other_terms_replace_a_subscription_unless_it_is_in_use(
    node, connect, name, publisher, subscribe, change
):
    first = connect(node, container=name)
    subscribe(first, "sub", **DURABLE)
    publisher.put("old")
    for terms in ({}, change):
        with ended(LOCKED):
            subscribe(connect(node, container=name), "sub", **terms, **DURABLE)
    first.close()
    subscriber = subscribe(connect(node, container=name), "sub", **change, **DURABLE)
    publisher.put("new")
    assert bodies(subscriber.drain()) == ([] if "topic" in change else ["new"])


@pytest.mark.parametrize("terminus", [{}, DURABLE], ids=["volatile", "durable"])
@pytest.mark.parametrize("scope", [[], ["global"]], ids=["container", "global"])
def test_the_members_of_a_shared_subscription_compete(
    node, connect, name, publisher, subscribe, scope, terminus
):
    def join(number):
        client = connect(node, container=None if scope else name)
        return subscribe(client, f"{name}|{''.join(scope)}{number}", "shared", *scope, **terminus)

    first, second = join(1), join(2)
    stranger = subscribe(connect(node), name, "shared", **terminus)
    publisher.put(1, 2, 3)
    assert [each.get().settle().body for each in (first, second)] == [1, 2]
    assert bodies(stranger.drain()) == [1, 2, 3]
    first.detach()
    assert second.get().body == 3
    second.detach()
    assert bodies(join(3).drain()) == ([3] if terminus else [])


def test_a_global_subscription_is_closed_by_anyone_once_it_has_no_member(node, connect, name, subscribe):
    member = subscribe(connect(node), f"{name}|global", "shared", "global", **DURABLE)
    with ended(LOCKED):
        look_up(connect(node), f"{name}|global").close()
    member.detach()
    look_up(connect(node), f"{name}|global").close()
    assert not node.has_queue(f"subscription..{name}")


def test_a_subscription_keeps_nothing_that_its_selector_refuses(node, connect, name, publisher, subscribe):
    subscribe(connect(node, container=name), "sub", selector="n = 1", **DURABLE).detach()
    for n in range(3):
        publisher.put(n, properties={"n": n})
    assert node.ready_count(f"subscription.{name}.sub") == 1
