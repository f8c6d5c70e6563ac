"""What both directions of a route share: the connection, and the state that an operator sees."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.broker.message import address_of
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.settings import RouteSettings
from meshbroker.federation.dialer import Dialer
from meshbroker.wire.errors import Code
from meshbroker.wire.methods import Method
from meshbroker.wire.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.agent import Agent

log: Final = logging.getLogger("meshbroker")


class Route(Dialer):
    def __init__(self, agent: "Agent", settings: RouteSettings) -> None:
        where = "" if settings.vhost == "/" else f" in vhost {settings.vhost!r}"
        super().__init__(agent, f"route {settings.name}{where}", settings.url)
        self.settings = settings
        self.name: str = settings.name
        self.vhost: VirtualHost = agent.broker.vhosts[settings.vhost]
        self.moved = 0  # in this boot
        self.queue_name: str = settings.source
        self.exchange_name: str = settings.to_exchange or ""
        self.key: str | None = settings.destination_key  # None leaves each message its own
        self.destination = f"exchange {self.exchange_name!r}" if self.exchange_name else f"queue {self.key!r}"
        self._obstacle = ""

    @property
    def obstacle(self) -> str:
        """Why messages are not moving, or some of them. Empty if nothing is in their way."""
        return self._obstacle if self.up else f"it is not connected: {self.reason}"

    def report(self, obstacle: str) -> None:
        if obstacle != self._obstacle and self.up:
            self._obstacle = obstacle
            if obstacle:
                log.warning("%s waits: %s", self.label, obstacle)
            else:
                log.info("%s no longer waits", self.label)

    def address_for(self, routing_key: str) -> bytes:
        return address_of(self.exchange_name, routing_key if self.key is None else self.key)

    def purpose(self) -> str:
        return f"route {self.name}"

    def greeted(self, server: Table) -> str | None:
        same_place = server.get("boot_id") == self.agent.broker.boot_id and self.url.vhost == self.vhost.name
        if same_place and not self.exchange_name and self.key == self.queue_name:
            return "it would move a queue into itself; correct the route's url"
        return None

    def handle(self, method: Method) -> None:
        """Only a publisher is ever blocked."""


def refusal_there(what: str, code: int, text: str) -> str:
    if code == Code.NOT_FOUND:
        return f"the other broker has no {what}"
    return f"the other broker refuses {what}: {text!r}"
