"""Length and byte limits, and the three things that overflow can do."""

import pytest
from pamqp.commands import Basic, Confirm
from pika.exceptions import NackError

from tests.support import raw
from tests.support.clients import batch, bodies, dead_letter_to, deaths, refused, take
from tests.support.waiting import wait_until

JOBS = batch("job", 5)
ROOM_FOR_THREE = {"length": {"x-max-length": 3}, "bytes": {"x-max-length-bytes": 3 * len(JOBS[0])}}
either_limit = pytest.mark.parametrize("limit", ROOM_FOR_THREE.values(), ids=ROOM_FOR_THREE)


@either_limit
def test_overflow_dead_letters_the_oldest_messages_by_default(node, name, dead, limit):
    node.publish(node.declare(name, limit | dead_letter_to(dead)), JOBS)
    letters = node.collect(dead, 2)
    assert (bodies(letters), bodies(node.drain(name))) == (JOBS[:2], JOBS[2:])
    assert deaths(letters[0]) == [(name, "maxlen", 1)]


@either_limit
@pytest.mark.parametrize(("overflow", "letters"), [("reject-publish", 0), ("reject-publish-dlx", 1)])
def test_a_full_queue_nacks_publishes_until_it_has_room(node, channel, name, dead, limit, overflow, letters):
    node.publish(node.declare(name, limit | dead_letter_to(dead) | {"x-overflow": overflow}), JOBS[:3])
    with pytest.raises(NackError):
        node.publish(name, [JOBS[3]])
    take(channel, name)
    node.publish(name, [JOBS[4]])
    assert bodies(node.drain(name)) == [JOBS[1], JOBS[2], JOBS[4]]
    assert [(d.body, deaths(d)) for d in node.collect(dead, letters)] == [(JOBS[3], [(name, "maxlen", 1)])][
        :letters
    ]


def test_one_full_queue_nacks_a_publish_that_the_others_keep(node, channel, queue):
    full = node.declare(f"{queue}-full", {"x-max-length": 0, "x-overflow": "reject-publish"})
    for each in (full, queue):
        channel.queue_bind(each, "amq.direct", queue)
    with pytest.raises(NackError):
        node.publish(queue, [b"hello"], exchange="amq.direct")
    assert (node.drain(full), bodies(node.drain(queue))) == ([], [b"hello"])


def test_a_nack_names_only_the_refused_publish_among_those_in_flight(node, queue):
    full = node.declare(f"{queue}-full", {"x-max-length": 0, "x-overflow": "reject-publish"})
    client = node.raw().open()
    client.call(Confirm.Select(), Confirm.SelectOk)
    for target in (queue, full, queue, full, full, queue):
        client.publish(target, b"hello", raw.PERSISTENT_PROPERTIES)
    answers = {}
    while len(answers) < 6:
        reply = client.receive()
        for tag in range(1 if reply.multiple else reply.delivery_tag, reply.delivery_tag + 1):
            answers.setdefault(tag, isinstance(reply, Basic.Ack))
    assert sorted(tag for tag, acked in answers.items() if acked) == [1, 3, 6]


@either_limit
def test_unacked_messages_count_only_once_they_are_requeued(node, channel, name, dead, limit):
    node.publish(node.declare(name, limit | dead_letter_to(dead)), JOBS[:2])
    take(channel, name)
    take(channel, name)
    node.publish(name, JOBS[2:])
    assert (node.ready_count(name), node.ready_count(dead)) == (3, 0)
    channel.close()
    assert (bodies(node.collect(dead, 2)), bodies(node.drain(name))) == (JOBS[:2], JOBS[2:])


def test_a_large_message_pushes_out_as_many_as_it_must_even_itself(node, name):
    node.publish(
        node.declare(name, {"x-max-length-bytes": 10, "x-max-length": 9}), [b"aaa", b"bbb", b"cc", b"d" * 8]
    )
    assert node.ready_count(name) == 2
    node.publish(name, [b"e" * 11])
    assert node.drain(name) == []


def test_a_length_of_0_delivers_only_to_a_consumer_that_is_free(node, name):
    worker = node.worker(node.declare(name, {"x-max-length": 0}), stuck=True)
    node.publish(name, [b"taken", b"dropped"])
    assert (worker.wait_for(1), node.ready_count(name)) == ([b"taken"], 0)


@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish"])
def test_a_burst_that_a_consumer_has_room_for_does_not_overflow(node, name, overflow):
    node.declare(name, {"x-max-length": 2, "x-overflow": overflow})
    worker = node.worker(name, prefetch=10, stuck=True)
    client = node.raw().open()
    client.send((raw.method(Basic.Publish(routing_key=name)) + raw.content_header(0)) * 8)
    client.call(Basic.Qos(), Basic.QosOk)
    node.publish(name, [b"marker"])
    wait_until(lambda: b"marker" in worker.bodies, "the marker")
    assert worker.bodies == [b""] * 8 + [b"marker"]


def test_a_commit_into_a_full_queue_is_refused_with_406(node, channel, name):
    node.declare(name, {"x-max-length": 0, "x-overflow": "reject-publish"})
    channel.tx_select()
    channel.basic_publish("", name, b"hello")
    with refused(406):
        channel.tx_commit()
