"""Sequences that Qpid JMS sends, as its sources have them, replayed through Proton."""

from uuid import UUID

import pytest
from proton import Described, Link, Terminus, byte, float32, int32, short, ulong

from tests.support.clients import bodies, persistent
from tests.support.proton import COPY, DURABLE, MODIFIED, NO_LOCAL, RELEASED, ended

PREFETCH = 1000
UNSETTLED = {"snd_settle_mode": Link.SND_UNSETTLED}
ID = UUID(int=0xABC)


def consumer(client, address, *capabilities, **options):
    return client.receiver(address, PREFETCH, capabilities=capabilities, link=UNSETTLED, **options)


def stop(receiver):
    """It uses up the credit that it has, and adds none."""
    return receiver.drain(0)


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        ("ID:host:1:1:1-1", "ID:host:1:1:1-1"),
        (ID, f"ID:AMQP_UUID:{ID}"),
        (ulong(42), "ID:AMQP_ULONG:42"),
        (b"\x01\xab", "ID:AMQP_BINARY:01AB"),
        ("plain", "ID:AMQP_NO_PREFIX:plain"),
        ("plain", "plain"),
        ("ID:AMQP_ULONG:7", "ID:AMQP_STRING:ID:AMQP_ULONG:7"),
        pytest.param("long" * 100, "long" * 100, id="long"),
    ],
)
def test_a_selector_finds_an_id_as_jms_shows_it(client, queue, sent, shown):
    sender = client.sender(queue)
    sender.put("other", id="ID:other", correlation_id="other")
    sender.put("request", id=sent)
    sender.put("reply", correlation_id=sent)
    for selector, expected in (
        (f"JMSMessageID = '{shown}'", ["request"]),
        (f"'{shown}' = JMSCorrelationID", ["reply"]),
        (f"JMSCorrelationID IN ('none', '{shown}')", ["reply"]),
        (f"JMSMessageID <> '{shown}'", ["other"]),
    ):
        assert bodies(client.receiver(queue, selector=selector, **COPY).drain()) == expected


def test_a_caller_selects_the_reply_that_a_0_9_1_responder_gave_to_its_uuid(node, client, queue):
    client.sender(queue).put("request", id=ID)
    [request] = node.drain(queue)
    node.publish(queue, [b"reply"], properties=persistent(correlation_id=request.properties.message_id))
    assert bodies(stop(consumer(client, queue, selector=f"JMSCorrelationID = 'ID:AMQP_UUID:{ID}'"))) == [
        b"reply"
    ]


def test_a_selector_reads_a_property_of_each_jms_type(client, queue):
    numbers = {"b": byte(-1), "s": short(-300), "i": int32(-2), "l": -(1 << 40), "f": float32(1.1), "d": 1.1}
    client.sender(queue).put("all", properties={**numbers, "yes": True, "text": "it's é", "nothing": None})
    selector = (
        "b = -1 AND s = -300 AND i = -2 AND l = -1099511627776 AND f = 1.1f AND d = 1.1"
        " AND yes AND text = 'it''s é' AND nothing IS NULL"
    )
    assert bodies(stop(consumer(client, queue, selector=selector))) == ["all"]


def test_a_rollback_counts_what_was_consumed_and_not_what_was_only_prefetched(client, queue):
    client.sender(queue).put(1, 2, 3, 4)
    coordinator, receiver = client.coordinator(), consumer(client, queue, "queue")
    transaction = coordinator.declare()
    for each in receiver.take(2):
        each.settle(transaction=transaction)
    prefetched = stop(receiver)
    coordinator.roll_back(transaction)
    for each in prefetched:
        each.settle(RELEASED)
    again = [(each.body, each.message.delivery_count) for each in receiver.drain()]
    assert again == [(1, 1), (2, 1), (3, 0), (4, 0)]


def test_a_consumer_that_is_closed_after_a_recover_hands_all_back_in_order(client, queue):
    client.sender(queue).put(1, 2, 3)
    receiver = consumer(client, queue, "queue")
    recovered, *prefetched = stop(receiver)
    for each in reversed(prefetched):
        each.settle(RELEASED)
    recovered.settle(MODIFIED, failed=True)
    receiver.close()
    again = [(each.body, each.message.delivery_count) for each in stop(consumer(client, queue, "queue"))]
    assert again == [(1, 1), (2, 0), (3, 0)]


def test_an_unsubscribe_finds_a_shared_subscription_whichever_member_made_it(client, connect, node, name):
    filters = {"no-local": Described(NO_LOCAL, "NoLocalFilter{}")}
    terms = {"selector": "n = 1", "filters": filters, **COPY, **DURABLE}
    consumer(client, name, "topic", "shared", "global", name=f"{name}|global2", **terms).detach()
    unsubscribing = {"name": f"{name}|global", "type": Terminus.UNSPECIFIED}
    connect(node).receiver(None, **unsubscribing).close()
    with ended("amqp:not-found"):
        client.receiver(None, **unsubscribing)


@pytest.mark.parametrize("kind", ["temporary-queue", "temporary-topic"])
def test_a_temporary_destination_outlives_its_consumers_and_their_sessions(node, client, connect, kind):
    address = client.sender(None, dynamic=True, capabilities=[kind]).address
    producer = connect(node).sender(address, capabilities=[kind])
    for body in (1, 2):
        session = client.begin()
        receiver = consumer(client, address, kind, session=session)
        producer.put(body)
        assert receiver.get().settle().body == body
        client.end(session)
