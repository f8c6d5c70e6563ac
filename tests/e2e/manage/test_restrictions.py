"""What the views say of queues and messages that only some may have."""

import pytest
from pamqp.commands import Basic

from tests.e2e.auth.helpers import add_user, rabbitmq_hash
from tests.e2e.federation.test_consent import link_as, restrict
from tests.e2e.manage.test_mesh import hold, says, wait_upstream
from tests.e2e.manage.test_messages import payloads
from tests.support.api import path
from tests.support.clients import consume, persistent, refused
from tests.support.node import amqp_url
from tests.support.waiting import wait_until


@pytest.fixture
def regions(mesh):
    """What reaches eu-west's `orders` through amq.fanout may go to eu-east, but not to us."""
    home, east, us = (
        mesh.node(name, federated=["orders"]).serve_http() for name in ("eu-west", "eu-east", "us")
    )
    home.add("bindings", source="amq.fanout", queue="orders")
    restrict(home, "fanout", "eu-*")
    east.add_upstream(home, priority=-1)
    us.add_upstream(home)
    return home, east, us


def publish_restricted(home, messages, **properties):
    home.publish("", messages, exchange="amq.fanout", properties=persistent(**properties))


def pass_over(home, us):
    """Have us take what is open, so that the home sets the rest aside, and leave."""
    home.publish("orders", [b"open"])
    assert us.worker("orders").finish(1) == [b"open"]
    home.wait_demand(us, "orders", wanted=False)


def test_both_ends_name_lend_to_for_messages_that_a_borrower_may_not_have(mesh, regions):
    home, east, us = regions
    mesh.start()
    publish_restricted(home, [b""] * 150)
    hold(us, "orders")
    says(
        home,
        "orders",
        "^The next message waits for a client or a node that lend_to allows, as us may not have it",
        "^problem: lend_to keeps 150 messages from us$",
    )
    says(
        us,
        "orders",
        "^The next .* if it is published here, but eu-west .* lend_to keeps 150 from this node",
        r"^problem: upstream eu-west \(priority 0\) has 150 messages ready; lend_to keeps 150",
    )
    wait_upstream(us, "orders", 0)
    wait_upstream(east, "orders", 150)  # us has the higher priority, but is no rival for these
    hold(east, "orders")
    says(
        home,
        "orders",
        "^The next message waits until eu-east has room",
        r"^info: lend_to keeps \d+ messages from us$",
        r"^ok: eu-east \(priority -1\) has 1 consumer",
    )


def test_a_region_with_no_consumer_counts_only_what_it_may_have(mesh, regions):
    home, east, us = regions
    mesh.start()
    publish_restricted(home, [b""] * 3)
    home.publish("orders", [b""] * 2)
    assert [node.api.queue("orders")["messages_upstream"] for node in (east, us)] == [5, 2]
    says(us, "orders", "could borrow 2 messages", "5 messages ready, 2 of them to lend; lend_to keeps 3")


def test_what_is_lendable_is_lent_from_behind_any_number_of_barred_messages(mesh, regions):
    home, _, us = regions
    home.config["limits"] = {"memory_bytes": 4 << 20, "max_message_bytes": 1000}
    mesh.start()
    channel = home.channel()
    for _ in range(4300):
        channel.basic_publish("amq.fanout", "", b"")
    home.wait_ready_count("orders", 4300)
    home.publish("orders", [b"first", b"second"])
    assert us.worker("orders").finish(2) == [b"first", b"second"]
    home.wait_ready_count("orders", 4300)
    wait_upstream(us, "orders", 0)


def test_a_peek_shows_what_a_barred_borrower_passed_over_in_its_place(mesh, regions):
    home, _, us = regions
    home.config["queues"][0]["arguments"] = {"x-max-priority": 2}
    mesh.start()
    publish_restricted(home, [b"low 1", b"low 2"])
    publish_restricted(home, [b"top"], priority=2)
    pass_over(home, us)
    assert payloads(home.api.messages("orders")) == ["top", "low 1", "low 2"]
    home.publish("orders", [b"low 3"])
    home.publish("orders", [b"middle"], properties=persistent(priority=1))
    order = ["top", "middle", "low 1", "low 2", "low 3"]
    seen = home.api.messages("orders")
    assert (payloads(seen), [each["message_count"] for each in seen]) == (order, [4, 3, 2, 1, 0])
    assert payloads(home.api.messages("orders", 3)) == order[:3]
    assert payloads(home.api.messages("orders", 9, "ack_requeue_false")) == order


def test_a_peek_reads_back_what_was_passed_over_and_has_left_memory(mesh, regions):
    home, _, us = regions
    home.config["limits"] = {"memory_bytes": 4 << 20, "max_message_bytes": 100_000}
    mesh.start()
    publish_restricted(home, [b"%03d" % index + bytes(50_000) for index in range(60)])
    pass_over(home, us)
    assert payloads(home.api.messages("orders", 4, truncate=3)) == ["000", "001", "002", "003"]


def test_a_peek_shows_what_a_no_local_consumer_passed_over(api, node, queue):
    client = node.raw().open()
    client.publish(queue, b"own")
    client.call(Basic.Consume(queue=queue, no_local=True, no_ack=True), Basic.ConsumeOk)
    node.publish(queue, [b"foreign"])
    assert client.receive_message()[1] == b"foreign"
    assert payloads(api.messages(queue)) == ["own"]


def test_a_home_names_the_missing_setting_while_no_link_is_asking(mesh):
    home, far = mesh.node("home").serve_http(), mesh.node("far", federated=["orders"])
    home.add_queue("orders")
    link_as(far, home)
    mesh.start()
    asking = hold(far, "orders")
    says(home, "orders", "^problem: far wants the queue, but .* federated = true")
    asking.close()
    with refused(403, "federated = true"):
        consume(home.channel(), "orders", consumer_tag="federation-link-x")
    says(
        home,
        "orders",
        "^The next message waits here: there is no consumer, and the queue is not federated",
        "^info: no link may borrow the queue: .* set federated = true",
    )


def test_what_keeps_an_idle_queue_from_links_is_named_and_is_no_problem(mesh):
    node = mesh.node("home", federated=["unread", "pii", "open"]).serve_http()
    add_user(node, "guest", password_hash=rabbitmq_hash("sha256", "guest"), tags=["administrator"])
    node.add_queue("private")
    node.add_queue("never", federated=False)
    restrict(node, "pii", "eu-*")

    def remarks(queue):
        lines = node.api.get(path("explain", "/", queue))["lines"]
        assert {line["level"] for line in lines} == {"info"}
        return "\n".join(line["text"] for line in lines)

    node.start()
    assert "set federated = true" in remarks("private")
    assert "federated = false" in remarks("never")
    assert "no user with the tag link may read" in remarks("unread")
    assert "lend_to" in remarks("pii")

    add_user(node, "link", tags=["link"], read="^(open|private)$")
    node.add("upstreams", name="third", url=amqp_url(mesh.free_port()), queues=["private"])
    node.reload()
    says(node, "private", "^info: this node federates the queue only with third; .* federated = true")
    says(node, "unread", "^info: no user with the tag link may read")
    assert "tag link" not in str(node.api.get(path("explain", "/", "open")))


def test_a_peek_reads_back_what_was_passed_over_ahead_of_a_backlog(api, node, queue):
    client = node.raw().open()
    client.call(Basic.Qos(prefetch_count=1), Basic.QosOk)
    client.call(Basic.Consume(queue=queue, no_local=True), Basic.ConsumeOk)
    for number in range(40):  # more than the node's cache holds
        client.publish(queue, b"%02d" % number + bytes(90_000))
    wait_until(lambda: node.ready_count(queue) == 40, "all to be set aside")
    node.publish(queue, [b"taken", b"waiting"])
    assert payloads(api.messages(queue, 2, truncate=2)) == ["00", "01"]
