"""A reply to a borrowed request reaches its caller."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pamqp.commands import Basic, Confirm
from pika.exceptions import NackError, UnroutableError

from tests.support import raw
from tests.support.clients import bodies, consume, flagged, persistent, pump, round_trip
from tests.support.waiting import TIMEOUT_S, stays_true, wait_until

DIRECT = "amq.rabbitmq.reply-to"
MAX_ROUTES = 50_000


def ask(home, reply_to, **properties):
    home.publish("orders", [b"request"], properties=persistent(reply_to=reply_to, **properties))


def reply(node, name, body=b"reply", **properties):
    """Publish with confirms and `mandatory`, and say what became of it."""
    channel = node.channel()
    channel.confirm_delivery()
    try:
        channel.basic_publish("", name, body, persistent(**properties), mandatory=True)
    except UnroutableError:
        return "returned"
    except NackError:
        return "nacked"
    finally:
        channel.connection.close()
    return "confirmed"


def start_reply(node):
    """Publish a reply, and return the client that its confirm will come to."""
    client = node.raw().open()
    client.call(Confirm.Select(), Confirm.SelectOk)
    client.publish("replies", b"reply", raw.PERSISTENT_PROPERTIES)
    return client


@pytest.fixture
def proxy(mesh, home, borrower):
    """A link over which a request for the home's queue "replies" has been borrowed and acked."""
    proxy = mesh.link(borrower, home)
    home.add_queue("replies")
    mesh.start()
    ask(home, "replies")
    borrower.worker("orders").finish(1)
    home.wait_demand(borrower, "orders", False)
    return proxy


@pytest.mark.parametrize("relayed", [False, True], ids=["one link", "through a relay"])
def test_a_reply_reaches_every_kind_of_reply_queue(mesh, home, borrower, relayed):
    borrower.add_upstream(home, max_hops=2)
    server = mesh.node("end", federated=["orders"]) if relayed else borrower
    if relayed:
        server.add_upstream(borrower)
    mesh.start()
    worker = server.worker("orders")
    caller = home.channel()
    exclusive = caller.queue_declare("", exclusive=True).method.queue
    body = bytes(range(256)) * 1000
    for count, name in enumerate([DIRECT, exclusive, home.declare("named")], 1):
        received = consume(caller, name, auto_ack=True)
        caller.basic_publish("", "orders", b"request", persistent(reply_to=name))
        worker.wait_for(count)
        properties = {"correlation_id": name, "headers": {"status": "done"}, "expiration": "60000"}
        assert reply(server, worker.received[-1].properties.reply_to, body, **properties) == "confirmed"
        [answer] = wait_until(pump(caller, received.copy), f"a reply to {name}")
        assert (answer.body, vars(answer.properties)) == (body, vars(persistent(**properties)))
    caller.connection.close()
    for request in worker.received[:2]:
        assert reply(server, request.properties.reply_to) == "returned"


def test_only_names_that_requests_carried_lead_home_and_a_local_queue_always_wins(proxy, home, borrower):
    home.declare("private")
    assert (reply(borrower, "private"), home.ready_count("private")) == ("returned", 0)
    borrower.declare("replies")
    assert reply(borrower, "replies") == "confirmed"
    assert (borrower.ready_count("replies"), home.ready_count("replies")) == (1, 0)
    borrower.channel().queue_delete("replies")
    assert (reply(borrower, "replies"), home.ready_count("replies")) == ("confirmed", 1)


@pytest.mark.parametrize(("shorter_at", "outcome"), [("borrower", "returned"), ("home", "nacked")])
def test_a_route_lasts_while_its_request_is_unsettled_and_then_expires(
    mesh, home, borrower, shorter_at, outcome
):
    (home if shorter_at == "home" else borrower).config["limits"] = {"reply_route_s": 1}
    borrower.add_upstream(home)
    mesh.start()
    ask(home, home.declare("replies"))
    worker = borrower.worker("orders", stuck=True)
    worker.wait_for(1)
    assert stays_true(lambda: reply(borrower, "replies") == "confirmed", 1.2)
    worker.call(lambda channel: channel.basic_ack(1))
    assert reply(borrower, "replies") == "confirmed"
    wait_until(lambda: reply(borrower, "replies") == outcome, "the route to expire")


def test_the_stalest_route_makes_room_for_a_new_one(linked, home, borrower):
    names = [f"caller-{number:05}" for number in range(MAX_ROUTES + 1)]
    caller = home.raw().open()
    for name in names:
        caller.publish("orders", b"", b"\x02\x00" + bytes([len(name)]) + name.encode())
    server = borrower.raw().open()
    server.call(Basic.Consume(queue="orders", no_ack=True), Basic.ConsumeOk)
    server.skip_to(names[-1].encode())
    outcomes = [reply(borrower, home.declare(name)) for name in (*names[:2], names[-1])]
    assert outcomes == ["returned", "confirmed", "confirmed"]


def test_callers_at_two_homes_with_one_queue_name_are_told_apart_by_correlation_id(mesh, home, borrower):
    other_home = mesh.node("other", federated=["orders"])
    for node in (home, other_home):
        borrower.add_upstream(node)
    mesh.start()
    worker = borrower.worker("orders")
    for count, node in enumerate((home, other_home), 1):
        ask(node, node.declare("replies"), correlation_id=node.name)
        worker.wait_for(count)
    for node in (home, other_home):
        assert reply(borrower, "replies", node.name.encode(), correlation_id=node.name) == "confirmed"
    assert [bodies(node.drain("replies")) for node in (home, other_home)] == [[b"home"], [b"other"]]


def test_a_reply_is_confirmed_only_once_its_home_has_it_and_a_cut_does_not_repeat_it(proxy, home, borrower):
    proxy.cut()
    client = start_reply(borrower)
    assert stays_true(client.is_silent)
    proxy.heal()
    client.expect(Basic.Ack)
    assert home.ready_count("replies") == 1

    proxy.hold_replies()
    client = start_reply(borrower)
    home.wait_ready_count("replies", 2)
    proxy.reset()
    client.expect(Basic.Ack)
    home.kill()
    client = start_reply(borrower)
    home.start()
    client.expect(Basic.Ack)
    assert home.ready_count("replies") == 3


def test_a_reply_in_a_transaction_is_sent_at_the_commit(proxy, home, borrower):
    channel = borrower.channel()
    channel.tx_select()
    channel.basic_publish("", "replies", b"rolled back")
    channel.tx_rollback()
    channel.basic_publish("", "replies", b"committed")
    round_trip(channel)
    assert stays_true(lambda: home.ready_count("replies") == 0, 0.2)
    channel.tx_commit()
    assert bodies(home.drain("replies")) == [b"committed"]


@pytest.mark.parametrize("ending", ["the link heals", "the worker's node stops", "the reply is refused"])
def test_a_transaction_acks_a_request_only_once_its_reply_has_arrived(mesh, home, borrower, ending):
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    home.add_queue("results", arguments=full if ending == "the reply is refused" else {})
    borrower.add_queue("receipts")
    proxy = mesh.link(borrower, home)
    mesh.start()
    ask(home, "results")
    channel = borrower.channel()
    channel.tx_select()
    channel.basic_ack(channel.basic_get("orders")[0].delivery_tag)
    for queue in ("receipts", "results"):
        channel.basic_publish("", queue, b"done", persistent())
    proxy.cut()
    with ThreadPoolExecutor(1) as pool:
        commit = pool.submit(channel.tx_commit)
        assert stays_true(lambda: not commit.done() and borrower.ready_count("receipts") == 0)
        if ending == "the worker's node stops":
            borrower.stop()
            borrower.start()
        proxy.heal()
        committed = commit.exception(TIMEOUT_S) is None
    assert committed == (ending == "the link heals")
    assert home.ready_count("results") == borrower.ready_count("receipts") == committed
    if not committed:
        assert flagged(home.collect("orders", 1)) == [b"request"]


def test_a_home_that_blocks_publishers_holds_a_replys_confirm_but_reads_the_acks_behind_it(
    linked, home, borrower
):
    ask(home, home.declare("replies"))
    home.publish("orders", [b"unacked"])
    home.stop()
    home.config["limits"] = {"min_free_disk_bytes": 1 << 60}
    home.start().wait_log("publishers are blocked")
    worker = borrower.worker("orders", prefetch=2, stuck=True)
    worker.wait_for(2)
    client = start_reply(borrower)
    assert stays_true(client.is_silent)
    worker.call(lambda channel: channel.basic_ack(1))
    worker.close()
    assert bodies(home.collect("orders", 1)) == [b"unacked"]
    assert client.is_silent()
