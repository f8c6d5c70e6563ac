"""Queues against a plain list, with a cache so small that pages come and go all the time."""

import gc
import sys
from random import Random

import pytest

from meshbroker.broker.base.clock import NEVER, Clock
from meshbroker.broker.base.message import ACK, GIVE_BACK, REQUEUE, Message, address_of
from meshbroker.broker.broker import Broker
from meshbroker.broker.context import Context
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.broker.storage.page import Page
from meshbroker.config.settings import Settings
from meshbroker.config.topology import QueueSettings
from meshbroker.store.interface import StoreDamaged
from tests.support.memory_store import MemoryStore
from tests.support.raw import NO_PROPERTIES

CACHE_BYTES = 300_000


class Rig:
    """One durable queue, and a store that answers only when told to."""

    def __init__(self, store, cache_bytes=CACHE_BYTES):
        self.store = store
        self.clock = Clock(0.0)
        snapshot = store.load()
        self.context = Context(Settings(queues=(QueueSettings("q"),)), snapshot, self.clock, Random(0))
        self.broker = Broker(self.context, snapshot)
        self.journal = self.context.journal
        self.journal.cache_bytes = cache_bytes
        self.queue = self.broker.vhosts["/"].queues["q"]
        self.job = None
        self.quiesce()

    def publish(self, number, size, persistent=True, ttl_s=NEVER):
        body = number.to_bytes(4).ljust(size, b".")
        message = Message(
            address_of("", "q"), number.to_bytes(4), self.context.bodies.paged(body).compact(), persistent
        )
        message.ttl_s = ttl_s
        self.queue.publish(message)

    def step(self, seconds=0.0):
        """Finish the job that is with the store, and start the next."""
        self.clock.begin_turn(self.clock.now + seconds)
        if self.job:
            self.journal.finish_job(self.job.run(self.store))
        self.clock.run_timers()
        self.clock.end_turn()
        self.context.bodies.drop_freed()
        self.job = self.journal.take_job()

    def quiesce(self):
        self.store.full = False
        for _ in range(3):
            self.step(10)
            while self.job:
                self.step()

    def get(self):
        while (
            entry := self.queue.dispatcher.get(Consumer(self.queue, 0))
        ) is None and self.queue.backlog.count:
            self.step()
        return entry

    def body_of(self, entry):
        found = []
        self.context.bodies.gather(entry.message.body, found.append)
        while not found:
            self.step()
        return found[0]


def number_of(entry):
    return int.from_bytes(entry.message.properties)


@pytest.mark.parametrize("seed", range(60))
def test_a_queue_behaves_like_a_list_through_paging_full_disks_and_restarts(seed):
    random = Random(seed)
    # In a roomy cache, deep pages leave early and several are read ahead.
    # In one of less than a page, the tail grows while it is cold.
    roomy = seed % 6 == 1
    cache_bytes = 4 << 20 if roomy else CACHE_BYTES if seed % 2 else 20_000
    rig = Rig(MemoryStore(), cache_bytes)
    ready, out, sizes, persistent, returns, suspect = set(), {}, {}, set(), {}, set()
    for _ in range(400):
        action = random.choices(
            ["publish", "get", "settle", "step", "disk", "purge", "restart"], [30, 30, 30, 30, 3, 1, 2]
        )[0]
        if action == "publish":
            for _ in range(80 if roomy and random.random() < 0.05 else random.randint(1, 12)):
                number = len(sizes)
                sizes[number] = random.choice(
                    [4, 4, 300, 300, 30_000, 90_000, 200_000] if seed % 2 else [4, 3000]
                )
                if random.random() < (0.97 if roomy else 0.7):
                    persistent.add(number)
                rig.publish(number, sizes[number], number in persistent)
                ready.add(number)
        elif action == "get":
            for _ in range(min(len(ready), random.randint(1, 12))):
                entry = rig.get()
                number = number_of(entry)
                assert number == min(ready)
                assert rig.body_of(entry) == number.to_bytes(4).ljust(sizes[number], b".")
                assert entry.returns == returns.get(number, 0)
                assert entry.redelivered == (number in returns or number in suspect)
                ready.remove(number)
                out[number] = entry
        elif action == "settle":
            for number in random.sample(sorted(out), min(len(out), random.randint(1, 12))):
                outcome = random.choice([ACK, ACK, ACK, ACK, REQUEUE, GIVE_BACK])
                out.pop(number).settle(outcome)
                if outcome != ACK:
                    ready.add(number)
                if outcome == REQUEUE:
                    returns[number] = returns.get(number, 0) + 1
        elif action == "step":
            rig.step(random.choice([0, 0, 3]))
        elif action == "disk":
            rig.store.full = not rig.store.full
        elif action == "purge":
            assert rig.queue.purge() == len(ready)
            ready.clear()
        else:
            clean = not out and random.random() < 0.7
            if clean:
                rig.context.boot.record(running=False)
            rig.quiesce()
            assert rig.journal.resident_bytes <= cache_bytes
            rig = Rig(rig.store, cache_bytes)
            ready, out = (ready | set(out)) & persistent, {}
            suspect |= set() if clean else ready
        assert rig.queue.backlog.count == len(ready)
        assert rig.queue.backlog.body_bytes == sum(sizes[number] for number in ready)
    for entry in out.values():
        entry.settle(ACK)
    rig.queue.purge()
    rig.quiesce()
    assert (rig.store.states, rig.store.batches, rig.journal.resident_bytes) == ({}, {}, 0)


@pytest.mark.parametrize(
    ("persistent", "read", "cached"), [(True, False, False), (True, True, True), (False, False, True)]
)
def test_only_a_stored_backlog_that_nobody_reads_leaves_a_cache_that_has_room(persistent, read, cached):
    rig = Rig(MemoryStore(), 8 << 20)
    taken = []
    for number in range(5000):
        rig.publish(number, 1000, persistent)
        if number % 100 == 0:
            rig.step()
            if read:
                taken.append(number_of(rig.get()))
    rig.quiesce()
    assert rig.journal.resident_bytes > 5_000_000 if cached else rig.journal.resident_bytes < 2_000_000
    assert bool(rig.store.batches) == persistent
    assert [*taken, *[number_of(entry) for entry in iter(rig.get, None)]] == list(range(5000))


def test_old_messages_do_not_hold_the_space_of_their_settled_neighbours():
    rig = Rig(MemoryStore())
    for number in range(2000):
        rig.publish(number, 1000)
    rig.quiesce()
    assert rig.store.payload_bytes > 2_000_000
    for number in range(2000):
        entry = rig.get()
        if number % 100:
            entry.settle(ACK)
    rig.quiesce()
    assert rig.store.payload_bytes < 21_000
    rig = Rig(rig.store)
    assert [number_of(rig.get()) for _ in range(20)] == list(range(0, 2000, 100))
    assert rig.get() is None


def test_pages_that_have_expired_whole_are_not_read_back():
    rig = Rig(MemoryStore())
    for number in range(5000):
        rig.publish(number, 1000, ttl_s=NEVER if number == 4000 else 100)
    rig.quiesce()
    pages, reads = len(rig.store.states), 0
    rig.step(200)
    while rig.job or rig.queue.ready > 1000:
        reads += len(rig.job.reads) if rig.job else 0
        rig.step()
    assert reads <= 3 < pages / 5
    assert (rig.queue.ready, rig.queue.backlog.body_bytes) == (1000, 1000 * 1000)
    assert number_of(rig.get()) == 4000


@pytest.mark.parametrize("seed", range(20))
def test_only_expired_messages_go_whichever_pages_are_in_memory(seed):
    random = Random(seed)
    rig = Rig(MemoryStore())
    ends, out = {}, []
    for number in range(600):
        ttl_s = random.choices([5, 50, NEVER], [30, 3, 1])[0]
        rig.publish(number, 30_000, random.random() < 0.5, ttl_s)
        ends[number] = rig.clock.now + ttl_s
        rig.step(random.choice([0, 0, 0, 0.7]))
        if random.random() < 0.05 and (entry := rig.get()):
            out.append((number_of(entry), entry))
        if random.random() < 0.05 and out:
            out.pop(random.randrange(len(out)))[1].settle(REQUEUE)
    for _, entry in out:
        entry.settle(REQUEUE)
    rig.step(0.05)
    left = []
    while entry := rig.get():
        left.append(number_of(entry))
        entry.settle(ACK)
    assert left == [number for number, end in ends.items() if end > rig.clock.now]
    rig.quiesce()
    assert (rig.queue.backlog.body_bytes, rig.store.states, rig.journal.resident_bytes) == (0, {}, 0)


@pytest.mark.parametrize("then", ["a pause", "a publish", "a waiter"])
def test_scattered_acks_gather_for_a_moment_but_hold_up_nothing_else(then):
    rig = Rig(MemoryStore())
    for number in range(300):
        rig.publish(number, 30_000)
    entries = [rig.get() for _ in range(300)]
    rig.quiesce()
    for entry in entries[::10]:
        entry.settle(ACK)
    rig.step()
    assert len(rig.job.changes.states) == 30
    entries[1].settle(ACK)
    rig.step()
    assert rig.job is None
    if then == "a publish":
        rig.publish(300, 10)
    elif then == "a waiter":
        rig.journal.when_committed(rig.journal.ticket, lambda: None)
    rig.step(0.1 if then == "a pause" else 0)
    assert entries[1].page.id in dict(rig.job.changes.states)


def test_acks_gather_while_a_backlog_is_read_back_and_are_then_stored():
    rig = Rig(MemoryStore())
    for number in range(100):
        rig.publish(number, 100_000)
    rig.quiesce()
    rig.journal.cache_bytes = 10 * CACHE_BYTES
    ticket = rig.journal.ticket
    while entry := rig.get():
        entry.settle(ACK)
    assert rig.journal.ticket - ticket < 5 < rig.store.reads
    for _ in range(3):
        rig.step(0.1)
    assert rig.store.states == {}


def test_a_message_that_is_settled_before_its_commit_is_never_written():
    rig = Rig(MemoryStore())
    rig.publish(1, 1000)
    rig.get().settle(ACK)
    rig.step()
    assert not rig.job.changes


def test_deleting_a_queue_frees_its_bodies_without_the_cycle_collector():
    rig = Rig(MemoryStore())
    body = bytes(1000)
    references = sys.getrefcount(body)
    rig.queue.publish(Message(address_of("", "q"), NO_PROPERTIES, body, True))
    rig.queue.vhost.delete_queue(rig.queue)
    assert sys.getrefcount(body) == references


def test_purging_an_emptied_queue_leaves_no_page_behind():
    rig = Rig(MemoryStore())
    for number in range(50):
        rig.publish(number, 10)
        rig.get().settle(ACK)
        rig.queue.purge()
    rig.quiesce()
    gc.collect()
    assert (
        sum(isinstance(each, Page) and each.lane.owner is rig.queue.dispatcher for each in gc.get_objects())
        <= 1
    )


def test_a_definition_that_has_lost_a_field_stops_a_start_with_advice():
    store = Rig(MemoryStore()).store
    store.definitions = {
        key: value.replace(b"auto_delete", b"auto_deletE") for key, value in store.definitions.items()
    }
    with pytest.raises(StoreDamaged, match="store salvage"):
        Rig(store)
