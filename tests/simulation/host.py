"""A machine: its store, and the node that runs on it. It does the job of `meshbroker.runtime.driver`."""

from dataclasses import dataclass, replace
from functools import partial
from random import Random

from meshbroker.broker.base.clock import NEVER
from meshbroker.config.stored.entries import POLICY, Key
from meshbroker.config.stored.policies import definition_of, policy_from
from meshbroker.node import Node
from meshbroker.operations.amendment import Amendment
from tests.simulation import configuration
from tests.simulation.frames import expanding
from tests.simulation.pump import Pump
from tests.simulation.wall_clock import WallClock
from tests.support.memory_store import MemoryStore

_TIMER_LAG_S = 0.0001
_ADMINISTERED = "a"  # its restrictions are in its store, as if made over HTTP


@dataclass
class Boot:
    began_at: float
    ended_at: float = NEVER  # or when it began to stop
    exited_at: float = NEVER
    refused: bool = False  # whether its last commit was
    saved_until: float = 0.0  # when the last commit that succeeded began


class Host:
    def __init__(self, world, name):
        self.name = name
        self.regions = world.plan.regions_at(name)
        self.dead = False  # nobody starts it
        self.random = world.random
        self.store = MemoryStore()
        self.node = None
        self.pumps = {}
        self.listening = False
        self.slow_until = 0.0  # of commits
        self.ambushes = []  # faults that wait for a turn
        self.boots = []
        self.burnt_at = -NEVER
        self.wall_clock = WallClock(
            world.timeline, self.random.choice([-7200, 0, 7200]) + self.random.random()
        )
        self._world = world
        self._timeline = world.timeline
        self._epoch = 0.0  # of the node's own time, which never steps
        self._alarm_at = NEVER
        self._job = None
        self._stopping = self._sealed = False

    # Its life

    def start(self):
        if self.node is not None or self.dead:
            return
        self._timeline.trace(self.name, "starts")
        self.boots.append(Boot(self._timeline.now))
        if self.wall_clock.stored_steps != self.wall_clock.steps:
            self._world.ledger.limits.lose_track_of_time(self.regions)
        if self._world.plan.slow_boots:  # but a new store has no earlier time to go by
            self.wall_clock.behind_s = self.random.choice([0, 7200]) if self.store.definitions else 0
            self.wall_clock.was_set_back |= self.wall_clock.behind_s > 0
        if self.wall_clock.was_set_back:  # its record of the time is from the last boot that could commit
            recorded_at = max((boot.began_at for boot in self.boots if boot.saved_until), default=0.0)
            self._world.ledger.limits.doubt_stop(self.regions, self._timeline.now - recorded_at)
        self._epoch = self.wall_clock.read() - self._timeline.now
        self._world.acting = self.name
        now = self._epoch + self._timeline.now
        file, stored = self._read_settings()
        self.node = Node(file, self.store.load(), now, Random(self.random.getrandbits(64)))
        self.node.clock.steps_per_turn = self._world.plan.steps_per_turn
        self.node.context.memory.held_bytes += self._world.plan.stalled_bytes
        if self._world.plan.cache_bytes is not None:
            self.node.context.journal.cache_bytes = self._world.plan.cache_bytes
        self._amend(stored)
        self.turn(self.node.run_timers)

    def reload(self):
        """A node that is down or stopping reads its settings when it next starts."""
        if self.node is not None and not self._stopping:
            file, stored = self._read_settings()
            self.node.check(file)
            self.turn(self._follow, file, stored)

    def _follow(self, file, stored):
        self.node.reconfigure(file)
        self._amend(stored)

    def _amend(self, policies):
        amendment = Amendment(self.node.catalog.now, "operator")
        for each in policies:
            choice = (each.vhost, each.name, each.pattern, each.apply_to, each.priority)
            amendment.put(Key(POLICY, each.vhost, each.name), policy_from(*choice, definition_of(each)))
        self.node.amend(amendment.edition(), "operator")

    def step_clock(self, by_s):
        if self.listening:
            self._timeline.trace(self.name, "has its clock stepped by", by_s)
            self.wall_clock.step(by_s)
            self.turn(self.node.set_wall_clock, self.wall_clock.read())

    def stopped_since(self, when):
        return any(when <= boot.ended_at != NEVER for boot in self.boots)

    def left_unsaved_since(self, when):
        """A node goes on lending while its disk is full, and no later boot can know what."""
        return any(boot.refused and when <= boot.exited_at != NEVER for boot in self.boots)

    def stop(self):
        if self.listening:
            self._timeline.trace(self.name, "is asked to stop")
            self.listening = False
            self._stopping = True
            self.boots[-1].ended_at = self._timeline.now
            self.turn(self.node.stop)

    def crash(self):
        """The commit under way may have landed, and what the sockets took is still sent."""
        if self._job is not None and self.random.random() < 0.5:
            self._job.run(self.store)
        self._exit("crashes")

    def lose_power(self):
        """The commit under way is lost, and so is all word to other nodes."""
        for pump in self.pumps.values():
            if pump.socket.is_link:
                pump.socket.mute()
        self._exit("loses power")

    def burn_down(self):
        self.lose_power()
        self._timeline.trace(self.name, "loses its store")
        self.burnt_at = self._timeline.now
        self.store.definitions, self.store.states, self.store.batches = {}, {}, {}

    def _read_settings(self):
        for region in self.regions:
            self._world.ledger.limits.follow_policy(region)
            self._world.borders.follow_settings(region)
        settings = configuration.settings(self._world.plan, self.name)
        stored = [
            each for each in settings.policies if each.lend_to is not None and self.name == _ADMINISTERED
        ]
        return replace(
            settings, policies=tuple(each for each in settings.policies if each not in stored)
        ), stored

    def _exit(self, how):
        if self.node is not None:
            self._timeline.trace(self.name, how)
            self.boots[-1].exited_at = self._timeline.now
            self.boots[-1].ended_at = min(self.boots[-1].ended_at, self._timeline.now)
        for pump in self.pumps.values():
            pump.socket.close()
        self.pumps = {}
        self.node = self._job = None
        self._alarm_at = NEVER
        self.listening = self._stopping = self._sealed = False

    # Turns

    def turn(self, step, *arguments):
        node = self.node
        self._world.acting = self.name
        node.begin_turn(self._epoch + self._timeline.now)
        step(*arguments)
        node.end_turn()
        for connection in node.take_dials():
            self._dial(connection)
        while endpoints := node.take_attention():
            if node.context.journal.wants_reads:
                self._submit()
            for endpoint in endpoints:
                if endpoint in self.pumps:
                    self.pumps[endpoint].attend()
            node.end_turn()
        self._submit()
        if node.deadline < self._alarm_at:
            self._alarm_at = node.deadline
            wait_s = max(0.0, node.deadline - self._epoch - self._timeline.now)
            self._later(wait_s + _TIMER_LAG_S, self._ring, node.deadline)
        if self.ambushes and self.random.random() < 0.15:
            self._timeline.after(0, self.ambushes.pop())
        if self._stopping and not self.pumps and not self._sealed:
            self._sealed = True
            self.turn(node.seal)

    def _submit(self):
        if (job := self.node.take_job()) is not None:
            self._job = job
            slow = self._timeline.now < self.slow_until
            commit_s = self.random.uniform(0, 2.0 if slow else self._world.plan.commit_s)
            self._later(commit_s, self._finish_job, self._timeline.now, self.wall_clock.steps)

    def turn_after(self, delay_s, step, *arguments):
        self._later(delay_s, self.turn, step, *arguments)

    def _later(self, delay_s, action, *arguments):
        self._timeline.after(delay_s, self._if_running, self.node, action, arguments)

    def _if_running(self, node, action, arguments):
        if node is self.node:
            action(*arguments)

    def _ring(self, alarm_at):
        if alarm_at == self._alarm_at:
            self._alarm_at = NEVER
            self.turn(self.node.run_timers)

    def _finish_job(self, began_at, clock_steps):
        job, self._job = self._job, None
        result = job.run(self.store)
        self.boots[-1].refused = result.refusal is not None
        if result.refusal is None:
            self.boots[-1].saved_until = began_at
            if job.changes:  # a read succeeds on a full disk too
                self.wall_clock.stored_steps = clock_steps
        sealed = self._sealed
        self.turn(self.node.finish_job, result)
        if result.refusal is not None and (sealed or not (self.listening or self._stopping)):
            self._exit("exits, as its disk is full")
        elif sealed and self.node.context.journal.settled:
            self._exit("has stopped")
        else:
            self.listening = not self._stopping

    # Sockets

    def accept(self, socket, may_stall):
        self.node.begin_turn(self._epoch + self._timeline.now)
        endpoint = self.node.accept(f"{socket.way[1]}:1", True)
        self.pumps[endpoint] = Pump(self, endpoint, socket, may_stall, self._world.network)

    def _dial(self, connection):
        world, plan = self._world, self._world.plan
        here, there, is_link = configuration.ends_of(connection.url)
        near, far = world.network.connect(here, there, plan.latency_s(here, there), True)
        self.pumps[connection] = Pump(self, connection, near, True, world.network)
        far.listener = world.hosts[there].answer
        if is_link:
            world.absences.watch((here, there), near)
            near.bytes_per_s = far.bytes_per_s = plan.link_bytes_per_s
        if plan.lend_to and is_link:
            far.tap = expanding(partial(world.borders.overhear, there, here, True))
        elif plan.lend_to:
            near.tap = partial(world.borders.overhear, here, there, False)

    def answer(self, socket):
        if self.listening:
            self.accept(socket, may_stall=True)
        else:
            socket.close()
