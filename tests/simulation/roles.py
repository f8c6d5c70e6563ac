"""The applications."""

from meshbroker.federation.borrow.source import HOLD_S
from meshbroker.wire.amqp091 import methods as m
from tests.simulation.client import Client
from tests.simulation.plan import EVENTS, JOBS, KEYS, PATTERNS, REPLIES, SINGLE_ACTIVE, place_of

DIRECT_REPLY_TO = "amq.rabbitmq.reply-to"


class Publisher(Client):
    """Sends bursts of jobs and events. It stays, so that every publish must be answered."""

    bilingual = may_presettle = True

    def burst(self):
        for _ in range(self.random.choice([1, 2, 5, 12])):
            if self.world.plan.has_exchange and self.random.random() < 0.7:
                self.publish(EVENTS, self.random.choice(KEYS))
            else:
                self.publish("", JOBS)


class Caller(Client):
    """Sends requests, with one of the three kinds of reply queue."""

    def __init__(self, world, region):
        private = f"private.{world.next_number()}"
        self._queue = world.random.choice([f"{REPLIES}.{region}", private, DIRECT_REPLY_TO])
        self.owns_queue = not self._queue.startswith(REPLIES)
        self.bilingual = not self.owns_queue
        place = place_of(region, private if self.owns_queue else self._queue)
        super().__init__(world, region, place, no_ack=True)
        if self._queue == private:
            self.send(m.QueueDeclare(queue=private, exclusive=True, arguments={}))
        if self.owns_queue:
            self.send(m.BasicConsume(queue=self._queue, consumer_tag="c", no_ack=True, arguments={}))

    def burst(self):
        for _ in range(self.random.choice([1, 2, 5])):
            self.publish("", JOBS, self._queue)

    def ended(self):
        super().ended()
        if self.owns_queue:
            self.world.ledger.vanished.add(self.place)


class Worker(Client):
    """Consumes, and answers requests. A steady one is quick and never requeues."""

    bilingual = True
    auto_ack_rate = 0.2
    prefetches = (0, 1, 1, 3, 10)

    def __init__(self, world, region, queue, steady):
        random = world.random
        super().__init__(world, region, place_of(region, queue), no_ack=random.random() < self.auto_ack_rate)
        self.queue = queue
        self._think_s = random.choice([0, 0.02, 0.1] if steady else world.plan.thinks_s)
        self._nack_rate = 0 if steady else random.choice(world.plan.nack_rates)
        self._exclusive = not steady and random.random() < world.plan.exclusive_rate and not self.amqp10
        self.begin()

    def begin(self):
        plan = self.world.plan
        self.consuming = True
        self.sole = self.queue in plan.shared_queues and (
            self._exclusive or SINGLE_ACTIVE in plan.arguments_at(self.region)
        )
        self.send(m.BasicQos(prefetch=self.random.choice(self.prefetches)))
        self.send(
            m.BasicConsume(
                queue=self.queue,
                consumer_tag="c",
                no_ack=self.no_ack,
                exclusive=self._exclusive,
                arguments={},
            )
        )

    def retire(self):
        """Leave, perhaps after a while for the work in hand."""
        if self.random.random() < 0.5:
            self.leave()
        else:
            self.consuming = False
            self.send(m.BasicCancel(consumer_tag="c"))
            self.later(self.random.random(), self.leave)

    def wind_down(self):
        """It has had all that it was to show it can get."""

    def on_method(self, method):
        if isinstance(method, m.BasicCancel):  # the queue was deleted
            self.consuming = False
            self.later(0.1, self.begin)

    def on_delivery(self, delivery):
        busy_s = max(0, self.busy_until - self.world.timeline.now)
        self.later(busy_s + self.random.uniform(0, self._think_s), self.work, delivery)

    def work(self, delivery):
        if delivery.reply_to:
            self.reply(delivery)
        if delivery.tag in self.unacked:
            self.settle(self.verdict(delivery, multiple=self.random.random() < 0.1))

    def verdict(self, delivery, multiple):
        if self.random.random() >= self._nack_rate:
            return m.BasicAck(tag=delivery.tag, multiple=multiple)
        requeue = self.random.random() < self.world.plan.requeue_rate
        return m.BasicNack(tag=delivery.tag, multiple=multiple, requeue=requeue)


class Getter(Worker):
    def __init__(self, world, region, queue, steady):
        # Its link would be a consumer, even between drains.
        self.bilingual = SINGLE_ACTIVE not in world.plan.arguments and not world.plan.exclusive_rate
        super().__init__(world, region, queue, steady)

    def begin(self):
        self.send(m.BasicGet(queue=self.queue, no_ack=self.no_ack))

    def on_method(self, method):
        if isinstance(method, m.BasicGetEmpty):
            self.later(self.random.uniform(0.1, 2), self.begin)

    def work(self, delivery):
        super().work(delivery)
        self.begin()

    def wind_down(self):
        self.leave()  # or it would keep the links talking


class Hoarder(Worker):
    """Has no prefetch limit, and acks in one batch."""

    auto_ack_rate = 0
    prefetches = (0,)
    _hoarding = True

    def on_delivery(self, delivery):
        if not self._hoarding:
            super().on_delivery(delivery)

    def wind_down(self):
        self._hoarding = False
        if self.unacked:
            self.settle(m.BasicAck(tag=max(self.unacked), multiple=True))


class Dawdler(Worker):
    """Quick, so that much is borrowed ahead for it, but for one slow spell."""

    auto_ack_rate = 0
    prefetches = (1, 3, 10)

    def __init__(self, world, region, queue, steady):
        super().__init__(world, region, queue, steady)
        self._quick_for = self.random.randint(5, 40)  # deliveries
        self._spell_s = self.random.uniform(3, 8)
        if self.random.random() < 0.6:  # it wakes just as what was borrowed ahead goes home
            self._spell_s = HOLD_S + self.random.uniform(-0.1, 0.1)
        self._stalls = self._spell_s < HOLD_S + 0.1
        self._slow_until = self._free_at = 0.0

    def on_delivery(self, delivery):
        now = self.world.timeline.now
        if len(self.deliveries) == self._quick_for:
            self._slow_until = now + self._spell_s
            self._free_at = self._slow_until if self._stalls else self._free_at
        self._free_at = max(self._free_at, now, self.busy_until)
        self._free_at += self.random.uniform(0, 2) if self._free_at < self._slow_until else 0.001
        self.later(self._free_at - now, self.work, delivery)


class Listener(Client):
    """Binds a queue of its own for a while. It may miss events, but must get none twice."""

    expects_only_its_own = False

    def __init__(self, world, region):
        queue = f"private.{world.next_number()}"
        super().__init__(world, region, place_of(region, queue), no_ack=True)
        pattern = self.random.choice([*PATTERNS, "*"])
        self.send(m.QueueDeclare(queue=queue, exclusive=True, arguments={}))
        self.send(m.QueueBind(queue=queue, exchange=EVENTS, routing_key=pattern, arguments={}))
        self.send(m.BasicConsume(queue=queue, consumer_tag="c", no_ack=True, arguments={}))

    def retire(self):
        self.leave()


class Operator(Client):
    """Purges the jobs at one node, or deletes their queue and declares it again."""

    def __init__(self, world, region):
        super().__init__(world, region, no_ack=True)
        world.ledger.purged(region)  # and again once it is surely done
        if self.random.random() < 0.5:
            self.send(m.QueuePurge(queue=JOBS, no_wait=True))
        else:
            self.send(m.QueueDelete(queue=JOBS, no_wait=True))
        self.send(
            m.QueueDeclare(queue=JOBS, durable=True, no_wait=True, arguments=world.plan.arguments_at(region))
        )
        self.leave()

    def retire(self):
        pass

    def ended(self):
        super().ended()
        self.world.ledger.purged(self.region)
