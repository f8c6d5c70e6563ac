"""The rough part of a run: applications come and go, and things break. All is mended by its end."""

from functools import partial

from tests.simulation.applications import Applications
from tests.simulation.death import die
from tests.simulation.faults import Faults
from tests.simulation.plan import DEAD, JOBS, RESTARTS
from tests.simulation.reloads import reload_policies, reload_route, reload_upstream


class Chaos:
    """Decides what happens when. Each action is given a region."""

    def __init__(self, world):
        self._world = world
        self._plan = world.plan
        self._random = world.random
        self._timeline = world.timeline
        self._end = world.timeline.now + world.plan.chaos_s
        self._applications = Applications(world, self._a_while_s)
        self._faults = Faults(world, self._a_while_s)
        self._loan_tests = world.plan.loan_tests
        # Faults do most harm just after something else, so all come in clusters.
        latest_s = self._plan.chaos_s / (1 + self._plan.gentle)
        self._moments = [self._random.uniform(0, latest_s) for _ in range(self._random.randint(1, 4))]

    def run(self):
        world, random, plan, applications = self._world, self._random, self._plan, self._applications
        faults = self._faults.of_the_plan()
        reloads = [partial(reload_upstream, world)] * plan.reloads
        reloads += [partial(reload_policies, world)] * plan.policy_reloads
        recalls = [self._faults.recall] * plan.recalls
        world.holds.on_loan = partial(self._test_loan, faults + reloads + recalls * 5)
        actions = [applications.publish] * random.randint(2, 7) + [applications.visit] * random.randint(1, 7)
        actions = [] if plan.only_tasks else actions
        actions += reloads + recalls + [self._faults.step_clock] * plan.clock_steps
        actions += [applications.work_alone] * 2 * bool(plan.lone) + [applications.retry] * bool(plan.retries)
        actions += world.delays.actions() + world.tasks.actions()
        actions += world.moves.actions() + world.upgrades.actions()
        if plan.routes:
            actions += [applications.send_by_route] * 2 + [lambda _: reload_route(world)] * bool(plan.reloads)
        if not plan.gentle:
            actions += random.choices(faults, k=random.randint(1, 4))
            actions += [
                partial(self._ambush, each) for each in random.choices(faults, k=random.randint(0, 3))
            ]
        if plan.faults == RESTARTS and not plan.gentle:
            world.ledger.on_promise = self._test_promise
            world.ledger.on_risk = partial(self._test_promise, within_s=plan.commit_s / 2 + 0.002)
        for action in actions * plan.intensity + [lambda _: die(world)] * bool(plan.doomed):
            delay_s = random.choice(self._moments) + random.uniform(0, random.choice([0.05, 0.3, 1.5]))
            self._timeline.after(delay_s % plan.chaos_s, action, self._anywhere())
        self._settle_in()
        self._timeline.run_for(plan.chaos_s)
        world.upgrades.end()
        for host in world.hosts.values():
            host.ambushes.clear()

    def _settle_in(self):
        random, plan, applications = self._random, self._plan, self._applications

        def sometime(action, region, *arguments):
            self._timeline.after(random.choice([0, *self._moments]), action, region, *arguments)

        for queue in applications.queues:
            for _ in range(random.randint(0, 2) * plan.resident_rate):
                sometime(applications.reside, self._anywhere(), queue)
        for region in plan.names:
            if plan.policies[region].dead_letter_exchange and random.random() < 0.5:
                sometime(applications.reside, region, DEAD)
        if plan.lone:
            applications.work_alone(self._anywhere())
        if plan.lone or plan.hoarded:
            sometime(applications.flood, self._anywhere(), plan.hoarded or plan.lone)
        for _ in range(plan.large_jobs):
            sometime(applications.publish_large, self._anywhere())

    def _anywhere(self):
        return self._random.choice(self._plan.names)

    def _a_while_s(self, choices_s=(0.1, 1, 5, 30)):
        most_s = self._random.choice(choices_s)
        return min(self._random.uniform(0, most_s), self._end - self._timeline.now)

    def _ambush(self, fault, region):
        """Strike right after one of the node's next turns, when it is in the middle of something."""
        self._world.hosts[region].ambushes.append(partial(fault, region))

    def _test_promise(self, region, within_s=0.0):
        """Cut the power of a node that has just relied on its store, or is about to."""
        in_time = self._timeline.now + within_s < self._end
        if in_time and self._random.random() < self._plan.power_cut_rate:
            self._timeline.after(self._random.uniform(0, within_s), self._faults.cut_power, region)

    def _test_loan(self, faults, delivery):
        """Strike a node on the loan's way, and send another worker after it."""
        random, client = self._random, delivery.client
        if self._loan_tests and self._timeline.now + 0.3 < self._end and random.random() < 0.5:
            self._loan_tests -= 1
            if random.random() < 0.7:
                client.busy_until = self._timeline.now + self._a_while_s([5, 30])
            way = random.choice(self._world.absences.ways(client.region, delivery.sent.origin))
            victim = random.choice([client.region] + [home for _, home in way] * 3)
            self._timeline.after(random.uniform(0, random.choice([0.02, 0.3])), random.choice(faults), victim)
            for region in self._plan.tidy:
                self._timeline.after(self._a_while_s([0.02, 0.3, 3]), self._applications.tidy, region)
            if not self._plan.lone:
                self._timeline.after(self._a_while_s(), self._applications.reside, self._anywhere(), JOBS)
