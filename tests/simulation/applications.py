"""Starts the clients of a run's rough part. A method that is given a region may prefer the plan's."""

from tests.simulation.plan import AUDIT, JOBS, LARGE_BYTES, OUTBOX
from tests.simulation.replies import Optimist
from tests.simulation.retries import Retrier
from tests.simulation.roles import Caller, Dawdler, Getter, Listener, Operator, Publisher, Worker
from tests.simulation.transactions import Clerk


class Applications:
    def __init__(self, world, a_while_s):
        self._world = world
        self._plan = plan = world.plan
        self._random = world.random
        self._a_while_s = a_while_s
        self._senders = {}
        self._loner = None
        # A queue that nobody reads until the mesh has healed shows exactly how many copies it took.
        queues = plan.shared_queues + [AUDIT] * plan.has_exchange
        queues = [queue for queue in queues if queue != JOBS or not (plan.lone or plan.hoarded)]
        self.queues = [queue for queue in queues if plan.gentle or self._random.random() < 0.8]

    def publish(self, region):
        if sender := self._sender(
            self._plan.publishers_at or region, self._random.choice([Publisher, Caller])
        ):
            sender.burst()

    def flood(self, region, count):
        if sender := self._sender(self._plan.publishers_at or region, Publisher):
            for _ in range(count):
                sender.publish("", JOBS, size=10)

    def publish_large(self, region):
        if sender := self._sender(self._plan.publishers_at or region, Publisher):
            sender.publish("", JOBS, size=LARGE_BYTES)

    def send_by_route(self, _):
        if sender := self._sender(self._random.choice(list(self._plan.routes)), Publisher):
            for _ in range(self._random.choice([1, 3, 8])):
                sender.publish("", OUTBOX, size=10)

    def retry(self, region):
        if self._listens(region):
            Retrier(self._world, region)

    def work_alone(self, region):
        region = self._plan.workers_at or region
        if self._listens(region) and not (self._loner and self._loner.active):
            role = self._random.choice([Dawdler] * 4 + [Worker, Getter])
            self._loner = role(self._world, region, JOBS, steady=True)
            self._world.residents.append(self._loner)

    def tidy(self, region):
        if self._listens(region):
            Operator(self._world, region)

    def visit(self, region):
        world, random, region = self._world, self._random, self._plan.workers_at or region
        if not self._listens(region):
            return
        if random.random() < 0.04:
            client = Operator(world, region)
        elif self._plan.has_exchange and random.random() < 0.2:
            client = Listener(world, region)
        elif self.queues:
            role = random.choice([Worker, Worker, Getter] * 2 + [Optimist] * self._plan.optimist_weight)
            if random.random() < self._plan.clerk_rate:
                role = Clerk
            client = role(world, region, random.choice(self.queues), steady=False)
        else:
            return
        client.later(self._a_while_s(self._plan.stays_s), client.retire)

    def reside(self, region, queue):
        """A worker that stays, so that the drain must work through subscriptions that saw the faults."""
        if self._listens(region):
            self._world.residents.append(Worker(self._world, region, queue, steady=True))

    def _listens(self, region):
        return self._world.hosts[region].listening

    def _sender(self, region, role):
        if not self._listens(region):
            return None
        if (region, role) not in self._senders or not self._senders[region, role].active:
            self._senders[region, role] = role(self._world, region)
        return self._senders[region, role]
