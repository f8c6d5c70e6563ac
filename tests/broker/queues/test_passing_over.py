"""Back-off, groups and selectors on one node."""

from random import Random

import pytest
from pika.spec import Basic, Channel, Queue

from tests.broker.queues.workers import Worker, numbered
from tests.support.requests import consume, declare, delivered, queue
from tests.support.rig import encode, running_rig

DEAD = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}


@pytest.fixture
def rig():
    with running_rig() as rig:
        yield rig


def shrink_cache(rig, size_bytes=100_000):
    rig.node.context.journal.cache_bytes = size_bytes


def test_a_requeued_message_waits_by_its_count_until_the_delivery_limit(rig):
    rig.open(declare("dead"), declare("q", retry_delays=[1000, 5000], delivery_limit=3, **DEAD), numbered(1))
    worker = Worker(rig)
    assert worker.news() == [1]
    for wait_s in (1, 5, 5):
        worker.requeue(1)
        rig.wait(wait_s - 0.01)
        assert worker.news() == []
        rig.wait(0.02)
        assert worker.news() == [1]
    worker.requeue(1)
    assert Worker(rig, "dead").news() == [1]


def test_others_pass_one_that_backs_off_unless_they_are_of_its_group(rig):
    messages = [numbered(number, key=key) for number, key in enumerate("aab")]
    rig.open(declare("q", retry_delays=[1000], group_by="key"), *messages)
    worker = Worker(rig, prefetch=1)
    assert worker.news() == [0]
    worker.requeue(0)
    assert worker.drain() == [2]
    rig.wait(1.01)
    assert worker.drain() == [0, 1]


def test_a_back_off_outlasts_a_restart(rig):
    rig.open(declare("q", retry_delays=[60_000]), numbered(1), numbered(2))
    Worker(rig, prefetch=1).requeue(1)
    rig.wait(30)
    rig.restart()
    worker = Worker(rig)
    rig.wait(29)
    assert worker.drain() == [2]
    rig.wait(1.1)
    assert worker.drain() == [1]


def test_a_get_respects_back_off_and_groups(rig):
    messages = [numbered(number, key=key) for number, key in enumerate("aabbc")]
    rig.open(declare("q", retry_delays=[1000], group_by="key"), *messages)
    get = encode(1, Basic.Get(queue="q"))

    def got(wire):
        return [int(body) for method, _, body in wire.answers()[1] if isinstance(method, Basic.GetOk)]

    first = rig.open(get, encode(1, Basic.Reject(1, requeue=True)), get)
    second = rig.open(get, get)
    assert (got(first), got(second)) == ([0, 2], [4])
    rig.wait(1.01)
    second.ask(get, get, get)
    assert got(second) == [4, 0, 1]


def test_a_busy_group_holds_up_no_other_and_an_idle_one_is_forgotten(rig):
    rig.open(
        declare("q", group_by="key"), *(numbered(n, key="busy") for n in range(50)), numbered(50, key="b")
    )
    slow, quick = Worker(rig, prefetch=1), Worker(rig, prefetch=1)
    assert quick.drain() == [50]
    assert slow.news() == [0]
    slow.leave()
    assert quick.drain() == list(range(50))
    assert queue(rig, "q").dispatcher.sorter.groups.by_key == {}


def test_a_new_consumer_gets_groups_from_one_that_is_never_idle(rig):
    rig.open(declare("q", group_by="key"), *(numbered(n, key=n % 4) for n in range(400)))
    first = Worker(rig, prefetch=20)
    second = Worker(rig, prefetch=20)
    assert second.news() == []
    for _ in range(60):
        first.news()
        first.ack(min(first.unsettled))
    assert len({number % 4 for number in second.news()}) > 0
    assert not {n % 4 for n in first.unsettled} & {n % 4 for n in second.unsettled}


def test_a_selector_leaves_the_others_in_order(rig):
    rig.open(declare("q"), *(numbered(n, n=n) for n in range(9)))
    assert Worker(rig, selector="n IN ('1') OR n BETWEEN 3 AND 5").drain() == [3, 4, 5]
    assert Worker(rig, selector="n > 7").drain() == [8]
    assert queue(rig, "q").ready == 5
    assert Worker(rig).drain() == [0, 1, 2, 6, 7]


@pytest.mark.parametrize("selector", ["a != 1", 7])
def test_a_bad_selector_fails_the_consume(rig, selector):
    wire = rig.open(declare("q"), consume("q", arguments={"x-selector": selector}))
    close = wire.answers()[1][-1][0]
    assert isinstance(close, Channel.Close)
    assert ("column 3" if selector != 7 else "expected a string") in close.reply_text


def test_what_is_passed_over_leaves_memory_and_is_not_read_again_for_new_messages(rig):
    shrink_cache(rig)
    publisher = rig.open(declare("q"))
    worker = Worker(rig, selector="wanted")
    held = []
    for start in (0, 5000):
        for first in range(start, start + 5000, 100):
            publisher.ask(*(numbered(n, size=200) for n in range(first, first + 100)))
        rig.wait(10)
        held.append(rig.held_bytes())
    assert held[1] - held[0] < 5000 * 30
    rig.store_stalled = True
    publisher.ask(numbered(10_000, properties={"delivery_mode": 1}, wanted=True))
    assert worker.news() == [10_000]
    rig.store_stalled = False
    assert Worker(rig, prefetch=100).drain() == list(range(10_000))


@pytest.mark.parametrize("size", [0, 3000])
def test_what_is_passed_over_expires_and_is_dropped_oldest_first(rig, size):
    shrink_cache(rig)
    publisher = rig.open(declare("dead"), declare("q", max_length=200, **DEAD))
    Worker(rig, selector="FALSE")
    for number in range(300):
        publisher.ask(numbered(number, size=size, properties={"expiration": "5000"} if number % 2 else None))
    dead = Worker(rig, "dead")
    assert dead.drain() == list(range(100))
    rig.wait(6)
    rig.wait(6)
    assert sorted(dead.drain()) == list(range(101, 300, 2))
    assert Worker(rig).drain() == list(range(100, 300, 2))


def test_a_purge_takes_what_is_passed_over(rig):
    shrink_cache(rig)
    publisher = rig.open(declare("q", group_by="key", retry_delays=[1000]))
    worker = Worker(rig, selector="key = 1", prefetch=2)
    Worker(rig, selector="FALSE")
    for number in range(200):
        publisher.ask(numbered(number, size=3000, key=number % 3))
    worker.requeue(1)
    publisher.ask(encode(1, Queue.Purge(queue="q")))
    assert publisher.answers()[1][-1][0].message_count == 199
    rig.wait(5)
    rig.restart()
    assert Worker(rig).drain() == [4]


def test_overlapping_selectors_with_no_room_cost_other_messages_no_work(rig):
    publisher = rig.open(declare("q"))
    busy = [Worker(rig, prefetch=1, selector=f"b{bit} = 1") for bit in range(8)]
    idle = Worker(rig, selector="other")
    publisher.ask(*(numbered(n, **{f"b{bit}": n >> bit & 1 for bit in range(8)}) for n in range(1, 256)))
    assert queue(rig, "q").dispatcher.sorter.kinds.worth_a_look(queue(rig, "q")) == []
    publisher.ask(numbered(256, other=True))
    assert idle.news() == [256]
    assert sorted(number for worker in busy for number in worker.drain()) == list(range(1, 256))


def test_a_holder_with_no_room_for_the_size_holds_up_no_other_group(rig):
    rig.open(declare("q", group_by="key"))
    full = rig.open(encode(1, Basic.Qos(prefetch_size=1500)), consume("q"))
    publisher = rig.open(numbered(0, size=1000, key="a"))
    other = Worker(rig)
    publisher.ask(numbered(1, size=1000, key="a"), numbered(2, size=1000, key="b"))
    assert other.news() == [2]
    full.ask(encode(1, Basic.Ack(1)))
    assert len(delivered(full)) + len(other.news()) == 2


def test_a_channel_keeps_its_groups_while_it_gets_from_another_queue(rig):
    gets = [encode(1, Basic.Get(queue=name)) for name in ("q", "other", "q")]
    wire = rig.open(
        declare("q", group_by="key"), declare("other"), numbered(0, key=1), numbered(1, key=1), *gets
    )
    assert [body for method, _, body in wire.answers()[1] if isinstance(method, Basic.GetOk)] == [b"0", b"1"]


def test_a_selector_that_comes_while_all_is_sorted_for_another_is_served_next(rig):
    shrink_cache(rig)
    rig.open(declare("q"), *(numbered(n, size=500, n=n) for n in range(1500)))
    Worker(rig, selector="FALSE")
    rig.store_stalled = True  # so that the sort waits for a page
    first, second = Worker(rig, selector="n = 1"), Worker(rig, selector="n = 1499")
    rig.store_stalled = False
    rig.run()
    assert (first.news(), second.news()) == ([1], [1499])


SELECTORS = {
    None: lambda colour: True,
    "colour = 0": lambda colour: colour == 0,
    "colour < 2": lambda colour: colour < 2,
    "colour <> 1": lambda colour: colour != 1,
}


class Model:
    """Knows what each worker may be given, and when something must be."""

    def __init__(self, rig, random):
        self.rig, self.random = rig, random
        self.grouped, self.delay_s = random.random() < 0.7, random.choice([0, 2])
        self.priorities = random.choice([1, 1, 3])
        self.size = random.choice([0, 2000, 9000])
        arguments = {"group_by": "key"} if self.grouped else {}
        arguments |= {"retry_delays": [2000]} if self.delay_s else {}
        self.publisher = rig.open(declare("q", max_priority=3, **arguments))
        self.messages, self.ready, self.due_at, self.workers = [], set(), {}, {}

    def rank(self, number):
        return -self.messages[number]["priority"], number

    def group(self, number):
        return self.messages[number]["key"] if self.grouped else None

    def may_have(self, worker, number):
        key, now = self.group(number), self.rig.now
        if not self.workers[worker][0](self.messages[number]["colour"]) or self.due_at.get(number, 0) > now:
            return False
        if key is None:
            return True
        mates = [each for each in self.ready if self.group(each) == key]
        if min(mates, key=self.rank) != number:
            return False
        others = [other for other in self.workers if other is not worker]
        return not any(self.group(each) == key for other in others for each in other.unsettled)

    def must_have(self, worker, number):
        """A group may also wait for a later message of its own that backs off."""
        key = self.group(number)
        waiting = {self.group(each) for each, at in self.due_at.items() if at > self.rig.now}
        return (key is None or key not in waiting) and self.may_have(worker, number)

    def check(self):
        for worker in self.workers:
            new = worker.news()
            for number in new:
                assert self.may_have(worker, number), number
                self.ready.remove(number)
        sorter = queue(self.rig, "q").dispatcher.sorter
        moving = {group.key for group in sorter.groups.by_key.values() if group.moving} if sorter else ()
        for worker, (_, prefetch) in self.workers.items():
            if len(worker.unsettled) < prefetch and not moving:
                assert not [each for each in self.ready if self.must_have(worker, each)]
        assert queue(self.rig, "q").ready == len(self.ready)

    def publish(self):
        for _ in range(self.random.choice([1, 5, 30])):
            number, choice = len(self.messages), self.random.choice
            headers = {"key": choice([None, 0, 1, 2, 3, 4]), "colour": choice([0, 1, 2])}
            priority = self.random.randrange(self.priorities)
            self.messages.append({**headers, "priority": priority})
            self.ready.add(number)
            self.publisher.ask(numbered(number, "q", self.size, {"priority": priority}, **headers))
            self.check()

    def join(self):
        if len(self.workers) < 4:
            selector, prefetch = self.random.choice(list(SELECTORS)), self.random.choice([1, 3, 20])
            self.workers[Worker(self.rig, "q", prefetch, selector)] = SELECTORS[selector], prefetch

    def give_back(self, numbers):
        self.ready |= set(numbers)
        self.due_at |= dict.fromkeys(numbers, self.rig.now + self.delay_s)

    def leave(self):
        if self.workers:
            worker = self.random.choice(list(self.workers))
            del self.workers[worker]
            self.give_back(worker.unsettled)
            worker.leave()

    def settle(self):
        for _ in range(self.random.choice([1, 10])):
            if busy := [worker for worker in self.workers if worker.unsettled]:
                worker = self.random.choice(busy)
                number = self.random.choice(list(worker.unsettled))
                if self.random.random() < 0.2:
                    self.give_back([number])
                    worker.requeue(number)
                else:
                    worker.ack(number)
                self.check()

    def wait(self):
        self.rig.wait(0.7)

    def restart(self):
        self.wait()
        self.check()
        self.ready |= {number for worker in self.workers for number in worker.unsettled}
        self.workers = {}
        self.rig.restart()
        shrink_cache(self.rig)
        self.publisher = self.rig.open()


@pytest.mark.parametrize("seed", range(30))
def test_each_message_goes_to_a_worker_that_may_have_it_as_soon_as_one_has_room(rig, seed):
    shrink_cache(rig)
    model = Model(rig, Random(seed))
    steps = [model.publish, model.join, model.leave, model.settle, model.wait, model.restart]
    for step in model.random.choices(steps, [6, 5, 2, 14, 5, 0.5], k=120):
        step()
        model.check()
    model.restart()
    rig.wait(3)
    assert Worker(rig, prefetch=5).drain() == sorted(model.ready, key=model.rank)
