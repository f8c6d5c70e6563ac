"""A copy's way is made of places: a node may be on it once for each of its virtual hosts."""

import pytest

from tests.support.clients import PERSISTENT, batch
from tests.support.waiting import stays_true, wait_until

EVENTS = batch("event", 10)


class Place:
    def __init__(self, node, vhost):
        self.node, self.vhost = node, vhost
        node.add("vhosts", name=vhost)
        node.add("exchanges", vhost=vhost, name="events", type="fanout")
        node.add_queue("inbox", vhost=vhost, federated=False)
        node.add_queue("tasks", vhost=vhost, federated=True)

    def borrow_from(self, other):
        url = other.node.url + other.vhost
        self.node.add_upstream(other.node, url=url, vhost=self.vhost, exchanges=["events"], max_hops=3)

    def connect(self):
        self.channel = self.node.channel(virtual_host=self.vhost)
        self.channel.confirm_delivery()

    def publish(self, sent):
        for body in sent:
            self.channel.basic_publish("events", "", body, PERSISTENT)

    def count(self, queue):
        return self.channel.queue_declare(queue, passive=True).method.message_count

    def collect(self, queue, count):
        wait_until(lambda: self.count(queue) == count, f"{count} in {queue} of {self.vhost}")
        return [self.channel.basic_get(queue, auto_ack=True)[2] for _ in range(count)]


def start(mesh, places):
    mesh.start()
    for place in places:
        place.connect()


@pytest.mark.parametrize("middle", ["a", "b"])
def test_copies_go_round_a_ring_of_vhosts_once_though_it_comes_back_to_a_node(mesh, middle):
    nodes = {name: mesh.node(name) for name in {"a", middle}}
    x, y, z = places = Place(nodes["a"], "x"), Place(nodes[middle], "y"), Place(nodes["a"], "z")
    for place, upstream in ((y, x), (z, y), (x, z)):
        place.borrow_from(upstream)
    start(mesh, places)
    for place in (z, y, x):
        place.channel.queue_bind("inbox", "events")
    x.publish(EVENTS)
    for place in places:
        assert place.collect("inbox", len(EVENTS)) == EVENTS
    assert stays_true(lambda: not any(place.count("inbox") for place in places), 0.2)


def test_twins_in_two_vhosts_of_one_node_take_a_message_once_between_them(mesh):
    a, b = mesh.node("a"), mesh.node("b")
    x, *others = places = Place(a, "x"), Place(b, "y"), Place(b, "z")
    for place in others:
        place.borrow_from(x)
    start(mesh, places)
    for place in others:
        for queue in ("tasks", "inbox"):
            place.channel.queue_bind(queue, "events")
    x.publish(EVENTS)
    for place in others:
        assert place.collect("inbox", len(EVENTS)) == EVENTS
    assert sorted(place.count("tasks") for place in others) == [0, len(EVENTS)]
