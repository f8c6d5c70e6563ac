"""A link to one upstream: it dials, checks whom it reached, and dials again."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Timer
from meshbroker.broker.peers import LINK_CAPABILITY
from meshbroker.broker.queue import Queue
from meshbroker.broker.topic import Patterns
from meshbroker.config.settings import UpstreamSettings
from meshbroker.federation.borrower import Borrower
from meshbroker.federation.borrowing import Subscription
from meshbroker.federation.outbound import Caller, Outbound
from meshbroker.wire.errors import AmqpError, Code
from meshbroker.wire.methods import Method
from meshbroker.wire.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.agent import Agent

log: Final = logging.getLogger("meshbroker")

FIRST_REDIAL_S: Final = 0.05
LAST_REDIAL_S: Final = 2.0


class Link(Caller):
    def __init__(self, agent: "Agent", settings: UpstreamSettings) -> None:
        self.settings = settings
        self.name = settings.name
        self.node_name = agent.broker.name
        self.clock = agent.broker.clock
        self.borrower: Borrower | None = None  # while the link is up
        self.subscriptions: dict[Subscription, None] = {}
        self.held_bytes = 0
        self._agent = agent
        self._included = Patterns(settings.queues)
        self._excluded = Patterns(settings.exclude)
        self._connection: Outbound | None = None
        self._attaching: Borrower | None = None
        self._url_index = 0
        self._pause_s = FIRST_REDIAL_S
        self._up_at = 0.0
        self._complaints: dict[int, str] = {}  # the last one logged for each URL
        self._stopped = False
        self._redial = Timer(self.clock, self._dial)
        self._redial.after(0)

    def federates(self, queue: Queue) -> bool:
        if queue.federated is False or self._excluded.matches(queue.name):
            return False
        return queue.federated is True or self._included.matches(queue.name)

    def stop(self) -> None:
        self._stopped = True
        self._redial.cancel()
        if self._connection is not None:
            self._connection.close(AmqpError(Code.CONNECTION_FORCED, f"{self.node_name} is stopping"))

    def greeted(self, server: Table) -> str | None:
        capabilities = server.get("capabilities")
        if not isinstance(capabilities, dict) or capabilities.get(LINK_CAPABILITY) is not True:
            return "it is not a meshbroker node, and other upstreams are not supported yet"
        if server.get("boot_id") == self._agent.broker.boot_id:
            return "that is this node itself; correct the upstream's url"
        if server.get("cluster_name") != self.name:
            return (
                f"that node is named {server.get('cluster_name')!r}, not {self.name!r}; "
                "correct the upstream's name or url"
            )
        return None

    def opened(self, connection: Outbound) -> None:
        self._attaching = Borrower(self, connection.outbox)

    def handle(self, method: Method) -> None:
        assert self._attaching is not None
        self._attaching.handle(method)

    def attached(self, borrower: Borrower) -> None:
        self.borrower = borrower
        self._up_at = self.clock.now
        self._complaints.clear()
        log.info("link to %s is up at %s", self.name, self.settings.url[self._url_index])
        for subscription in self.subscriptions:
            subscription.borrowing.review()

    def ended(self, reason: str, goodbye: bool) -> None:
        was_up = self.borrower is not None
        if self._attaching is not None:
            self._attaching.end(goodbye)
        self.borrower = self._attaching = self._connection = None
        if self._stopped:
            return
        if self._complaints.get(self._url_index) != reason:
            self._complaints[self._url_index] = reason
            log.warning("link to %s is down: %s (%s)", self.name, reason, self.settings.url[self._url_index])
        if was_up and self.clock.now - self._up_at > LAST_REDIAL_S:
            self._pause_s = FIRST_REDIAL_S
        self._url_index = (self._url_index + 1) % len(self.settings.url)
        if self._url_index:
            self._redial.after(0)
        else:
            # Jitter, so that a restarted home is not dialled by the whole mesh at once.
            self._redial.after(self._pause_s * self._agent.broker.random.uniform(0.5, 1))
            self._pause_s = min(2 * self._pause_s, LAST_REDIAL_S)

    def _dial(self) -> None:
        self._connection = self._agent.dial(self, self.settings.url[self._url_index])
