"""What both directions of a route share: the connection, its orderly end, and what an operator sees."""

from collections.abc import Callable
from typing import Final

from meshbroker.amqp091.client import connection as amqp091
from meshbroker.amqp091.client.remote import ChannelRemote
from meshbroker.amqp10.client import connection as amqp10
from meshbroker.amqp10.client.dialect import Dialect
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import address_of
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.remotes import AMQP_10, RouteSettings
from meshbroker.dialing.dialer import Dialer
from meshbroker.dialing.dials import Dialled, Dials, Ending
from meshbroker.dialing.remote import Remote
from meshbroker.log import log
from meshbroker.wire.values.errors import Code
from meshbroker.wire.values.tables import Table

# Both leave time for the rest of a stop, before a service manager kills the process.
_FINISH_STALL_S: Final = 5.0
_FINISH_MOST_S: Final = 20.0


class Route(Dialer):
    def __init__(self, dials: Dials, vhost: VirtualHost, settings: RouteSettings) -> None:
        where = "" if settings.vhost == "/" else f" in vhost {settings.vhost!r}"
        super().__init__(dials, f"route {settings.name}{where}", settings.places)
        self.settings = settings
        self.name = settings.name
        self.vhost = vhost
        self.other = "the other broker"
        self.moved = 0  # in this boot
        self.queue_name = settings.source
        self.exchange_name = settings.to_exchange or ""
        self.key: str | None = settings.destination_key  # None leaves each message its own
        self.destination = f"exchange {self.exchange_name!r}" if self.exchange_name else f"queue {self.key!r}"
        self.finishing = ""  # why it will hang up, once it is no longer busy; until then it takes no more
        self.on_finished: Callable[[], None] = lambda: None
        self._dialect = Dialect()
        self._obstacle = ""
        self._last_in_doubt = 0
        self._finish_by = 0.0
        self._finish_timer = Timer(self.clock, self._finish)

    @property
    def in_doubt(self) -> int:
        """How many messages may be at the destination, and would be moved again if the connection ended."""
        raise NotImplementedError

    @property
    def busy(self) -> bool:
        return self.in_doubt > 0

    def wind_down(self) -> None:
        """It has begun to finish."""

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

    def refusal_there(self, what: str, code: int, text: str) -> str:
        if code == Code.NOT_FOUND:
            return f"{self.other} has no {what}"
        return f"{self.other} refuses {what}: {text!r}"

    def hang_up(self, reason: str) -> None:
        if not self.busy:
            super().hang_up(reason)
        elif not self.finishing:
            self.finishing = reason
            self._last_in_doubt = self.in_doubt
            self._finish_by = self.clock.now + _FINISH_MOST_S
            self._finish_timer.after(_FINISH_STALL_S)
            self.wind_down()

    def review_finishing(self) -> None:
        if not self.finishing:
            return
        if not self.busy:
            self._finish()
        elif self.in_doubt != self._last_in_doubt:
            self._last_in_doubt = self.in_doubt
            self._finish_timer.after(min(_FINISH_STALL_S, self._finish_by - self.clock.now))

    def ended(self, ending: Ending) -> None:
        self._finish_timer.cancel()
        if self.finishing and self.in_doubt:
            log.warning("%s could not finish; messages that may arrive twice: %d", self.label, self.in_doubt)
        super().ended(ending)
        if self.finishing:
            self.finishing = ""
            self.start_over()
            self.on_finished()

    def is_news(self, ending: Ending) -> bool:
        return not self.finishing

    def address_for(self, routing_key: str) -> bytes:
        return address_of(self.exchange_name, routing_key if self.key is None else self.key)

    def purpose(self) -> str:
        return f"route {self.name}"

    def greeted(self, server: Table) -> str | None:
        same_place = server.get("boot_id") == self.context.boot_id and self.url.vhost == self.vhost.name
        if same_place and not self.exchange_name and self.key == self.queue_name:
            return "it would move a queue into itself; correct the route's url"
        return None

    def speak(self, endpoint: Dialled, patience_s: float) -> None:
        if self.settings.protocol == AMQP_10:
            amqp10.ClientConnection(self.context, endpoint, self, patience_s, self._dialect, self.opened)
        else:
            amqp091.ClientConnection(
                self.context, endpoint, self, patience_s, lambda opened: self.opened(ChannelRemote(opened))
            )

    def opened(self, remote: Remote) -> None:
        raise NotImplementedError

    def _finish(self) -> None:
        super().hang_up(self.finishing)
