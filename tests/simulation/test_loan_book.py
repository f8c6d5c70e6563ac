"""What a home stores ahead of lending must not grow with its crashes, or stop it on a full disk."""

from meshbroker.wire import methods as m
from tests.simulation.client import Client
from tests.simulation.pair import Consumer, pair, publish_jobs
from tests.simulation.plan import JOBS


def book(world):
    return world.hosts["b"].node.broker.vhosts["/"].queues[JOBS].lending.book


def test_each_crash_holds_back_no_more_than_the_last():
    world = pair()
    world.start()
    publish_jobs(world, 1000)
    home, held_back = world.hosts["b"], []
    for _ in range(4):
        consumer = Consumer(world, "a", JOBS)
        world.timeline.run_for(2)
        consumer.leave()
        world.timeline.run_for(1)
        world.hosts["a"].crash()
        home.crash()
        home.start()
        world.timeline.run_for(0.45)
        held_back.append(len(book(world).held_back))
        world.start()
    assert 10 <= max(held_back) < 100


def test_a_home_with_a_full_disk_goes_on_lending():
    world = pair()
    world.start()
    jobs = publish_jobs(world, 200)
    world.hosts["b"].store.full = True
    Consumer(world, "a", JOBS, rejects=True)
    world.timeline.run_for(10)
    assert all(job.tallies[JOBS].deliveries == 1 for job in jobs)


def test_a_restarted_relay_keeps_the_ack_of_a_transient_loan_until_its_home_is_linked():
    world = pair(relayed=True)
    world.plan.commit_s = 0.001
    world.start()
    consumer, publisher = Consumer(world, "a", JOBS), Client(world, "b")
    while True:  # the client picks which are persistent
        job = publisher.publish("", JOBS, size=10)
        world.timeline.run_for(1)
        if not job.persistent:
            break
        consumer.settle(m.BasicAck(tag=consumer.deliveries[-1].tag))
    world.hosts["c"].crash()
    consumer.settle(m.BasicAck(tag=consumer.deliveries[-1].tag))
    world.network.silence(("c", "b"), world.timeline.now + 5)
    world.start()
    world.timeline.run_for(5)
    assert job.tallies[JOBS].deliveries == 1
