"""A queue's messages cross a link only if their home allows it, and reach only the nodes that it allows."""

import pytest

from tests.e2e.auth.conftest import channel_as  # noqa: F401
from tests.e2e.auth.helpers import add_user, rabbitmq_hash
from tests.support.clients import PERSISTENT, bodies, consume, flagged, persistent, pump, refused
from tests.support.node import amqp_url
from tests.support.waiting import wait_until

GUEST = rabbitmq_hash("sha256", "guest")


def link_as(borrower, home, user="link", tags=("link",), nodes=None, **settings):
    """The test's own clients go on logging in as guest."""
    if "users" not in home.config:
        add_user(home, "guest", password_hash=GUEST, tags=["administrator"])
    add_user(home, user, password_hash=GUEST, tags=tags, nodes=nodes)
    borrower.add_upstream(home, url=amqp_url(home.port).replace("//guest", f"//{user}"), **settings)


def explained(node, queue="orders"):
    return "\n".join(line["text"] for line in node.api.get(f"/api/explain/%2F/{queue}")["lines"])


def restrict(node, pattern, *names, **keys):
    node.add("policies", name=f"{pattern} {names}", pattern=pattern, lend_to=names, **keys)


@pytest.mark.parametrize("how", ["entry", "policy", "pattern", "argument"])
def test_a_node_with_users_lends_only_what_it_federates_itself(mesh, home, borrower, how):
    link_as(borrower, home.serve_http())
    borrower.serve_http()
    home.config["upstreams"].append({"name": "third", "url": amqp_url(mesh.free_port()), "queues": ["#"]})
    home.start().publish("orders", [b"private"])
    worker = borrower.start().worker("orders")
    home.wait_log("borrower wants queue 'orders', but this node does not federate it; set federated = true")
    assert "federated = true" in explained(home)
    assert "federated = true" in explained(borrower)
    assert (home.ready_count("orders"), worker.received) == (1, [])

    if how == "entry":
        home.config["queues"][0]["federated"] = True
    elif how == "policy":
        home.add("policies", name="federate", pattern="^orders$", federated=True)
    elif how == "pattern":
        home.add_upstream(borrower, queues=["orders"])
    else:
        home.declare("orders", {"x-federated": True})
    home.reload()
    assert worker.wait_for(1) == [b"private"]


def test_a_policy_that_keeps_a_queue_back_beats_a_clients_argument(mesh, home, borrower):
    link_as(borrower, home)
    home.add("policies", name="private", pattern="^orders$", federated=False)
    mesh.start()
    home.publish(home.declare("orders", {"x-federated": True}), [b"private"])
    assert borrower.drain("orders") == []


@pytest.mark.parametrize("kind", ["queue", "exchange"])
def test_only_a_user_who_may_read_it_can_federate_what_exists(home, channel_as, kind):  # noqa: F811
    def federate(user):
        declare = getattr(channel_as(home.port, user), f"{kind}_declare")
        declare("orders", durable=True, arguments={"x-federated": True})

    home.add("exchanges", name="orders", type="direct")
    add_user(home, "writer", configure=".*", write=".*")
    add_user(home, "reader", configure=".*", read="^orders$")
    home.start()
    with refused(403):
        federate("writer")
    federate("reader")
    home.wait_log(f"user 'reader' asks to federate {kind} 'orders'")
    federate("writer")


def test_a_link_needs_its_tag_and_a_name_that_its_login_may_give(mesh, home, borrower, other_borrower):
    link_as(borrower, home, "app", tags=())
    link_as(other_borrower, home, "link", nodes=["eu-*"])
    for node in mesh.nodes:
        node.start()
    for node in (home, borrower):
        node.wait_log("user 'app' may open no link; add \"link\" to its tags")
    other_borrower.wait_log("user 'link' may open no link for 'other'")


def test_a_nodes_login_reads_only_over_a_link(home, channel_as):  # noqa: F811
    add_user(home, "link", tags=["link"], nodes=["borrower"])
    with refused(403, "only over a link"):
        channel_as(home.start().port, "link").basic_get("orders")


@pytest.mark.parametrize(("user", "nodes"), [("real", ["borrower"]), ("real", ["bor*"]), ("borrower", None)])
def test_a_link_cannot_have_the_patterns_of_a_neighbour_that_has_its_own_login(
    mesh, home, borrower, user, nodes
):
    link_as(borrower, home, "stranger")
    add_user(home, user, tags=["link"], nodes=nodes)
    home.add_upstream(borrower, queues=["orders"])
    mesh.start()
    home.publish("orders", [b"private"])
    assert borrower.drain("orders") == []


@pytest.mark.parametrize("acks", [True, False], ids=["acked", "requeued"])
def test_running_tasks_outlive_a_restart_that_narrows_the_links_rights(mesh, home, borrower, acks):
    home.config["queues"][0]["federated"] = True
    link_as(borrower, home)
    mesh.start()
    home.publish("orders", [b"task"])
    worker = borrower.worker("orders", prefetch=10, stuck=True)
    worker.wait_for(1)
    home.stop()
    home.config["users"][-1]["read"] = "^other$"
    home.start().publish("orders", [b"later"])
    home.wait_log("the link's user may not read it")
    assert bodies(home.drain("orders")) == [b"later"]
    if acks:
        worker.ack_all()
    borrower.stop()
    home.wait_log("the link from borrower has ended")
    left = home.drain("orders")
    assert bodies(left) == flagged(left) == ([] if acks else [b"task"])


def test_a_namesake_under_another_user_gets_no_part_of_a_session(mesh, home, borrower):
    home.config["queues"][0]["federated"] = True
    link_as(borrower, home)
    namesake = mesh.node("namesake", federated=["orders"])
    namesake.name = namesake.config["node"]["name"] = "borrower"
    link_as(namesake, home, "stranger")
    home.start().publish("orders", [b"held"])
    worker = borrower.start().worker("orders", prefetch=2, stuck=True)
    worker.wait_for(1)
    namesake.start().wait_log("link to home is up")
    home.publish("orders", [b"marker"])
    assert worker.wait_for(2) == [b"held", b"marker"]
    assert "is down" not in borrower.log


def test_a_borrower_that_changes_its_login_keeps_its_loans_and_their_replies(mesh, home, borrower):
    home.config["queues"][0]["federated"] = True
    link_as(borrower, home, "new")
    [new] = borrower.config["upstreams"]
    borrower.config["upstreams"] = []
    link_as(borrower, home, "old")
    mesh.start()
    home.publish("orders", [b"task"], properties=persistent(reply_to=home.declare("replies")))
    worker = borrower.worker("orders", stuck=True)
    worker.wait_for(1)
    borrower.config["upstreams"] = [new]
    borrower.reload()
    home.wait_log("borrower has resumed its link")
    borrower.publish("replies", [b"result"])
    worker.ack_all()
    borrower.stop()
    home.wait_log("0 loans come back")
    assert (home.drain("orders"), bodies(home.drain("replies"))) == ([], [b"result"])


# lend_to


@pytest.fixture
def regions(mesh):
    """eu-home lends to eu-relay, which passes loans on to eu-far and us."""
    home, relay, far, us = (
        mesh.node(name, federated=["orders"]) for name in ("eu-home", "eu-relay", "eu-far", "us")
    )
    relay.add_upstream(home, max_hops=2)
    far.add_upstream(relay)
    us.add_upstream(relay)
    return home, relay, far, us


def test_a_relay_cannot_take_a_queue_past_its_homes_lend_to(mesh, regions):
    home, _, far, us = regions
    restrict(home, "orders", "eu-*")
    mesh.start()
    home.publish("orders", [b"pii"])
    outsider = us.worker("orders")
    home.wait_log("a policy's lend_to does not allow us")
    assert far.worker("orders").wait_for(1) == [b"pii"]
    assert not outsider.received


def test_every_matching_list_applies_and_hides_no_other_policy(mesh, regions):
    home, _, far, us = regions
    restrict(home, "orders", "eu-relay", "us", "eu-far", priority=9)
    restrict(home, "^ord", "eu-*", priority=-9)
    home.add("policies", name="short", pattern="orders", max_length=1)
    mesh.start()
    home.publish("orders", [b"dropped", b"kept"])
    assert us.drain("orders") == []
    assert bodies(far.drain("orders")) == [b"kept"]


def test_a_restricted_message_waits_for_an_allowed_node_and_holds_up_no_other(mesh, regions):
    home, _, far, us = regions
    home.add("exchanges", name="pii", type="fanout")
    home.add("bindings", source="pii", queue="orders")
    restrict(home, "^pii$", "eu-*")
    mesh.start()
    for number in range(3):
        home.publish("", [b"pii %d" % number], exchange="pii")
        home.publish("orders", [b"open %d" % number])
    home.stop()
    home.start()
    assert us.worker("orders").finish(3) == [b"open 0", b"open 1", b"open 2"]
    assert far.worker("orders").finish(3) == [b"pii 0", b"pii 1", b"pii 2"]


@pytest.mark.parametrize("limit", [{"message_ttl_ms": 1500}, {"max_length": 1}], ids=["ttl", "length"])
def test_a_message_that_is_passed_over_still_meets_its_queues_limits(mesh, home, borrower, limit):
    borrower.add_upstream(home)
    home.add_queue("dead")
    home.add("bindings", source="amq.fanout", queue="orders")
    home.add(
        "policies",
        name="limit",
        pattern="orders",
        dead_letter_exchange="",
        dead_letter_routing_key="dead",
        **limit,
    )
    restrict(home, "fanout")
    mesh.start()
    borrower.worker("orders")
    home.wait_demand(borrower, "orders")
    home.publish("", [b"first", b"second"], exchange="amq.fanout")
    wait_until(lambda: home.ready_count("dead"), "a dead letter")
    assert bodies(home.drain("dead"))[0] == b"first"


def test_a_loan_that_its_borrower_dead_letters_is_still_restricted(mesh, regions):
    home, relay, far, us = regions
    restrict(home, "orders", "eu-*")
    for node in (relay, far, us):
        node.add_queue("dead", federated=True)
    relay.add(
        "policies", name="dead", pattern="orders", dead_letter_exchange="", dead_letter_routing_key="dead"
    )
    mesh.start()
    home.publish("orders", [b"pii"])
    channel = relay.channel()
    channel.basic_reject(channel.basic_get("orders")[0].delivery_tag, requeue=False)
    relay.wait_ready_count("dead", 1)
    relay.publish("dead", [b"open"])
    assert us.worker("dead").finish(1) == [b"open"]
    assert bodies(far.drain("dead")) == [b"pii"]


@pytest.mark.parametrize(("user", "nodes"), [("borrower", None), ("link", ["borr*"])])
def test_lend_to_trusts_only_a_name_that_the_login_vouches_for(
    mesh, home, borrower, other_borrower, user, nodes
):
    home.config["queues"][0]["federated"] = True
    restrict(home, "orders", "*")
    link_as(borrower, home, user, nodes=nodes)
    link_as(other_borrower, home, "shared")
    mesh.start()
    home.publish("orders", [b"pii"])
    assert other_borrower.drain("orders") == []
    home.wait_log("user 'shared' needs nodes = [\"other\"]")
    assert bodies(borrower.drain("orders")) == [b"pii"]


def test_a_borrowers_push_route_is_lent_nothing_restricted(mesh, home, borrower):
    outside = mesh.node("outside")
    outside.add_queue("orders")
    home.add("bindings", source="amq.fanout", queue="orders")
    restrict(home, "fanout", "borrower")
    borrower.add_upstream(home)
    borrower.add("routes", name="orders", url=outside.url, direction="push")
    mesh.start()
    home.publish("", [b"pii"], exchange="amq.fanout")
    home.publish("orders", [b"open"])
    assert bodies(outside.collect("orders", 1)) == [b"open"]
    assert bodies(home.drain("orders")) == [b"pii"]


def test_rabbitmqs_plugin_is_a_link_that_needs_no_tag(mesh, home, channel_as):  # noqa: F811
    add_user(home, "plugin")
    home.add_queue("shared", federated=True)
    home.add("bindings", source="amq.fanout", queue="shared")
    restrict(home, "fanout", "*")
    home.start()
    with refused(403, "federated = true"):
        consume(channel_as(home.port, "plugin"), "orders", consumer_tag="federation-link-x")
    channel = channel_as(home.port, "plugin")
    received = consume(channel, "shared", consumer_tag="federation-link-x")
    channel.basic_publish("amq.fanout", "", b"pii", PERSISTENT)
    channel.basic_publish("", "shared", b"open", PERSISTENT)
    wait_until(pump(channel, lambda: received), "a delivery")
    assert bodies(received) == [b"open"]

    restrict(home, "shared", "*")
    home.reload()
    with refused(403, "lend_to"):
        wait_until(pump(channel, lambda: False), "the channel to close")
