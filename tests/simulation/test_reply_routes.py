"""A request is handed out only once each node on its way has stored the way home."""

import pytest

from meshbroker.wire.amqp091 import methods as m
from tests.simulation.client import Client
from tests.simulation.ledger import CONFIRMED
from tests.simulation.pair import Consumer, pair
from tests.simulation.plan import JOBS, REPLIES, place_of

REPLY_TO = f"{REPLIES}.b"


def ask(world, worker):
    """Returns the request, the moment that the worker has it."""
    had = len(worker.deliveries)
    Client(world, "b", place_of("b", REPLY_TO)).publish("", JOBS, REPLY_TO, persistent=True, size=10)
    for _ in range(10_000):
        world.timeline.run_for(0.001)
        if len(worker.deliveries) > had:
            break
    request = worker.deliveries[had]
    worker.settle(m.BasicAck(tag=request.tag))
    return request


@pytest.mark.parametrize(
    ("victim", "relay_knows_the_way"),
    [("a", False), ("c", False), ("c", True)],
    ids=["the worker's node", "a relay", "a relay that has the way but not this borrower's right"],
)
def test_a_reply_finds_its_way_after_a_power_cut_just_behind_its_request(victim, relay_knows_the_way):
    world = pair(relayed=True)
    world.plan.commit_s = 0.001
    world.start()
    if relay_knows_the_way:
        first = Consumer(world, "c", JOBS)
        ask(world, first)
        first.leave()
    worker = Consumer(world, "a", JOBS)
    world.timeline.run_for(1)
    world.hosts[victim].slow_until = world.timeline.now + 1
    request = ask(world, worker)
    world.timeline.run_for(0.01)
    world.hosts[victim].lose_power()
    world.start()
    Client(world, "a").reply(request)
    world.timeline.run_for(5)
    assert world.ledger.sent[-1].answer == CONFIRMED
