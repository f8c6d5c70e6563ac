"""The running node, as the API reaches it."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Generic, NoReturn, Protocol, TypeVar

from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Pending
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.addresses import Address
from meshbroker.federation.vhost import VhostFederation
from meshbroker.manage.backend.certificates import CertificateFile
from meshbroker.manage.backend.holds import Holds
from meshbroker.manage.backend.rates import SAMPLE_EVERY_S, Rates
from meshbroker.manage.backend.sessions import Sessions
from meshbroker.manage.backend.upstreams import Upstreams
from meshbroker.manage.http.bodies import Bodies
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.waiting import Event, sleep, wait
from meshbroker.node import Node

_COMMIT_WAIT_S = 30.0

Result = TypeVar("Result")


class Controls(Protocol):
    def certificate_files(self) -> list[CertificateFile]: ...

    async def reload(self, user: str = "") -> list[str]: ...

    async def try_reload(self) -> list[str]: ...

    async def backup(self, path: Path) -> None: ...

    async def hashing(self, work: Callable[[], Result]) -> Result: ...


class _Attempt(Generic[Result]):
    """Keeps what a step returns or raises until its turn is over."""

    def __init__(self, step: Callable[[], Result]) -> None:
        self.finished = Event()
        self._step = step
        self._errors: list[Exception] = []

    def run(self) -> None:
        try:
            self._result = self._step()
        except Pending as pending:
            pending.then(self.run)
            return
        except Exception as error:
            self._errors.append(error)
        self.finished.set()

    def result(self) -> Result:
        if self._errors:
            raise self._errors.pop()  # if kept, it would form a cycle with its traceback
        return self._result


class Backend:
    def __init__(
        self,
        node: Node,
        turn: Callable[..., None],
        controls: Controls,
        token: str,
        listeners: dict[str, Address],
    ) -> None:
        self.node = node
        self.context = node.context
        self.vhosts = node.broker.vhosts
        self.agent = node.agent
        self.retirement = node.retirement
        self.routes = node.routes.by_key
        self.clients = node.clients.all
        self.password_checks = node.password_checks
        self.controls = controls
        self.token = token
        self.listeners = listeners  # by RabbitMQ's name for the protocol
        self._turn = turn
        self.started_at = self.now()
        self.bodies = Bodies()
        self.holds = Holds()
        self.sessions = Sessions()
        self.rates = Rates(node)
        self.upstreams = Upstreams(node.agent, node.clock, turn)

    def federation(self, vhost: Namespace) -> VhostFederation:
        return self.agent.vhosts[vhost.name]

    def now(self) -> float:
        """The node's clock moves only in a turn."""
        return self.turn(lambda: self.context.clock.now)

    def turn(self, step: Callable[[], Result]) -> Result:
        """Run a step in a turn of the node, which is finished even if the step raises."""
        attempt = _Attempt(step)
        self._turn(attempt.run)
        return attempt.result()

    async def patient_turn(self, step: Callable[[], Result]) -> Result:
        """For a step that routes or binds: it is run again once an exchange has worked out its answer."""
        attempt = _Attempt(step)
        self._turn(attempt.run)
        if not attempt.finished.is_set():
            await attempt.finished.wait()
        return attempt.result()

    async def committed(self, ticket: int) -> None:
        journal = self.context.journal
        if ticket <= journal.committed:
            return
        done = Event()
        self._turn(journal.when_committed, ticket, done.set)
        if not await wait(done, _COMMIT_WAIT_S):
            cause = journal.refusal or "the store is slow"
            raise ApiError(503, f"the change is made but not stored yet, so a crash would undo it: {cause}")

    async def keep_house(self) -> NoReturn:
        try:
            while True:
                self._turn(self.holds.lapse, self.now())
                self.sessions.forget_ended(self.password_checks.users, self.now())
                await self.rates.sample()
                await self.upstreams.forget_old()
                await sleep(SAMPLE_EVERY_S)
        finally:
            if self.holds.by_id:  # so that a clean stop flags them
                self._turn(self.holds.lapse, math.inf)


def queues_in(vhosts: Iterable[VirtualHost]) -> Iterator[Queue]:
    for vhost in sorted(vhosts, key=lambda each: each.name):
        yield from map(vhost.queues.__getitem__, sorted(vhost.queues))
