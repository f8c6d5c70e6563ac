"""The age of a queue's oldest ready message, on a clock that the test moves."""

import pytest

from meshbroker.broker.base.message import ACK, REQUEUE
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.broker.storage import states
from meshbroker.broker.storage.arrivals import MOST_STAMPS, STAMP_BYTES, stamped, store_time_of
from meshbroker.manage.backend.ages import oldest_ready_s
from tests.broker.storage.test_backlog import Rig
from tests.support.memory_store import MemoryStore


def take(rig):
    while (entry := rig.queue.dispatcher.get(Consumer(rig.queue, 0))) is None:
        rig.step()
    return entry


def oldest_arrival(rig):
    return min(lane.oldest_arrival() for lane in rig.queue.backlog.lanes) - rig.journal.epoch


def test_the_age_follows_the_head_and_a_requeue_does_not_reset_it():
    rig = Rig(MemoryStore())
    assert oldest_ready_s(rig.queue) == 0
    for number in range(3):
        rig.publish(number, 10)
        rig.step(100)
    assert oldest_ready_s(rig.queue) == 300
    first = take(rig)
    assert oldest_ready_s(rig.queue) == 200
    first.settle(REQUEUE)
    assert oldest_ready_s(rig.queue) == 300
    for _ in range(3):
        take(rig).settle(ACK)
    assert oldest_ready_s(rig.queue) == 0
    rig.publish(3, 10)
    rig.step(5)
    assert oldest_ready_s(rig.queue) == 5


def test_a_message_that_backs_off_counts():
    rig = Rig(MemoryStore())
    rig.queue.options.retry_delays_ms = (1_000_000,)
    rig.publish(0, 10)
    rig.step(100)
    take(rig).settle(REQUEUE)
    rig.publish(1, 10)
    rig.step(7)
    assert oldest_ready_s(rig.queue) == 107


@pytest.mark.parametrize("acked", [0, 3, 25])
def test_a_restart_keeps_the_age_of_a_paged_queue_and_reads_nothing_back(acked):
    rig = Rig(MemoryStore())
    began = rig.clock.now - rig.journal.epoch
    for number in range(60):
        rig.publish(number, 20_000)
        rig.step(10)
    for _ in range(acked):
        take(rig).settle(ACK)
    rig.quiesce()
    assert oldest_arrival(rig) == began + 10 * acked
    again = Rig(rig.store)
    assert oldest_arrival(again) == began + 10 * acked
    assert (again.journal.resident_bytes, again.journal.take_job()) == (0, None)


def test_a_page_that_was_stored_without_stamps_counts_from_the_restart():
    rig = Rig(MemoryStore())
    state = states.State(rig.queue.backlog.key, 0, bytes([states.DURABLE]))
    page = rig.queue.backlog.lane(0).add_page(rig.journal.next_page_id())
    page.restore(states.decode_state(state.encode()), False, rig.context.bodies)
    rig.clock.begin_turn(rig.clock.now + 40)
    assert oldest_ready_s(rig.queue) == 40


def test_a_page_that_fills_slowly_keeps_few_stamps_and_never_understates_an_age():
    stamps = b""
    for slot in range(800):
        stamps = stamped(stamps, slot, slot * 60.0)
    assert len(stamps) == MOST_STAMPS * STAMP_BYTES
    for slot in range(800):
        age_s = (800 - slot) * 60
        assert age_s <= 800 * 60 - store_time_of(stamps, slot) <= 1.5 * age_s
