"""Node a retires to b while things break. In the end b has each message once, and a has left nothing behind.

These messages stay out of the ledger, which takes a message to have one home for life.
"""

from collections import Counter
from dataclasses import dataclass, replace
from random import Random

from meshbroker.federation.retirement import (
    CHECKING,
    DRAINING,
    HANDING_OVER,
    LEAVING,
    REFUSED,
    RETIRED,
    SERVING,
)
from meshbroker.wire.amqp091 import methods as m
from tests.simulation import inspection
from tests.simulation.client import Client, check_bare
from tests.simulation.pair import pair
from tests.simulation.plan import AUDIT, EVENTS, JOBS, LARGE_BYTES, LATER, PARKED, REPLIES
from tests.simulation.run import watching_the_log
from tests.simulation.timeline import Violation

STAGES = (CHECKING, DRAINING, HANDING_OVER, LEAVING, RETIRED)
_DELAY_MS = 90_000
_MOMENT_S = 0.01


@dataclass
class Item:
    number: int
    queue: str
    size: int
    due_at: float = 0.0
    bare: bytes | None = None
    persistent, presettled, priority, ttl_ms, group_id = True, False, 0, None, None

    @property
    def body(self):
        return b"%d;" % self.number + bytes(self.size)


class Retiring:
    def __init__(self, seed):
        world = self.world = pair(has_exchange=True)
        plan, random = world.plan, world.random
        random.setstate(Random(seed).getstate())
        plan.upstreams["b"] = [replace(plan.upstream("a", 0, 1, False), exchanges=())]
        plan.delays, plan.moves, plan.amqp10_rate = 1, 1, 0.5
        plan.commit_s, plan.cache_bytes = random.choice([0.001, 0.05]), random.choice([None, None, 2000])
        plan.steps_per_turn = random.choice([10_000, 5])
        plan.link_bytes_per_s = random.choice([None, 1 << 20, 1 << 18])
        self.items = []
        self.unconfirmed = 0
        self.deliveries, self.unflagged = Counter(), Counter()
        self.read_early = random.random() < 0.5  # then a crash of b may repeat what it delivers
        self._readers = []

    def run(self, stage, victim):
        """The first fault strikes the victim at that stage, and more follow."""
        with watching_the_log(self.world):
            self._fill()
            self._run_until(lambda: self._stage() in STAGES[STAGES.index(stage) :], stage)
            random, timeline = self.world.random, self.world.timeline
            for fault in range(random.randint(1, 4)):
                host = self.world.hosts[random.choice("ab") if fault else victim]
                if self._stage() == HANDING_OVER:
                    self._await_parcel(host)
                timeline.run_for(random.uniform(0, random.choice([0.003, 0.1])))
                random.choice([host.crash, host.lose_power, host.stop])()
                timeline.run_for(random.uniform(0, 0.5))
                self._run_until(
                    lambda: all(each.listening for each in self.world.hosts.values()), "a restart"
                )
            self._run_until(lambda: self._stage() == RETIRED, "the end")
            self._check_nothing_is_left()
            self.world.hosts["a"].lose_power()
            self.world.hosts["a"].dead = True
            self._check_the_heir()

    def delivered(self, item, flagged, header, body):
        check_bare(item, header)
        self.deliveries[item.number] += 1
        self.unflagged[item.number] += not flagged
        if body != item.body or self.world.timeline.now < item.due_at - 0.01:
            raise Violation(f"changed or early at the heir: {item.number}")
        if self.unflagged[item.number] > 1 or (self.deliveries[item.number] > 1 and not self.read_early):
            raise Violation(f"handed over twice: {item.number} of {item.queue}")

    def _fill(self):
        world = self.world
        world.start()
        Client(world, "b").send(m.QueueDeclare(queue=f"{REPLIES}.a", durable=True, arguments={}))
        for exchange, queue in [("", JOBS), ("", PARKED), (LATER, LATER)]:
            _Sender(self, "a").burst(exchange, queue)
        self._run_until(lambda: not self.unconfirmed, "the confirms", operate=False)
        # So that copies for a are still in b's buffer as it begins.
        a = world.hosts["a"]
        link = a.node.agent.links["/", "b"]
        a.turn(link.pause)
        _Sender(self, "b").burst(EVENTS, AUDIT)
        self._run_until(lambda: not self.unconfirmed, "the confirms", operate=False)
        a.turn(link.resume)

    def _await_parcel(self, slow):
        """Until the heir has just placed one, while one end is slow to commit."""
        heir = self.world.hosts["b"].node.agent.vhosts["/"]

        def through():
            return [heir.heir.through(each) for each in heir.home.sessions.values() if each.endpoint]

        before, slow.slow_until = max(through(), default=0), self.world.timeline.now + 5
        self._run_until(
            lambda: max(through(), default=0) > before or self._stage() != HANDING_OVER, "a parcel"
        )

    def _stage(self):
        host = self.world.hosts["a"]
        return host.node.retirement.stage if host.listening else ""

    def _run_until(self, condition, what, operate=True):
        """The operator asks again whenever the node is not at it."""
        world = self.world
        end = world.timeline.now + 120
        while not condition():
            if world.timeline.now > end:
                node = world.hosts["a"].node
                waits = node and node.retirement.waits + node.retirement.problems
                raise Violation(f"no sign of {what}: a is {self._stage()}, and waits for {waits}")
            for host in world.hosts.values():
                host.start()
            if operate and self._stage() in (SERVING, REFUSED):
                problems = world.hosts["a"].node.retirement.problems
                if any("is not up" not in each for each in problems):
                    raise Violation(f"refused without cause: {problems}")
                world.timeline.run_for(0.2 * bool(problems))
                world.hosts["a"].turn(world.hosts["a"].node.retirement.start, "b")
                continue
            if operate and self.read_early:
                self._read()
            world.timeline.run_for(_MOMENT_S)

    def _read(self):
        if self.world.hosts["b"].listening and not any(each.connected for each in self._readers):
            self._readers = [_Reader(self, queue) for queue in (JOBS, PARKED, AUDIT, LATER)]

    def _check_nothing_is_left(self):
        a, b = (self.world.hosts[name] for name in "ab")
        if held := {
            name: queue.backlog.live()
            for name, queue in a.node.broker.vhosts["/"].queues.items()
            if queue.backlog.live()
        }:
            raise Violation(f"a has retired with {held}")
        b.lose_power()  # all of it must be in the store
        b.start()
        if buffers := list(b.node.agent.vhosts["/"].exchanges.buffers.by_name):
            raise Violation(f"a has left {buffers} behind")

    def _check_the_heir(self):
        def complaints():
            self._read()
            yield from (
                f"lost in the handover: {each.number} of {each.queue}"
                for each in self.items
                if not self.deliveries[each.number]
            )
            yield from (f"{name} is not empty" for region, name, _ in inspection.backlogs(self.world))

        self.world.timeline.run_until_none(complaints, 200)
        self.world.timeline.run_for(_DELAY_MS / 1000)


class _Sender(Client):
    bilingual = True

    def __init__(self, run, region):
        super().__init__(run.world, region)
        self._run = run
        self._confirmed = 0

    def burst(self, exchange, queue):
        run, random = self._run, self.random
        for _ in range(random.choice([3, 30]) if queue != AUDIT else 40):
            item = Item(
                len(run.items), queue, random.choice([0] * 12 + [100_000, LARGE_BYTES, 4 * LARGE_BYTES])
            )
            headers = {"x-delay": _DELAY_MS} if queue == LATER else None
            item.due_at = self.world.timeline.now + _DELAY_MS / 1000 if headers else 0
            run.items.append(item)
            run.unconfirmed += 1
            self.protocol.publish(m.BasicPublish(exchange=exchange, routing_key=queue), item, headers=headers)

    def hear(self, method):
        if isinstance(method, m.BasicAck):
            count = method.tag - self._confirmed if method.multiple else 1
            self._confirmed += count
            self._run.unconfirmed -= count
        else:
            super().hear(method)


class _Reader(Client):
    bilingual = True

    def __init__(self, run, queue):
        super().__init__(run.world, "b")
        self._run = run
        self._queue = queue
        self.send(m.BasicConsume(queue=queue, consumer_tag="c", arguments={}))

    def take(self, method, header, body):
        item = self._run.items[int(body.partition(b";")[0])]
        if item.queue != self._queue:
            raise Violation(f"astray in {self._queue}: {item.number} of {item.queue}")
        self._run.delivered(item, method.redelivered, header, body)
        self.send(m.BasicAck(tag=method.tag, multiple=False))
