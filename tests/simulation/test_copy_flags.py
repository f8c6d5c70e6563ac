"""A copy with no time to live cannot wait for its commit, so a crash can make it arrive twice."""

from tests.simulation.client import Client
from tests.simulation.pair import Consumer, pair
from tests.simulation.plan import AUDIT, EVENTS, KEYS, place_of


def test_a_copy_that_could_not_wait_for_its_commit_is_flagged_when_it_comes_again():
    world = pair(has_exchange=True)
    world.start()
    borrower = world.hosts["a"]

    def consume_with_no_time_to_live():
        queue = borrower.node.broker.vhosts["/"].queues[AUDIT]
        queue.options.message_ttl_ms = 0
        borrower.turn(queue.configure, queue.options)
        Consumer(world, "a", AUDIT)
        world.timeline.run_for(1)

    consume_with_no_time_to_live()
    borrower.store.full = True  # so that the copy is not committed
    event = Client(world, "b").publish(EVENTS, KEYS[0], persistent=True, size=10)
    world.timeline.run_for(1)
    borrower.lose_power()
    borrower.store.full = False
    for way in (("a", "b"), ("b", "a")):
        world.network.silence(way, world.timeline.now + 2)
    borrower.start()
    world.timeline.run_for(0.5)
    consume_with_no_time_to_live()
    world.timeline.run_for(10)
    tally = event.tallies[place_of("a", AUDIT)]
    assert (tally.deliveries, tally.unflagged) == (2, 1)
