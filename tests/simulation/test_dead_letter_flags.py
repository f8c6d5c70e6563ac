import pytest

from meshbroker.wire.amqp091 import methods as m
from tests.simulation.pair import Consumer, pair, publish_jobs
from tests.simulation.plan import DEAD, JOBS, place_of


@pytest.mark.parametrize("node", ["a", "b"], ids=["at the borrower", "at the home"])
def test_a_dead_letter_that_a_power_cut_repeats_is_flagged(node):
    world = pair(**{node: {"dead_letter_exchange": DEAD}})
    world.start()
    [job] = publish_jobs(world, 1)
    letters = job.tallies[place_of(node, DEAD)]
    for _ in range(2):
        world.hosts[node].store.full = True  # so that the move is not committed
        Consumer(world, node, DEAD)
        Consumer(world, node, JOBS, rejects=True)
        world.timeline.run_for(1)
        world.hosts[node].lose_power()
        world.hosts[node].store.full = False
        world.start()
    assert (letters.deliveries, letters.unflagged) == (2, 1)


def test_a_dead_letter_is_not_flagged_because_its_message_was_requeued_before_it_was_stored():
    world = pair(b={"dead_letter_exchange": DEAD})
    world.plan.cache_bytes = 1  # so that it is read back
    world.start()
    world.hosts["b"].store.full = True
    worker = Consumer(world, "b", JOBS)
    job = worker.publish("", JOBS, persistent=True, size=10)
    world.timeline.run_for(0.5)
    worker.settle(m.BasicNack(tag=1, requeue=True))
    world.hosts["b"].store.full = False
    world.timeline.run_for(3)
    worker.settle(m.BasicNack(tag=2, requeue=False))
    Consumer(world, "b", DEAD)
    world.timeline.run_for(3)
    letters = job.tallies[place_of("b", DEAD)]
    assert (letters.deliveries, letters.unflagged) == (1, 1)
