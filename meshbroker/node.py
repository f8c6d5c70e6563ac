"""A whole node as one synchronous object.

Its driver works in *turns*: `begin_turn` with the time; then bytes for an endpoint, a store result, or
nothing; then `end_turn`. After each, it serves `take_attention`, `take_dials`, `take_job` and
`password_checks`, and takes another turn by `deadline`. It accepts no client before the first job is done:
the store must know that this boot has begun.
"""

from functools import partial
from random import Random

from meshbroker.amqp091.server.connection import GREETINGS, Connection
from meshbroker.amqp10.server.connection import protocols
from meshbroker.broker.base.clock import Clock
from meshbroker.broker.broker import Broker
from meshbroker.broker.context import Context
from meshbroker.broker.routing.guard import Finder, no_plugins
from meshbroker.config import patterns
from meshbroker.config.settings import Settings
from meshbroker.config.stored.entries import CLOSED_KEY, POLICY, VHOST
from meshbroker.dialing.dials import Dialled, Dials
from meshbroker.federation.agent import Agent
from meshbroker.federation.retirement import Retirement
from meshbroker.greeting import Greeting, Protocols
from meshbroker.operations.catalog import Catalog, Edition
from meshbroker.operations.clients import Clients
from meshbroker.routes.routes import Routes
from meshbroker.store.interface import Job, Result, Snapshot
from meshbroker.wire.endpoint import Accepted, Endpoint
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
        self.context = Context(settings, snapshot, self.clock, random)
        self.catalog = Catalog(self.context)
        self._checked: Edition | None = None
        self.find_type = find_type
        self.broker = Broker(self.context, snapshot, find_type)
        self._attention: list[Endpoint] = []
        self._dials = Dials(self.context, self._attention)
        self.agent = Agent(self._dials, self.broker.vhosts)
        self.routes = Routes(self._dials, self.broker.vhosts)
        self.clients = Clients(self.context, self.broker.vhosts)
        self.retirement = Retirement(self.agent, self.clients)
        self.password_checks = self.clients.password_checks
        self._protocols: Protocols = dict.fromkeys(GREETINGS, partial(Connection, self.clients, self.agent))
        self._protocols.update(protocols(self.clients))

    @property
    def deadline(self) -> float:
        return self.clock.deadline

    def begin_turn(self, now: float) -> None:
        self.clock.begin_turn(now)
        patterns.begin_turn()

    def set_wall_clock(self, wall: float) -> None:
        """In a turn, at least each second, so that a step is in the store before a restart needs it."""
        self.context.boot.follow(wall)

    def run_timers(self) -> None:
        self.clock.run_timers()

    def end_turn(self) -> None:
        self.clock.end_turn()
        while self.context.bodies.freed:
            self.context.bodies.drop_freed()
            self.context.alarms.review()
            self.clock.end_turn()

    def accept(self, address: str, from_loopback: bool) -> Accepted:
        endpoint = Accepted(self._attention, self.context.memory, address, from_loopback, self.clock.now)
        Greeting(self.clients, endpoint, self._protocols)
        return endpoint

    def take_attention(self) -> list[Endpoint]:
        """The endpoints that have bytes to write, have finished, or may be read again."""
        endpoints = self._attention.copy()
        self._attention.clear()
        for endpoint in endpoints:
            endpoint.wants_attention = False
        return endpoints

    def take_dials(self) -> list[Dialled]:
        dials, self._dials.waiting = self._dials.waiting, []
        return dials

    def take_job(self) -> Job | None:
        return self.context.journal.take_job()

    def finish_job(self, result: Result) -> None:
        self.context.journal.finish_job(result)

    def check(self, file: Settings) -> None:
        """Raise ConfigError if the file's settings conflict with what this node holds."""
        self._checked = self.catalog.with_file(file)
        self.broker.check(self._checked.settings)

    def reconfigure(self, file: Settings) -> None:
        """Follow settings that have just passed `check`, and that a new node could start with."""
        edition, self._checked = self._checked, None
        if edition is None or edition.file is not file:
            edition = self.catalog.with_file(file)
        self.catalog.follow_file(edition)
        self._follow(edition.settings, None, None)

    def amend(self, edition: Edition, user: str) -> None:
        """Follow and store an edition that was made from the present one, or raise ConfigError."""
        before = self.catalog.now
        changed = edition.changed_since(before)
        if not changed:
            return
        scope = {key.vhost for key in changed if key.kind in (VHOST, POLICY)}
        self.broker.check(edition.settings, scope)
        self._checked = None
        self.catalog.amend(edition, user)
        everywhere = _link_logins(before.settings) != _link_logins(edition.settings)
        self._follow(edition.settings, scope, None if everywhere or CLOSED_KEY in changed else scope)
        for key in changed:
            if key.kind == VHOST and key not in edition.stored:
                self.agent.drop_vhost(key.vhost)
                self.broker.drop_vhost(key.vhost)

    def _follow(self, settings: Settings, scope: set[str] | None, link_scope: set[str] | None) -> None:
        """Each scope has the only virtual hosts that need a look, or is None for all."""
        self.broker.reconfigure(settings, scope)
        changed = self.clients.configure()
        if link_scope is None or link_scope:
            self.agent.configure(link_scope)
        if scope is None:
            self.routes.configure()
        self.agent.review_borrowers(changed)
        for client in list(self.clients.all.values()):
            if scope is None or client.access.vhost in scope or client.access in changed:
                client.review_consumers()

    def stop(self) -> None:
        """Close every connection. Clients go first, so that the links can take their loans home."""
        self.context.stopping = True
        for vhost in self.broker.vhosts.values():
            vhost.stopping = True
        for client in list(self.clients.all.values()):
            client.close(AmqpError(Code.CONNECTION_FORCED, f"{self.context.name} is stopping"))
        self.routes.stop(self.agent.review_stop)
        self.agent.stop(self.routes.finishing)

    def seal(self) -> None:
        """Follows `stop`, once every endpoint is lost: the next commit marks the stop as clean."""
        self.agent.seal()
        self.context.boot.record(running=False)


def _link_logins(settings: Settings) -> dict[str, list[str]]:
    """They decide whose word for its name counts, in every virtual host."""
    return {user.name: list(user.nodes) for user in settings.users if "link" in user.tags}
