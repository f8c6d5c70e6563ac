"""The running node, as the API reaches it."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NoReturn, Protocol, TypeVar

from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Pending
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.vhost import VhostFederation
from meshbroker.manage.backend.certificates import CertificateFile
from meshbroker.manage.backend.holds import Holds
from meshbroker.manage.backend.rates import SAMPLE_EVERY_S, Rates
from meshbroker.manage.backend.upstreams import Upstreams
from meshbroker.manage.http.bodies import Bodies
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.waiting import Event, sleep, wait
from meshbroker.node import Node

_COMMIT_WAIT_S = 30.0

Result = TypeVar("Result")


class Controls(Protocol):
    def certificate_files(self) -> list[CertificateFile]: ...

    async def reload(self) -> list[str]: ...

    async def backup(self, path: Path) -> None: ...


class Backend:
    def __init__(self, node: Node, turn: Callable[..., None], controls: Controls, token: str) -> None:
        self.node = node
        self.context = node.context
        self.controls = controls
        self.token = token
        self._turn = turn
        self.started_at = self.now()
        self.bodies = Bodies()
        self.holds = Holds()
        self.rates = Rates(node)
        self.upstreams = Upstreams(node, turn)

    def federation(self, vhost: Namespace) -> VhostFederation:
        return self.node.agent.vhosts[vhost.name]

    def now(self) -> float:
        """The node's clock moves only in a turn."""
        return self.turn(lambda: self.node.clock.now)

    def turn(self, step: Callable[[], Result]) -> Result:
        """Run a step in a turn of the node, which is finished even if the step raises."""
        results: list[Result] = []
        errors: list[Exception] = []

        def guarded() -> None:
            try:
                results.append(step())
            except Exception as error:
                errors.append(error)

        self._turn(guarded)
        if errors:
            raise errors.pop()
        return results[0]

    async def patient_turn(self, step: Callable[[], Result]) -> Result:
        """For a step that routes or binds: it is run again once an exchange has worked out its answer."""
        results: list[Result] = []
        errors: list[Exception] = []
        finished = Event()

        def attempt() -> None:
            try:
                results.append(step())
            except Pending as pending:
                pending.then(attempt)
                return
            except Exception as error:
                errors.append(error)
            finished.set()

        self._turn(attempt)
        if not finished.is_set():
            await finished.wait()
        if errors:
            raise errors.pop()
        return results[0]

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
                await self.rates.sample()
                await self.upstreams.forget_old()
                await sleep(SAMPLE_EVERY_S)
        finally:
            if self.holds.by_id:  # so that a clean stop flags them
                self._turn(self.holds.lapse, math.inf)


def queues_in(vhosts: Iterable[VirtualHost]) -> Iterator[Queue]:
    for vhost in sorted(vhosts, key=lambda each: each.name):
        yield from map(vhost.queues.__getitem__, sorted(vhost.queues))
