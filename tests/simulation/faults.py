"""What can go wrong at a region. Each fault is over after a while."""

from meshbroker.config.remotes import PULL
from meshbroker.wire.amqp091 import methods as m
from tests.simulation.client import Client
from tests.simulation.plan import DEAD, JOBS, RESTARTS
from tests.simulation.reloads import reload_route
from tests.simulation.wall_clock import STEPS_S


class Faults:
    def __init__(self, world, a_while_s):
        self._world = world
        self._hosts = world.hosts
        self._random = world.random
        self._timeline = world.timeline
        self._a_while_s = a_while_s

    def of_the_plan(self):
        plan = self._world.plan
        if plan.orderly:
            return [self._pause_routes, self._stop, lambda _: reload_route(self._world)]
        faults = [self._reset, self._reset, self._silence, self._black_hole, self._slow_disk, self._full_disk]
        faults += [self._partition] * plan.partition_weight
        faults += [self._pause_routes] * bool(plan.routes)
        if plan.careful and not plan.has_obituaries:  # or the letters would still have somewhere to go
            faults += [self._unbind_dead_letters] * 2
        return faults + [self._restart] * plan.restart_weight * (plan.faults == RESTARTS)

    def step_clock(self, region):
        self._hosts[region].step_clock(self._random.choice(STEPS_S))

    def cut_power(self, region):
        self._hosts[region].lose_power()
        self._timeline.after(self._a_while_s(), self._hosts[region].start)

    def recall(self, region):
        """An operator takes back the loans of the jobs there."""
        host = self._hosts[region]
        home = host.node.agent.vhosts[self._world.plan.vhost_of(region)].home if host.listening else None
        if home and JOBS in home.vhost.queues:
            self._timeline.trace(region, "has its loans recalled")
            self._world.holds.recalled(region)
            host.turn(home.recall, home.vhost.queues[JOBS], "")

    def _any_link_end(self, region):
        ends = [end for link in self._world.network.links for end in (link, link.peer)]
        ends = [end for end in ends if end.way[0] == region]
        return self._random.choice(ends) if ends else None

    def _reset(self, region):
        """The two ends hear of it at different times, and one perhaps never."""
        if end := self._any_link_end(region):
            self._timeline.trace("reset", end.way)
            end.mute()
            end.peer.mute()
            end.reset()
            if self._random.random() < 0.8:
                self._timeline.after(self._a_while_s(), end.peer.reset)

    def _black_hole(self, region):
        """One connection, one way."""
        if end := self._any_link_end(region):
            self._timeline.trace("black hole", end.way)
            end.mute()

    def _silence(self, region):
        """All connections between two regions, one way or both."""
        if end := self._any_link_end(region):
            until = self._timeline.now + self._a_while_s()
            for way in [end.way, end.peer.way][: self._random.randint(1, 2)]:
                self._world.network.silence(way, until)

    def _partition(self, region):
        """Two regions cannot reach each other, and both know it at once."""
        if end := self._any_link_end(region):
            until = self._timeline.now + self._a_while_s([5, 30])
            for each in (end, end.peer):
                self._world.network.silence(each.way, until)
                each.mute()
            end.reset()
            end.peer.reset()

    def _slow_disk(self, region):
        host = self._hosts[region]
        host.slow_until = self._timeline.now + self._a_while_s()
        self._timeline.trace(host.name, "has a slow disk until", host.slow_until)

    def _full_disk(self, region):
        host = self._hosts[region]
        self._timeline.trace(host.name, "has a full disk")
        host.store.full = True
        self._world.ledger.sees_every_delivery = False
        self._timeline.after(self._a_while_s(), setattr, host.store, "full", False)

    def _unbind_dead_letters(self, region):
        """A node that is stopped meanwhile binds them again as it starts."""
        if region in self._world.plan.careful and self._hosts[region].listening:
            client = Client(self._world, region)
            self._timeline.trace(client.name, "unbinds the dead letters")
            binding = {"queue": DEAD, "exchange": DEAD, "routing_key": "", "arguments": {}}
            client.send(m.QueueUnbind(**binding))
            client.later(self._a_while_s(), client.send, m.QueueBind(**binding))

    def _pause_routes(self, region):
        host = self._hosts[region]

        def tell_routes(command):
            for route in list(host.node.routes.by_key.values()) if host.listening else []:
                self._timeline.trace(host.name, "is told to", command, route.label)
                host.turn(getattr(route, command))

        tell_routes("pause")
        self._timeline.after(self._a_while_s(), tell_routes, "resume")

    def _stop(self, region):
        """A pull's source takes back what is unacked, as it does from any consumer."""
        route = self._world.plan.routes.get(region)
        if route is None or route.direction != PULL:
            self._hosts[region].stop()
            self._timeline.after(self._a_while_s(), self._hosts[region].start)

    def _restart(self, region):
        host, plan = self._hosts[region], self._world.plan
        # A region that has forgotten its events may rightly be sent them again.
        if not (plan.has_exchange or plan.delays or plan.moves) and self._random.random() < 0.1:
            host.burn_down()
            for each in host.regions:
                self._world.ledger.destroyed(each)
        else:
            self._random.choice([host.stop, host.crash, host.lose_power])()
        self._timeline.after(self._a_while_s(), host.start)
