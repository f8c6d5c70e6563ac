"""What a mesh says of itself: explanations, upstream backlogs and the state of links."""

import re

import pytest

from tests.support.api import path
from tests.support.mesh import Mesh, review_log
from tests.support.node import amqp_url
from tests.support.waiting import stays_true, wait_quiet, wait_until

SHOWS_WITHIN_S = 15


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    """east borrows from west; us from west and from east, less eagerly; edge reaches west through east."""
    with Mesh(tmp_path_factory.mktemp("regions")) as mesh:
        west, east, us, edge = (mesh.node(name).serve_http() for name in ("west", "east", "us", "edge"))
        proxy = mesh.link(east, west, queues=["#"], max_hops=2)
        us.add_upstream(west, queues=["#"], priority=-1, max_hops=2)
        us.add_upstream(east, queues=["#"], priority=-1, max_hops=2)
        edge.add_upstream(east, queues=["#"], max_hops=2)
        mesh.start()
        yield mesh.nodes, proxy
        for node in mesh.nodes:
            review_log(node)


@pytest.fixture
def nodes(regions, name):
    """Each has the queue `name`."""
    for node in regions[0]:
        node.declare(name)
    yield regions[0]
    for node in regions[0]:
        node.close_clients()
        node.api.send("DELETE", path("queues", "/", name))


def hold(node, queue, prefetch=1, **options):
    """A consumer that never acks."""
    channel = node.channel()
    channel.basic_qos(prefetch_count=prefetch)
    channel.basic_consume(queue, lambda *delivery: None, **options)
    return channel


def says(node, queue, *patterns, query=""):
    """Wait until the verdict and the lines, each after its level, match every pattern."""
    text = ""

    def matches():
        nonlocal text
        found = node.api.get(path("explain", "/", queue) + query)
        text = "\n".join([found["verdict"], *(f"{line['level']}: {line['text']}" for line in found["lines"])])
        return all(re.search(pattern, text, re.MULTILINE) for pattern in patterns)

    try:
        wait_until(matches, f"{node.name} to say {patterns}")
    finally:
        print(f"--- {node.name} ---\n{text}")


def wait_upstream(node, queue, count):
    wait_until(
        lambda: node.api.queue(queue)["messages_upstream"] == count, f"{count} upstream of {node.name}"
    )


def state(node, kind, name):
    return next((each["state"] for each in node.api.get("/api/mesh")[kind] if each["name"] == name), None)


def test_a_region_with_no_consumer_knows_its_upstreams_backlog_and_borrows_none(regions, nodes, name):
    west, east, us, edge = nodes
    west.publish(name, [b""] * 7)
    east.publish(name, [b""] * 2)
    # us reaches west by two ways, and counts it once.
    assert [node.api.queue(name)["messages_upstream"] for node in nodes] == [0, 7, 9, 9]
    assert edge.api.metrics()["meshbroker_queue_messages_upstream", name, "/"] == 9
    says(
        edge, name, "could borrow 9 messages", r"upstream west \(through east\) has 7 messages ready to lend"
    )
    says(west, name, "no other node is borrowing", "^problem: no local consumer")
    assert west.api.queue(name)["message_stats"]["deliver_get"] == 0
    assert f"wants queue {name!r}" not in west.log
    wait_quiet([regions[1]])
    hold(west, name)
    wait_upstream(us, name, 2)
    says(east, name, "west .* serves its own 1 consumer first")


def test_explain_names_who_has_the_queue_and_who_waits_from_either_end(nodes, name):
    west, east, us, _ = nodes
    first = hold(east, name, 10)
    hold(east, name, 10)
    hold(us, name)
    west.wait_demand(east, name)
    west.publish(name, [b""] * 14)
    says(
        west,
        name,
        r"^The next message goes to east \(priority 0\)\.",
        "^info: no local consumer",
        r"^ok: east \(priority 0\) has 2 consumers and 14 loans$",
        r"^info: us \(priority -1\) has 1 consumer and no loans, and is waiting: east comes first",
    )
    says(us, name, "if it is published here, but .*(lends to east first|its own 2 consumers)")
    assert [west.api.queue(name)[key] for key in ("messages", "messages_lent", "consumers")] == [14, 14, 0]
    assert [east.api.queue(name)[key] for key in ("messages_unacknowledged", "messages_lent")] == [14, 0]
    [link] = east.api.get("/api/mesh")["links"]
    assert (link["name"], link["state"], link["loans"], link["rate"] > 0) == ("west", "up", 14, True)
    borrower = west.api.get("/api/mesh")["borrowers"][0]
    assert [borrower[key] for key in ("name", "priority", "queues", "loans")] == ["east", 0, [name], 14]
    first.close()
    says(west, name, r"east \(priority 0\) has 1 consumer and")


def test_explain_follows_a_relay_and_names_a_stuck_link(nodes, name):
    west, east, _, edge = nodes
    hold(edge, name)
    hold(edge, name)
    west.publish(name, [b""] * 50)
    says(east, name, "relays the demand of edge to west")
    says(
        west,
        name,
        "waits until edge has room",
        r"^problem: edge \(priority 0, through east\) has 2 consumers and \d+ loans, but is stuck",
        query="?stalled_after_s=0",
    )
    says(west, name, r"^info: edge .* has had no room and settled nothing", query="?stalled_after_s=3600")


def test_explain_names_the_one_holder_of_a_queue(nodes, name):
    west, east, _, _ = nodes
    holder = hold(east, name, 5, exclusive=True, consumer_tag="only")
    west.publish(name, [b""])
    says(east, name, "goes to the exclusive consumer 'only'")
    says(west, name, "goes to east", "has a sole consumer and 1 loan")
    hold(west, name)
    says(west, name, "waits for the end of 1 loan, as the queue is for one consumer at a time")
    holder.close()
    says(west, name, "waits until a local consumer has room")


def test_a_queue_that_is_missing_or_not_lent_shows_at_both_ends(nodes, name):
    west, east, _, _ = nodes
    west.api.do("DELETE", path("queues", "/", name))
    says(east, name, r"^problem: upstream west \(priority 0\) has no such queue")
    [row] = east.api.get(f"/api/federation-links?name={name}")
    assert (row["status"], row["error"]) == ("error", f"queue '{name}' is not declared at west")
    hold(east, name)
    wait_until(lambda: east.api.get("/api/mesh")["links"][0]["waiting_for"] == [row["error"]], "the status")
    assert "east would borrow from it" in west.api.send("GET", path("explain", "/", name)).reason
    west.declare(name, {"x-federated": False})
    says(east, name, "^problem: upstream west .* does not lend the queue")
    says(west, name, "^problem: east wants the queue, but it is never federated")


def test_taking_borrows_and_peeking_does_not(nodes, name):
    west, east, _, _ = nodes
    west.publish(name, [b"a", b"b"])
    assert east.api.messages(name) == []
    assert [each["payload"] for each in east.api.messages(name, 5, "ack_requeue_false")] == ["a", "b"]
    wait_until(lambda: west.api.queue(name)["messages"] == 0, "the acks to go home")
    assert east.api.queue(name)["messages"] == 0


def test_more_queues_than_fit_one_question_are_all_counted(nodes, name):
    west, east, _, _ = nodes
    names = [f"{name}.{index:03}".ljust(255, "x") for index in range(250)]
    for node in (west, east):
        node.api.do("POST", path("definitions", "/"), {"queues": [{"name": each} for each in names]})
    for each in names[::83]:
        west.publish(each, [b""])
    rows = east.api.get(f"/api/queues?name={name}.&columns=name,messages_upstream")
    assert [row["name"] for row in rows if row["messages_upstream"]] == names[::83]


def test_a_paused_silent_or_dead_link_shows_as_such_at_both_ends(mesh):
    home, borrower = (mesh.node(name, federated=["orders"]).serve_http() for name in ("home", "borrower"))
    proxy = mesh.link(borrower, home)
    mesh.start()
    worker = borrower.worker("orders")
    home.wait_demand(borrower, "orders")
    worker.close()
    home.wait_demand(borrower, "orders", wanted=False)
    home.publish("orders", [b""])

    def shows(here, there):
        def states():
            return state(borrower, "links", "home"), state(home, "borrowers", "borrower")

        wait_until(lambda: states() == (here, there), f"the link to show as {here}", SHOWS_WITHIN_S)
        assert borrower.api.metrics()["meshbroker_link_state", "home", here, "/"] == 1
        assert home.api.metrics()["meshbroker_borrower_up", "borrower", "/"] == (there == "up")
        assert (borrower.api.get("/api/federation-links")[0]["status"] == "running") == (here == "up")

    borrower.api.do("POST", "/api/links/%2F/home/pause")
    shows("paused", "paused")
    says(home, "orders", "^The next message waits here: .* the link from borrower has been paused since")
    assert borrower.api.queue("orders")["messages_upstream"] == 0
    borrower.api.do("POST", "/api/links/%2F/home/resume")
    shows("up", "up")
    wait_upstream(borrower, "orders", 1)
    proxy.black_hole()
    shows("silent", "silent")
    says(borrower, "orders", "^problem: upstream home has been silent since")
    for verb in ("pause", "resume"):  # sooner than it would redial by itself
        borrower.api.do("POST", f"/api/links/%2F/home/{verb}")
    shows("up", "up")
    proxy.cut()
    shows("down", "cut")


def test_a_refused_login_shows_at_both_ends_with_when_it_began(mesh):
    home, borrower = (mesh.node(name, federated=["orders"]).serve_http() for name in ("home", "borrower"))
    borrower.add_upstream(home, url=[amqp_url(home.port, "wrong"), amqp_url(mesh.free_port())])
    borrower.add("routes", name="legacy", url=home.url, queue="absent", to_queue="orders")
    home.start()
    borrower.start()
    says(
        borrower,
        "orders",
        r"^problem: upstream home has refused our login since \d\d:\d\d:\d\d UTC: .*ACCESS_REFUSED",
        "^problem: route legacy pulls into it from .*, but the other broker has no queue 'absent'",
    )
    says(home, "orders", "^info: the link from borrower has been refused since .* not known to use")
    first = borrower.api.get("/api/mesh")["links"][0]
    home.wait_log("refused a login", times=home.log.count("refused a login") + 1)
    assert stays_true(
        lambda: state(borrower, "links", "home") == state(home, "borrowers", "borrower") == "refused"
    )
    assert borrower.api.get("/api/mesh")["links"][0]["since"] == first["since"]
    assert borrower.api.metrics()["meshbroker_route_blocked", "legacy", "/"] == 1
    borrower.api.do("POST", "/api/links/%2F/legacy/pause")
    assert state(borrower, "routes", "legacy") == "paused"
    assert borrower.api.send("POST", "/api/links/%2F/nobody/pause").status == 404
