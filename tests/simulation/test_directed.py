"""Runs that chance would take too long to find."""

from random import Random

import pytest

from meshbroker.config.addresses import Url
from meshbroker.config.remotes import UpstreamSettings
from meshbroker.wire.amqp091 import methods as m
from tests.simulation.client import Client
from tests.simulation.ledger import CONFIRMED, NACKED
from tests.simulation.plan import AUDIT, EVENTS, JOBS, SHORT_CUTS, Plan
from tests.simulation.roles import Publisher
from tests.simulation.run import World


@pytest.mark.parametrize("seed", range(12))
def test_a_ring_whose_buffers_are_all_full_drains(seed):
    random = Random(seed)
    plan = Plan(random)
    plan.faults, plan.grace_s, plan.commit_s, plan.buffer_bytes = SHORT_CUTS, 60, 0.001, 1000
    plan.names, plan.has_exchange = ["a", "b", "c"], True
    plan.bindings = {(name, AUDIT): "#" for name in plan.names}
    plan.latencies_s = dict.fromkeys([("a", "b"), ("b", "c"), ("a", "c")], 0.001)
    plan.upstreams = {
        name: [UpstreamSettings(home, (Url(host=home),), exchanges=(EVENTS,), max_hops=2)]
        for name, home in ("ab", "bc", "ca")
    }
    world = World(plan, random)

    def fill_the_buffers():
        for link in world.network.links:
            link.mute()
            link.peer.mute()
            link.peer.reset()
            world.timeline.after(random.uniform(1, 2), link.reset)
        for region in plan.names:
            publisher = Publisher(world, region)
            for _ in range(40):
                publisher.publish(EVENTS, "red")
        world.timeline.run_for(2)

    world.run(fill_the_buffers)
    answers = {(sent.origin, sent.answer) for sent in world.ledger.sent}
    assert answers == {(name, answer) for name in plan.names for answer in (CONFIRMED, NACKED)}


class HastyWorker(Client):
    """Declares the queue afresh, takes one message, cancels, acks, and hangs up without a word."""

    def __init__(self, world, region):
        super().__init__(world, region, JOBS)
        self.send(m.QueueDelete(queue=JOBS, no_wait=True))
        self.send(m.QueueDeclare(queue=JOBS, durable=True, no_wait=True, arguments=world.plan.arguments))
        self.send(m.BasicConsume(queue=JOBS, consumer_tag="c", arguments={}))
        self.publish("", JOBS)

    def on_delivery(self, delivery):
        self.send(m.BasicCancel(consumer_tag="c"))
        self.settle(m.BasicAck(tag=delivery.tag))
        self.hang_up()


def test_an_ack_after_a_cancel_does_not_wait_for_a_slow_disk():
    random = Random(0)
    plan = Plan(random)
    plan.faults = SHORT_CUTS
    world = World(plan, random)

    def work_in_haste():
        world.hosts["a"].slow_until = world.timeline.now + 1
        HastyWorker(world, "a")

    world.run(work_in_haste)
    assert world.ledger.sent[0].tallies[JOBS].deliveries == 1
