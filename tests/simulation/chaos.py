"""The rough part of a run: applications come and go, and things break. All is mended by its end."""

from functools import partial

from tests.simulation.plan import AUDIT, DEAD, JOBS, RESTARTS
from tests.simulation.reloads import reload
from tests.simulation.roles import Caller, Dawdler, Getter, Listener, Operator, Publisher, Worker
from tests.simulation.transactions import Clerk
from tests.simulation.wall_clock import STEPS_S


class Chaos:
    def __init__(self, world):
        self._world = world
        self._random = world.random
        self._timeline = world.timeline
        self._end = world.timeline.now + world.plan.chaos_s
        self._senders = {}
        # A queue that nobody reads until the mesh has healed shows exactly how many copies it took.
        queues = world.plan.shared_queues + [AUDIT] * world.plan.has_exchange
        self._queues = [queue for queue in queues if world.plan.gentle or self._random.random() < 0.8]
        if world.plan.lone and JOBS in self._queues:
            self._queues.remove(JOBS)
        self._loner = None
        self._loan_tests = world.plan.loan_tests

    def run(self):
        random = self._random
        plan = self._world.plan
        faults = [self._reset, self._reset, self._silence, self._black_hole, self._slow_disk, self._full_disk]
        if plan.faults == RESTARTS:
            faults += [self._restart] * plan.restart_weight
            self._world.ledger.on_promise = self._test_promise
            self._world.ledger.on_risk = partial(self._test_promise, within_s=plan.commit_s / 2 + 0.002)
        self._world.holds.on_loan = partial(self._test_loan, faults + [self._reload] * 2 * bool(plan.reloads))
        # Faults do most harm just after something else, so all come in clusters.
        moments = [random.uniform(0, plan.chaos_s / (1 + plan.gentle)) for _ in range(random.randint(1, 4))]
        actions = [self._publish] * random.randint(2, 7) + [self._visit] * random.randint(1, 7)
        if not plan.gentle:
            actions += random.choices(faults, k=random.randint(1, 4))
            actions += [
                partial(self._ambush, each) for each in random.choices(faults, k=random.randint(0, 3))
            ]
        actions += [self._reload] * plan.reloads
        actions += [self._step_clock] * plan.clock_steps
        if plan.lone:
            actions += [self._work_alone] * 2
            self._timeline.after(random.choice([0, *moments]), self._flood, self._any_host())
            self._work_alone(self._any_host())
        for action in actions * plan.intensity:
            delay_s = random.choice(moments) + random.uniform(0, random.choice([0.05, 0.3, 1.5]))
            self._timeline.after(delay_s % plan.chaos_s, action, self._any_host())
        for queue in self._queues:
            for _ in range(random.randint(0, 2) * plan.resident_rate):
                self._timeline.after(random.choice([0, *moments]), self._reside, self._any_host(), queue)
        for name, host in self._world.hosts.items():
            if plan.policies[name].dead_letter_exchange and random.random() < 0.5:
                self._timeline.after(random.choice([0, *moments]), self._reside, host, DEAD)
        self._timeline.run_for(plan.chaos_s)
        for host in self._world.hosts.values():
            host.ambushes.clear()

    def _any_host(self):
        return self._random.choice(list(self._world.hosts.values()))

    def _a_while_s(self, choices_s=(0.1, 1, 5, 30)):
        most_s = self._random.choice(choices_s)
        return min(self._random.uniform(0, most_s), self._end - self._timeline.now)

    # Applications

    def _publish(self, host):
        host = self._world.hosts.get(self._world.plan.publishers_at, host)
        role = self._random.choice([Publisher, Caller])
        if host.listening:
            if (host, role) not in self._senders or not self._senders[host, role].active:
                self._senders[host, role] = role(self._world, host)
            self._senders[host, role].burst()

    def _flood(self, host):
        host = self._world.hosts.get(self._world.plan.publishers_at, host)
        if host.listening:
            Publisher(self._world, host).flood(self._random.choice([10, 30, 70]))

    def _work_alone(self, host):
        host = self._world.hosts.get(self._world.plan.workers_at, host)
        if host.listening and not (self._loner and self._loner.active):
            role = self._random.choice([Dawdler, Dawdler, Worker, Getter])
            self._loner = role(self._world, host, JOBS, steady=True)
            self._world.residents.append(self._loner)

    def _visit(self, host):
        host = self._world.hosts.get(self._world.plan.workers_at, host)
        if not host.listening:
            return
        if self._random.random() < 0.04:
            client = Operator(self._world, host)
        elif self._world.plan.has_exchange and self._random.random() < 0.2:
            client = Listener(self._world, host)
        elif self._queues:
            role = self._random.choice([Worker, Worker, Getter])
            if self._random.random() < self._world.plan.clerk_rate:
                role = Clerk
            client = role(self._world, host, self._random.choice(self._queues), steady=False)
        else:
            return
        client.later(self._a_while_s(self._world.plan.stays_s), client.retire)

    def _reside(self, host, queue):
        """A worker that stays, so that the drain must work through subscriptions that saw the faults."""
        if host.listening:
            self._world.residents.append(Worker(self._world, host, queue, steady=True))

    # Faults

    def _ambush(self, fault, host):
        """Strike right after one of the node's next turns, when it is in the middle of something."""
        host.ambushes.append(fault)

    def _test_promise(self, name, within_s=0.0):
        """Cut the power of a node that has just relied on its store, or is about to."""
        in_time = self._timeline.now + within_s < self._end
        if (
            in_time
            and not self._world.plan.gentle
            and self._random.random() < self._world.plan.power_cut_rate
        ):
            self._timeline.after(self._random.uniform(0, within_s), self._cut_power, self._world.hosts[name])

    def _test_loan(self, faults, delivery):
        """Strike a node on the loan's way, and send another worker after it."""
        random, hosts = self._random, self._world.hosts
        if self._loan_tests and self._timeline.now + 0.3 < self._end and random.random() < 0.5:
            self._loan_tests -= 1
            if random.random() < 0.7:
                delivery.client.busy_until = self._timeline.now + self._a_while_s([5, 30])
            way = random.choice(self._world.absences.ways(delivery.client.node, delivery.sent.origin))
            victim = hosts[random.choice([delivery.client.node] + [home for _, home in way] * 3)]
            self._timeline.after(random.uniform(0, random.choice([0.02, 0.3])), random.choice(faults), victim)
            if not self._world.plan.lone:
                self._timeline.after(self._a_while_s(), self._reside, self._any_host(), JOBS)

    def _cut_power(self, host):
        host.lose_power()
        self._timeline.after(self._a_while_s(), host.start)

    def _any_link_end(self, host):
        ends = [end for link in self._world.network.links for end in (link, link.peer)]
        ends = [end for end in ends if end.way[0] == host.name]
        return self._random.choice(ends) if ends else None

    def _reset(self, host):
        """The two ends hear of it at different times, and one perhaps never."""
        if end := self._any_link_end(host):
            self._timeline.trace("reset", end.way)
            end.mute()
            end.peer.mute()
            end.reset()
            if self._random.random() < 0.8:
                self._timeline.after(self._a_while_s(), end.peer.reset)

    def _black_hole(self, host):
        """One connection, one way."""
        if end := self._any_link_end(host):
            self._timeline.trace("black hole", end.way)
            end.mute()

    def _silence(self, host):
        """All connections between two nodes, one way or both. What was sent arrives late."""
        if end := self._any_link_end(host):
            until = self._timeline.now + self._a_while_s()
            limits = self._world.ledger.limits
            limits.delayed_until = max(limits.delayed_until, until)
            for way in [end.way, end.peer.way][: self._random.randint(1, 2)]:
                self._world.network.silence(way, until)

    def _reload(self, host):
        reload(self._world, host)

    def _step_clock(self, host):
        host.step_clock(self._random.choice(STEPS_S))

    def _slow_disk(self, host):
        host.slow_until = self._timeline.now + self._a_while_s()
        self._timeline.trace(host.name, "has a slow disk until", host.slow_until)

    def _full_disk(self, host):
        self._timeline.trace(host.name, "has a full disk")
        host.store.full = True
        self._world.ledger.sees_every_delivery = False
        self._timeline.after(self._a_while_s(), setattr, host.store, "full", False)

    def _restart(self, host):
        # A region that has forgotten its events may rightly be sent them again.
        if not self._world.plan.has_exchange and self._random.random() < 0.1:
            host.burn_down()
            self._world.ledger.destroyed(host.name)
        else:
            self._random.choice([host.stop, host.crash, host.lose_power])()
        self._timeline.after(self._a_while_s(), host.start)
