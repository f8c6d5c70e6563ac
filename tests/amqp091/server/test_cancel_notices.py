"""When the consumers of a deleted queue are told."""

import pytest
from pika.spec import Basic, Queue

from tests.support.rig import OPENING, encode, running_rig


@pytest.fixture
def rig():
    with running_rig() as rig:
        yield rig


def send(wire, channel, *methods):
    wire.send(b"".join(frame for method in methods for frame in encode(channel, method)))


def heard(wire, channel):
    return [type(method) for method, _, _ in wire.answers()[channel]]


def consuming(rig, *, durable=True):
    """A client with the consumers a and b of the queue q, on channel 1."""
    wire = rig.connect()
    wire.send(b"".join(OPENING))
    send(wire, 1, Queue.Declare(queue="q", durable=durable))
    send(wire, 1, *[Basic.Consume(queue="q", consumer_tag=tag) for tag in "ab"])
    wire.output.clear()
    return wire


@pytest.mark.parametrize("durable", [False, True])
def test_a_channel_that_deletes_its_own_queue_hears_the_answer_first(rig, durable):
    wire = consuming(rig, durable=durable)
    send(wire, 1, Queue.Delete(queue="q"))

    assert heard(wire, 1) == [Queue.DeleteOk, Basic.Cancel, Basic.Cancel]
    assert {method.consumer_tag for method, _, _ in wire.answers()[1][1:]} == {"a", "b"}


def test_a_notice_comes_before_its_tag_is_used_again(rig):
    wire = consuming(rig)
    again = Basic.Consume(queue="q", consumer_tag="a")
    send(wire, 1, Queue.Delete(queue="q"), Queue.Declare(queue="q"), again)

    assert heard(wire, 1) == [Queue.DeleteOk, Basic.Cancel, Basic.Cancel, Queue.DeclareOk, Basic.ConsumeOk]


@pytest.mark.parametrize(("channel", "no_wait"), [(1, True), (2, False)], ids=["no-wait", "another channel"])
def test_a_channel_that_awaits_no_answer_is_told_without_waiting_for_the_store(rig, channel, no_wait):
    wire = consuming(rig)
    rig.store_stalled = True
    send(wire, channel, Queue.Delete(queue="q", nowait=no_wait))

    assert heard(wire, 1) == [Basic.Cancel, Basic.Cancel]


def test_a_channel_that_has_deleted_one_queue_is_still_told_of_the_next(rig):
    wire = consuming(rig)
    send(wire, 1, Queue.Declare(queue="other"), Queue.Delete(queue="other"))
    send(wire, 2, Queue.Delete(queue="q"))

    assert heard(wire, 1) == [Queue.DeclareOk, Queue.DeleteOk, Basic.Cancel, Basic.Cancel]
