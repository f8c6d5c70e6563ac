"""Dead letters are publishes that no `connection.blocked` can hold back."""

from tests.simulation.pair import Consumer, pair, publish_jobs
from tests.simulation.plan import DEAD, JOBS

JOB_BYTES = 200_000


def dead_letters(host):
    return host.node.broker.vhosts["/"].queues[DEAD].ready


def test_a_backlog_that_expires_on_a_full_disk_is_not_read_into_memory():
    world = pair(b={"dead_letter_exchange": DEAD, "message_ttl_ms": 20_000})
    world.plan.cache_bytes, world.plan.commit_s = 2 * JOB_BYTES, 0.001
    world.start()
    home = world.hosts["b"]
    publish_jobs(world, 40, JOB_BYTES)
    home.store.full = True
    world.timeline.run_for(30)
    assert home.node.context.journal.resident_bytes < 10 * JOB_BYTES
    home.store.full = False
    world.timeline.run_for(5)
    assert dead_letters(home) == 40


def test_a_borrower_with_a_full_disk_keeps_a_bounded_part_of_what_is_rejected():
    world = pair(a={"dead_letter_exchange": DEAD})
    world.start()
    borrower = world.hosts["a"]
    publish_jobs(world, 150, JOB_BYTES)
    borrower.store.full = True
    borrower.turn(borrower.node.context.alarms.report_free_disk, 0)
    Consumer(world, "a", JOBS, rejects=True)
    world.timeline.run_until_none(lambda: _fewer_deliveries(world, 150), 10)
    assert borrower.node.context.journal.resident_bytes < 20 << 20
    borrower.store.full = False
    borrower.turn(borrower.node.context.alarms.report_free_disk, 1 << 40)
    world.timeline.run_for(5)
    assert dead_letters(borrower) == 150


def _fewer_deliveries(world, count):
    if sum(job.tallies[JOBS].deliveries for job in world.ledger.sent) < count:
        yield "the consumer is not served"
