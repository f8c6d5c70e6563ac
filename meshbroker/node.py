"""A whole node as one synchronous object.

Its driver works in *turns*: `begin_turn` with the time; then bytes for an endpoint, a store result, or
nothing; then `end_turn`. After each, it serves `take_attention`, `take_dials`, `take_job` and
`password_checks`, and takes another turn by `deadline`. It accepts no client before the first job is done:
the store must know that this boot has begun.
"""

from random import Random

from meshbroker.amqp091.client.connection import Outbound
from meshbroker.amqp091.server.connection import Connection, Connections
from meshbroker.broker.base.clock import Clock
from meshbroker.broker.broker import Broker
from meshbroker.broker.routing.guard import Finder, no_plugins
from meshbroker.config.settings import Settings
from meshbroker.federation.agent import Agent
from meshbroker.store.interface import Job, Result, Snapshot
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.values.errors import AmqpError, Code


class Node:
    def __init__(
        self,
        settings: Settings,
        snapshot: Snapshot,
        now: float,
        random: Random,
        find_type: Finder = no_plugins,
    ) -> None:
        self.clock = Clock(now)
        self.broker = Broker(settings, snapshot, self.clock, random, find_type)
        self._attention: list[Endpoint] = []
        self.agent = Agent(self.broker, self._attention)
        self.connections = Connections(self.broker, self.agent, self._attention)
        self.password_checks = self.connections.logins.checks

    @property
    def deadline(self) -> float:
        return self.clock.deadline

    def begin_turn(self, now: float) -> None:
        self.clock.now = now

    def set_wall_clock(self, wall: float) -> None:
        """In a turn, at least each second, so that a step is in the store before a restart needs it."""
        self.broker.boot.follow(wall)

    def run_timers(self) -> None:
        self.clock.run_timers()

    def end_turn(self) -> None:
        self.clock.end_turn()

    def accept(self, address: str, from_loopback: bool) -> Connection:
        return self.connections.accept(address, from_loopback)

    def take_attention(self) -> list[Endpoint]:
        """The endpoints that have bytes to write, have finished, or may be read again."""
        endpoints = self._attention.copy()
        self._attention.clear()
        for endpoint in endpoints:
            endpoint.wants_attention = False
        return endpoints

    def take_dials(self) -> list[Outbound]:
        dials, self.agent.dials = self.agent.dials, []
        return dials

    def take_job(self) -> Job | None:
        return self.broker.journal.take_job()

    def finish_job(self, result: Result) -> None:
        self.broker.journal.finish_job(result)

    def check(self, settings: Settings) -> None:
        """Raise ConfigError if the settings conflict with what this node holds."""
        self.broker.check(settings)

    def reconfigure(self, settings: Settings) -> None:
        """Follow settings that have just passed `check`, and that a new node could start with."""
        self.broker.reconfigure(settings)
        changed = self.connections.configure()
        self.agent.configure()
        self.agent.review_borrowers(changed)
        self.connections.review_consumers()

    def stop(self) -> None:
        """Close every connection. Clients go first, so that the links can take their loans home."""
        for vhost in self.broker.vhosts.values():
            vhost.stopping = True
        for connection in list(self.connections.all.values()):
            connection.close(AmqpError(Code.CONNECTION_FORCED, f"{self.broker.name} is stopping"), 0)
        self.agent.stop()

    def seal(self) -> None:
        """Follows `stop`, once every endpoint is lost: the next commit marks the stop as clean."""
        self.agent.seal()
        self.broker.boot.record(running=False)
