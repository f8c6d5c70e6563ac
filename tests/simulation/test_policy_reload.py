from dataclasses import replace

from tests.simulation.pair import Consumer, pair, publish_jobs
from tests.simulation.plan import JOBS


def test_a_new_policy_at_the_borrower_leaves_the_homes_single_active_consumer_alone():
    world = pair()
    world.plan.arguments = {"x-single-active-consumer": True}
    world.hosts["b"].start()
    world.plan.arguments = {}
    world.start()
    consumers = [Consumer(world, "a", JOBS) for _ in range(2)]
    world.timeline.run_for(1)
    world.plan.policies["a"] = replace(world.plan.policies["a"], max_length=1000)
    world.hosts["a"].reload()
    publish_jobs(world, 6)
    world.timeline.run_for(1)
    assert sorted(len(each.unacked) for each in consumers) == [0, 6]
