"""Those who publish tasks, work on them, and read their dead letters."""

from collections import deque

from meshbroker.broker.base.clock import NEVER
from meshbroker.wire.amqp091 import methods as m
from tests.simulation.client import Client, check_bare
from tests.simulation.plan import EVENTS, FAILED, TASKS
from tests.simulation.tasks.records import Handout, Task
from tests.simulation.tasks.rules import COLOURS, GROUPS, SELECTORS
from tests.simulation.timeline import Violation


class Sender(Client):
    bilingual = True

    def __init__(self, world, region):
        super().__init__(world, region, amqp10=world.plan.tasks[region].by_group_id)
        self._sent = []

    def burst(self, count):
        world, random, rules = self.world, self.random, self.world.plan.tasks[self.region]
        groups = random.sample(GROUPS, random.randint(1, len(GROUPS)))
        for _ in range(count):
            task = Task(
                len(world.tasks.sent),
                self,
                rules,
                world.timeline.now,
                group=random.choice(groups),
                colour=random.choice(COLOURS),
                weight=random.randrange(10),
                priority=9 * random.randint(0, rules.prioritised),
                ttl_ms=random.choice([50, 500, 3000]) if random.random() < rules.ttl_rate else None,
                size=random.choice([0, 0, 0, 2000]),
            )
            world.timeline.trace(self.name, "publishes", task)
            world.tasks.add(task)
            self._sent.append(task)
            publish = m.BasicPublish(exchange="", routing_key=TASKS)
            self.protocol.publish(publish, task, headers=task.headers, apart=True)

    def hear(self, method):
        if isinstance(method, m.BasicNack):
            raise Violation(f"{self.name} had a task refused")
        if not isinstance(method, m.BasicAck):
            super().hear(method)
            return
        for task in self._sent[0 if method.multiple else method.tag - 1 : method.tag]:
            task.confirmed_at = min(task.confirmed_at, self.world.timeline.now)


class Hand(Client):
    """Consumes tasks. A steady one is quick and acks them all."""

    bilingual = True
    auto_ack_rate = 0.1
    prefetches = (0, 1, 1, 3, 10)

    def __init__(self, world, region, selector, steady):
        random = world.random
        super().__init__(world, region, TASKS, no_ack=random.random() < self.auto_ack_rate)
        self.may_release = not any(each.counts_requeues for each in world.plan.tasks.values())
        self.selector = selector
        self.matches = SELECTORS[selector]
        self.steady = steady
        self.subscribed_at = NEVER  # while it surely is
        self.held = {}  # by tag
        self._requeued = deque()
        self._left_at = NEVER
        self._think_s = random.choice([0, 0.02, 0.1] if steady else [0, 0.02, 0.3, 2, 6])
        self._nack_rate = 0 if steady else random.choice(world.plan.nack_rates)
        self.begin()

    def begin(self):
        prefetch = self.random.choice(self.prefetches)
        self.world.timeline.trace(self.name, f"has prefetch {prefetch} and selects {self.selector!r}")
        self.send(m.BasicQos(prefetch=prefetch))
        arguments = {"x-selector": self.selector}
        self.send(m.BasicConsume(queue=TASKS, consumer_tag="c", no_ack=self.no_ack, arguments=arguments))
        self.consuming = True

    def retire(self):
        """Leave, perhaps after a while for the work in hand."""
        if self.consuming and self.random.random() < 0.5:
            self.world.timeline.trace(self.name, "cancels")
            self.consuming, self.subscribed_at = False, NEVER
            self.send(m.BasicCancel(consumer_tag="c"))
            self.later(self.random.random(), self.leave)
        else:
            self.leave()

    def leave(self):
        if self.connected:
            self._left_at = self.world.timeline.now
        super().leave()

    def ended(self):
        super().ended()
        if self._left_at != NEVER and not self.dismissed:  # a closed channel counts as a requeue
            for handout in self.held.values():
                handout.released_at, handout.requeued_by = self._left_at, self.ended_at

    def on_method(self, method):
        if isinstance(method, m.BasicConsumeOk) and self.consuming:
            self.subscribed_at = self.world.timeline.now
        elif isinstance(method, m.ExchangeDeclareOk):
            self._requeued.popleft().requeued_by = self.world.timeline.now

    def work(self, tag):
        if not self.no_ack:
            self._settle(tag)

    def hear(self, method):
        sole = self.world.plan.tasks[self.region].single_active
        if sole and isinstance(method, m.ChannelClose) and "loans" in method.text:
            self.world.timeline.trace(self.name, "is closed:", method.text)
            self._closed = True
            self.leave()
        else:
            super().hear(method)

    def _settle(self, tag):
        world, handout = self.world, self.held.pop(tag)
        handout.released_at = world.timeline.now
        if self.random.random() >= self._nack_rate:
            verb, handout.acked = "acks", True
            self.send(m.BasicAck(tag=tag, multiple=False))
        elif self.random.random() < 0.1:
            verb, handout.rejected = "rejects", True
            self.send(m.BasicNack(tag=tag, multiple=False, requeue=False))
        else:
            verb = "requeues"
            self.send(m.BasicNack(tag=tag, multiple=False, requeue=True))
            # The answer parts the deliveries that crossed the requeue from those that followed it.
            self.send(m.ExchangeDeclare(exchange=EVENTS, type="topic", passive=True, arguments={}))
            self._requeued.append(handout)
        world.timeline.trace(self.name, verb, handout.sent)

    def take(self, method, header, body):
        world, now = self.world, self.world.timeline.now
        handout = Handout(self, world.tasks.identify(body), now)
        world.timeline.trace(
            self.name, "gets", handout.sent, "flagged" if method.redelivered else "unflagged"
        )
        check_bare(handout.sent, header)
        world.tasks.checks.delivered(handout)
        if self.no_ack:
            handout.released_at, handout.acked = now, True
        else:
            self.held[method.tag] = handout
            if self.region != handout.sent.origin:
                world.holds.on_loan(handout)
        busy_s = 0 if self.steady else max(0, self.busy_until - now)
        self.later(busy_s + self.random.uniform(0, self._think_s), self.work, method.tag)


class Fetcher(Hand):
    """Uses basic.get, often before it has settled the last."""

    def __init__(self, world, region, selector, steady):
        # Its link would be a consumer, even between drains.
        self.bilingual = not any(each.single_active for each in world.plan.tasks.values())
        super().__init__(world, region, selector, steady)

    def begin(self):
        self.send(m.BasicGet(queue=TASKS, no_ack=self.no_ack))

    def on_method(self, method):
        super().on_method(method)
        if isinstance(method, m.BasicGetEmpty):
            self.later(self.random.uniform(0.1, 2), self.begin)

    def take(self, method, header, body):
        super().take(method, header, body)
        self.later(self.random.uniform(0.01, 0.5), self.begin)


class Staller(Hand):
    """Takes one task, and never settles it."""

    auto_ack_rate = 0
    prefetches = (1,)

    def work(self, tag):
        pass


class Coroner(Client):
    bilingual = True

    def __init__(self, world, region):
        super().__init__(world, region, FAILED)
        self.send(m.BasicConsume(queue=FAILED, consumer_tag="c", arguments={}))

    def take(self, method, header, body):
        tasks = self.world.tasks
        task = tasks.identify(body)
        check_bare(task, header)
        tasks.checks.buried(task, self.region, header.deaths[0]["reason"])
        self.send(m.BasicAck(tag=method.tag, multiple=False))
