import pytest
from proton import Link, symbol

from tests.support.clients import bodies, dead_letter_to, deaths, take
from tests.support.proton import ACCEPTED, MODIFIED, REJECTED, RELEASED, ended


@pytest.fixture
def dead(node, name):
    """Where the dead letters of the queue `name` go."""
    node.declare(name, dead_letter_to(f"{name}-dead"))
    return node.declare(f"{name}-dead")


def test_a_publisher_hears_whether_its_message_was_taken_refused_or_unroutable(node, client, name):
    sender = client.sender(node.declare(name, {"x-max-length": 1, "x-overflow": "reject-publish"}))
    assert sender.send(body=1, durable=True) == ACCEPTED
    assert "full" in sender.rejection(body=2, durable=True).description
    assert client.sender(f"/exchanges/amq.direct/{name}").send(body=3) == RELEASED


def test_a_mixed_sender_is_answered_only_for_what_it_left_unsettled(client, queue):
    sender = client.sender(queue, link={"snd_settle_mode": Link.SND_MIXED})
    deliveries = [sender.start(body=n, durable=n % 3 == 0, settled=n % 2 == 0) for n in range(10)]
    assert [(sender.outcome(each), each.settled) for each in deliveries[1::2]] == [(ACCEPTED, True)] * 5
    assert bodies(client.receiver(queue).drain()) == list(range(10))


def test_in_settle_mode_second_the_sender_settles_first(node, client, queue):
    second = {"rcv_settle_mode": Link.RCV_SECOND}
    sender = client.sender(queue, link=second)
    delivery = sender.start(body="twice")
    assert (sender.outcome(delivery), delivery.settled) == (ACCEPTED, False)
    delivery.settle()
    receiver = client.receiver(queue, link=second)
    assert sender.link.remote_rcv_settle_mode == receiver.link.remote_rcv_settle_mode == Link.RCV_SECOND
    delivery = receiver.get().delivery
    delivery.update(ACCEPTED)
    receiver.wait(lambda: delivery.settled, "the node to settle")
    receiver.close()
    assert node.ready_count(queue) == 0


def test_a_receiver_that_asks_for_settled_messages_gets_each_once(node, client, queue):
    client.sender(queue).put("once")
    receiver = client.receiver(queue, link={"snd_settle_mode": Link.SND_SETTLED})
    assert receiver.get().delivery.settled
    receiver.close()
    assert node.ready_count(queue) == 0


@pytest.mark.parametrize(
    ("outcome", "state", "counts"),
    [(RELEASED, {}, [0, 0]), (MODIFIED, {}, [0, 0]), (MODIFIED, {"failed": True}, [1, 2])],
    ids=["released", "modified", "failed"],
)
def test_a_message_that_is_handed_back_keeps_its_place_and_counts_only_failures(
    client, queue, outcome, state, counts
):
    client.sender(queue).put("first", "second")
    receiver = client.receiver(queue)
    seen = [receiver.get().settle(outcome, **state) for _ in range(3)]
    assert bodies(seen) == ["first"] * 3
    assert [each.history for each in seen] == [(True, 0), *[(False, count) for count in counts]]


@pytest.mark.parametrize(
    ("outcome", "state"), [(REJECTED, {}), (MODIFIED, {"undeliverable": True, "failed": True})], ids=str
)
def test_a_message_that_is_rejected_or_undeliverable_is_dead_lettered(client, name, dead, outcome, state):
    client.sender(name).put("bad", id="id", properties={"a": 1}, ttl=600)
    original = client.receiver(name).get().settle(outcome, **state)
    letter = client.receiver(dead).get()
    notes = letter.message.annotations
    [death] = notes["x-opt-deaths"]
    assert (death["queue"], death["reason"], death["count"], death["ttl"]) == (name, "rejected", 1, 600_000)
    assert (notes["x-first-death-reason"], notes["x-first-death-queue"]) == ("rejected", name)
    assert (letter.bare, letter.message.ttl) == (original.bare, 0)


def test_outcomes_over_ranges_and_out_of_order_reach_the_right_messages(client, name, dead):
    client.sender(name).put(*range(12))
    receiver = client.receiver(name)
    outcomes = [ACCEPTED] * 4 + [RELEASED] * 3 + [REJECTED] * 2 + [ACCEPTED] * 3
    for each, outcome in reversed(list(zip(receiver.take(12), outcomes, strict=True))):
        each.delivery.update(outcome)
        each.delivery.settle()
    client.sync()
    assert bodies(receiver.drain()) == [4, 5, 6]
    assert sorted(bodies(client.receiver(dead).take(2))) == [7, 8]


@pytest.mark.parametrize("loss", ["settle", "link", "session", "connection", "socket"])
def test_a_message_that_gets_no_outcome_counts_as_failed(node, client, connect, queue, loss):
    client.sender(queue).put("lost")
    loser = connect(node)
    receiver = loser.receiver(queue)
    received = receiver.get()
    {
        "settle": lambda: received.settle(None),
        "link": receiver.close,
        "session": lambda: loser.end(loser.session),
        "connection": loser.close,
        "socket": loser.drop,
    }[loss]()
    assert client.receiver(queue).get().history == (False, 1)


def test_only_failures_count_against_a_delivery_limit(node, client, name):
    dead = node.declare(f"{name}-dead")
    client.sender(node.declare(name, {"x-delivery-limit": 1, **dead_letter_to(dead)})).put("poison")
    receiver = client.receiver(name)
    for _ in range(4):
        receiver.get().settle(RELEASED)
    for _ in range(2):
        receiver.get().settle(MODIFIED, failed=True)
    assert deaths(node.collect(dead, 1)[0]) == [(name, "delivery_limit", 1)]


def test_a_requeue_in_one_protocol_shows_in_the_other(client, channel, queue):
    client.sender(queue).put("shared")
    channel.basic_reject(take(channel, queue).method.delivery_tag)
    assert client.receiver(queue).get().settle(RELEASED).history == (False, 1)
    client.sync()
    assert take(channel, queue).method.redelivered


def test_the_annotations_of_modified_are_merged_and_reach_a_dead_letter(client, name, dead):
    client.sender(name).put("job", annotations={symbol("x-kept"): 1, symbol("x-try"): 0})
    receiver = client.receiver(name)
    first = receiver.get().settle(MODIFIED, annotations={symbol("x-try"): 1, symbol("x-why"): "busy"})
    second = receiver.get().settle(MODIFIED, undeliverable=True, annotations={symbol("x-try"): 2})
    letter = client.receiver(dead).get()
    for each, tries in ((second, 1), (letter, 2)):
        assert each.message.annotations.items() >= {"x-kept": 1, "x-try": tries, "x-why": "busy"}.items()
        assert each.bare == first.bare


def test_annotations_stay_with_the_copy_that_was_modified(node, client, name):
    for each in ("a", "b"):
        node.bind(node.declare(name + each), "amq.direct", name)
    client.sender(f"/exchanges/amq.direct/{name}").put("both", durable=True)
    receiver = client.receiver(name + "a")
    receiver.get().settle(MODIFIED, annotations={symbol("x-why"): "busy"})
    assert receiver.get().message.annotations["x-why"] == "busy"
    assert "x-why" not in client.receiver(name + "b").get().message.annotations


def test_a_send_to_a_deleted_exchange_ends_its_link(client, channel, name):
    channel.exchange_declare(name)
    sender = client.sender(f"/exchanges/{name}")
    channel.exchange_delete(name)
    assert sender.rejection().name == "amqp:not-found"
    with ended("amqp:not-found", name):
        sender.wait_end()


def test_deleting_a_queue_ends_its_links(client, channel, queue):
    sender, receiver = client.sender(f"/queues/{queue}"), client.receiver(queue, 1)
    channel.queue_delete(queue)
    with ended("amqp:resource-deleted", queue):
        receiver.wait_end()
    assert sender.send(body="late") == RELEASED
    with ended("amqp:resource-deleted", queue):
        sender.wait_end()
