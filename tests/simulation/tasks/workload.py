"""Starts the clients of tasks, and sees in the end that no task is left waiting or forgotten."""

from collections import defaultdict

from meshbroker.broker.base.clock import NEVER
from tests.simulation import reach
from tests.simulation.plan import SHORT_CUTS, TASKS
from tests.simulation.tasks.checks import Checks
from tests.simulation.tasks.clients import Coroner, Fetcher, Hand, Sender, Staller
from tests.simulation.tasks.rules import SELECTORS
from tests.simulation.timeline import Violation


class Tasks:
    def __init__(self, world):
        self.sent = []
        self.hands = []
        self.checks = Checks(world, self)
        self._world = world
        self._plan = world.plan
        self._random = world.random
        self._groups = defaultdict(list)  # by home and key
        self._senders = {}

    @property
    def has_overflow(self):
        """Whether a link may ever have taken what a home's own consumers had no room for."""
        plan = self._plan
        return bool(plan.reloads) or any(each.overflow for all_ in plan.upstreams.values() for each in all_)

    def add(self, task):
        self.sent.append(task)
        if task.rules.grouped and task.group is not None:
            self._groups[task.origin, task.group].append(task)

    def group_of(self, task):
        return self._groups.get((task.origin, task.group), [])

    def identify(self, body):
        task = self.sent[int(body.partition(b";")[0])]
        if body != task.body:
            raise Violation(f"its body has changed: {task}")
        return task

    # The rough part

    def actions(self):
        return [self._publish] * 4 + [self._visit] * 5 + [self._reside] if self._plan.tasks else []

    def _publish(self, region):
        self._send(self._plan.publishers_at or region, self._random.choice([1, 4, 12] * 5 + [60]))

    def _visit(self, region):
        random, region = self._random, self._plan.workers_at or region
        if self._world.hosts[region].listening:
            role, selector = (Fetcher, "") if random.random() < 0.15 else (Hand, self._any_selector())
            hand = self._hire(role, region, selector, steady=False)
            hand.later(random.uniform(0, random.choice([0.3, 2, 10, 30])), hand.retire)

    def _reside(self, region):
        region = self._plan.workers_at or region
        if self._world.hosts[region].listening and self._random.random() < 0.5:
            self._hire(Hand, region, self._any_selector())

    def _send(self, region, count):
        if self._world.hosts[region].listening:
            if region not in self._senders or not self._senders[region].active:
                self._senders[region] = Sender(self._world, region)
            self._senders[region].burst(count)

    def _any_selector(self):
        if any(rules.single_active for rules in self._plan.tasks.values()):
            return ""  # one that stands by gets nothing, whatever it matches
        return (
            self._random.choice(list(SELECTORS)) if self._random.random() < self._plan.selector_rate else ""
        )

    def _hire(self, role, region, selector, steady=True):
        self.hands.append(role(self._world, region, selector, steady))
        return self.hands[-1]

    # Once the mesh has healed

    def drain(self):
        """A few workers must get all that they match, and then workers everywhere the rest."""
        world, random, names = self._world, self._random, self._plan.names
        if not self._plan.tasks:
            return
        for region in names:
            Coroner(world, region)
        for hand in self.hands:
            if not hand.steady:
                hand.leave()
        for _ in range(random.randint(1, 2)):
            self._hire(Hand, random.choice(names), self._any_selector())
        world.wait(lambda: self._neglected(self.sent))
        home = self._plan.publishers_at or random.choice(names)
        if not self._plan.tasks[home].single_active:
            self._stall(home)
        for region in names:
            self._hire(Hand, region, "")

    def audit(self):
        for task in self.sent:
            if self._is_owed(task):
                raise Violation(f"forgotten: {task}")

    def _stall(self, home):
        """A stuck consumer holds up its own group, and keeps the rest at home only until that spills."""
        world = self._world
        staller = self._hire(Staller, home, self._any_selector())
        world.timeline.run_for(0.1)
        self._send(home, 8)
        world.timeline.run_for(0.5)
        world.wait(lambda: self._neglected([task for task in self.sent if task.origin == home], staller))
        staller.leave()

    def _is_owed(self, task):
        kept = task.confirmed_at != NEVER and self._world.hosts[task.origin].burnt_at < task.published_at
        return kept and not task.finished

    def _neglected(self, tasks, staller=None):
        hands = [each for each in self.hands if each.connected and each is not staller]
        homes = {hand: reach.homes(self._plan, hand.region, TASKS) for hand in hands}
        stalled = [each.sent for each in staller.held.values()] if staller else []

        def taker_of(task):
            kept_home = staller and staller.matches(task) and task.rules.spill_s == NEVER
            for hand in [] if task in stalled else hands:
                reaches = hand.region == task.origin if kept_home else task.origin in homes[hand]
                if reaches and hand.matches(task):
                    return hand
            return None

        def may_block(fellow, task):
            gone = fellow.finished and self._plan.faults == SHORT_CUTS
            return fellow in stalled or not (gone or task.precedes(fellow) or taker_of(fellow))

        for task in filter(self._is_owed, tasks):
            hand = taker_of(task)
            if hand and not any(may_block(fellow, task) for fellow in self.group_of(task)):
                yield f"left waiting, though {hand.name} would take it: {task}"
