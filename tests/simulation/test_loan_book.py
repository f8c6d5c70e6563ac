"""What a home stores ahead of lending must not grow with its crashes, or stop it on a full disk."""

import pytest

from meshbroker.broker.queues.loan_book import LOANS_KIND
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.tables import decode_table
from tests.simulation.client import Client
from tests.simulation.pair import Consumer, pair, publish_jobs
from tests.simulation.plan import JOBS


def book(world):
    return world.hosts["b"].node.broker.vhosts["/"].queues[JOBS].lending.book


def stored_books(host):
    return sum(decode_table(key)["kind"] == LOANS_KIND for key in host.store.definitions)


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


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("loans", [0, 3])
def test_the_book_of_a_relays_deleted_queue_closes_with_its_last_loan(loans, restarts):
    world = pair(relayed=True)
    world.start()
    relay, consumer = world.hosts["c"], Consumer(world, "a", JOBS)
    jobs = publish_jobs(world, loans)
    world.timeline.run_for(2)
    Client(world, "c").send(m.QueueDelete(queue=JOBS, no_wait=True))
    world.timeline.run_for(3)
    assert stored_books(relay) == (loans > 0)
    if restarts:
        relay.crash()
        world.start()
    for delivery in consumer.deliveries:
        consumer.settle(m.BasicAck(tag=delivery.tag))
    consumer.leave()
    world.timeline.run_for(5)
    assert not relay.node.agent.vhosts["/"].home.deleted.books
    assert restarts or not stored_books(relay)  # a start declares the queue again
    assert [job.tallies[JOBS].deliveries for job in jobs] == [1] * loans
    assert not book(world).queue.backlog.live()


def test_what_a_sole_consumer_holds_of_a_relays_old_queue_does_not_bar_the_new_after_a_crash():
    world = pair(relayed=True)
    world.start()
    publish_jobs(world, 3)
    worker, operator = Client(world, "a", JOBS), Client(world, "c")
    worker.send(m.BasicConsume(queue=JOBS, consumer_tag="c", exclusive=True, arguments={}))
    world.timeline.run_for(2)
    assert len(worker.deliveries) == 3
    operator.send(m.QueueDelete(queue=JOBS, no_wait=True))
    operator.send(m.QueueDeclare(queue=JOBS, durable=True, no_wait=True, arguments={}))
    world.timeline.run_for(1)
    worker.send(m.BasicCancel(consumer_tag="c", no_wait=True))
    world.timeline.run_for(7)
    world.hosts["c"].crash()
    world.start()
    job = Consumer(world, "c", JOBS).publish("", JOBS, persistent=True, size=10)
    world.timeline.run_for(3)
    assert job.tallies[JOBS].deliveries == 1


def relay_transiently(world, name):
    """Returns the relay's client."""
    borrower, relay = Client(world, "a"), Client(world, "c")
    for client in (borrower, relay):
        client.send(m.QueueDeclare(queue=name, no_wait=True, arguments={"x-federated": True}))
    borrower.send(m.BasicConsume(queue=name, consumer_tag="c", arguments={}))
    return relay


def test_the_books_of_queues_that_are_deleted_together_close_on_an_idle_link():
    world = pair(relayed=True)
    world.start()
    owners = {name: relay_transiently(world, name) for name in "pqrst"}
    world.timeline.run_for(5)
    assert stored_books(world.hosts["c"]) == 5
    for name, owner in owners.items():
        owner.send(m.QueueDelete(queue=name, no_wait=True))
    world.timeline.run_for(5)
    assert stored_books(world.hosts["c"]) == 0


def test_closing_a_book_does_not_disturb_a_link_that_waits_to_be_greeted(caplog):
    world = pair(relayed=True)
    world.start()
    relay, publisher = world.hosts["c"], Client(world, "c")
    for _ in range(400):
        publisher.publish("", JOBS, persistent=True, size=60_000)
    world.timeline.run_for(5)
    consumer = Consumer(world, "a", JOBS)
    consumer.send(m.BasicQos(prefetch=300))
    consumer.send(m.BasicConsume(queue=JOBS, consumer_tag="more", arguments={}))
    world.timeline.run_for(5)
    relay.crash()
    relay.slow_until = world.timeline.now + 60
    relay.start()
    (session,) = relay.node.agent.vhosts["/"].home.sessions.values()
    while session.endpoint is None:
        world.timeline.run_for(0.001)
    assert any(each.reading for each in session.signer.awaited_by)
    session.keep()
    world.timeline.run_for(15)
    assert "before link.attach-ok" not in caplog.text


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
