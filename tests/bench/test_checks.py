import json
import zlib

import pytest

from meshbroker.bench.amqp091 import Client091
from meshbroker.bench.client import new_endpoint
from meshbroker.bench.fillers import bodies_for
from meshbroker.bench.tallies import Received, Sent
from meshbroker.bench.workload import BenchError, Workload
from meshbroker.broker.base.message import address_of
from meshbroker.wire.amqp091.frames import FrameWriter
from tests.support.raw import NO_PROPERTIES


def sample(**options):
    workload = Workload(count=200, **options)
    bodies = bodies_for(workload)
    return [bodies.stamp(number, 5) + bodies.filler(number) for number in range(workload.count)]


def shrinkage(bodies):
    return sum(map(len, bodies)) / len(zlib.compress(b"".join(bodies)))


@pytest.mark.parametrize("orders", [False, True])
def test_the_receiver_tells_repeated_late_and_altered_messages(orders):
    sent = sample(size=700, orders=orders)
    altered = [sent[2][:-1], sent[2] + b" ", sent[2][:100] + sent[1][100:], b"x" * 700, sent[9]]
    writer = FrameWriter(new_endpoint())
    for body in [sent[1], sent[0], sent[1], *altered]:
        writer.deliver(1, b"\x01c", 1, False, address_of("", "q"), NO_PROPERTIES, body)
    bodies = bodies_for(Workload(count=3, size=700, orders=orders))
    client = Client091(Workload(), bodies)
    client.now_us = 12
    received = client.received = Received(3, bodies)
    client.receive(writer.outbox.take())
    assert (received.count, received.reordered, received.duplicated, received.damaged) == (2, 1, 1, 5)
    assert list(received.latencies_us) == [7, 7]


def test_each_confirm_is_timed_once():
    sent = Sent(3, timed=True)
    sent.add(2, now_us=10)
    sent.add(1, now_us=20)
    sent.answer(1, 1, True, now_us=25)
    sent.answer(0, 2, True, now_us=50)
    assert list(sent.latencies_us) == [15, 40, 30]


def test_ordinary_bodies_do_not_shrink():
    assert shrinkage(sample()) < 1.1


@pytest.mark.parametrize("size", [400, 700, 5000])
def test_orders_are_varied_json_of_the_size_asked_for(size):
    orders = sample(size=size, orders=True)
    assert set(map(len, orders)) == {size}
    assert len({json.loads(order)["id"] for order in orders}) == len(orders)
    assert 2 < shrinkage(orders) < 7


def test_a_size_that_holds_no_order_is_refused():
    with pytest.raises(BenchError, match="from 400"):
        sample(orders=True)
