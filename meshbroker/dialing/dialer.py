"""Keeps one outbound connection alive: tries a list of URLs in turn, with pauses between rounds."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.amqp091.client.connection import Caller, Outbound
from meshbroker.broker.base.clock import Clock, Timer
from meshbroker.config.settings import Url
from meshbroker.wire.values.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.federation.agent import Agent

log: Final = logging.getLogger("meshbroker")

FIRST_REDIAL_S: Final = 0.05
LAST_REDIAL_S: Final = 2.0
_PAUSED: Final = "paused by an operator"
_PATIENT_EVERY: Final = 5  # rounds; the others give up quickly on a silent address


class Dialer(Caller):
    """A subclass calls `mark_up` once the connection is of use, and cleans up in `disconnected`."""

    def __init__(self, agent: "Agent", label: str, urls: tuple[Url, ...]) -> None:
        self.agent = agent
        self.clock: Clock = agent.broker.clock
        self.label = label
        self.urls = urls
        self.connection: Outbound | None = None
        self.up = False
        self.paused = False
        self.stopped = False
        self.reason = "not dialled yet"  # why it is down
        self.since = self.clock.now  # when it last went up or down
        self.refusal = ""  # how one of its URLs turns the login away, whatever the others do
        self.refused_since = 0.0
        self.reconnects = -1
        self.round_trip_s = 0.0  # as last known
        self._url_index = 0
        self._refusing_index = 0
        self._rounds = 0
        self._round_began = 0.0
        self._pause_s = FIRST_REDIAL_S
        self._complaints: dict[int, str] = {}  # the last one logged for each URL
        self._redial = Timer(self.clock, self._dial)
        self._redial.after(0)

    @property
    def url(self) -> Url:
        return self.urls[self._url_index]

    @property
    def silent(self) -> bool:
        """Whether it is up, with the other end's heartbeat overdue."""
        return self.up and self.connection is not None and self.connection.silent

    def disconnected(self, goodbye: bool) -> None:
        raise NotImplementedError

    def is_news(self, reason: str) -> bool:
        """Whether this end of a connection is worth a warning."""
        return True

    def mark_up(self) -> None:
        self.up = True
        self.reason = self.refusal = ""
        self.since = self.clock.now
        self.reconnects += 1
        self._rounds = 0
        self._complaints.clear()
        log.info("%s is up at %s", self.label, self.url)

    def pause(self) -> None:
        if not self.paused:
            self.since = self.clock.now
        self.paused = True
        self._redial.cancel()
        self.hang_up(_PAUSED)
        self.reason = _PAUSED

    def resume(self) -> None:
        if self.paused:
            self.paused = False
            self.since = self.clock.now
            self.refusal = ""
            self.reason = "not dialled yet"
            self._redial.after(0)

    def redirect(self, urls: tuple[Url, ...]) -> None:
        """A connection stays up if its address is still among these, whatever the password now is."""
        places = [str(url) for url in urls]
        if self.up and str(self.url) in places:
            self._url_index = places.index(str(self.url))
        else:
            self.leave("its url or password has changed")
            self.start_over()
        self.urls = urls
        self._complaints.clear()

    def start_over(self) -> None:
        self._url_index = 0
        self._pause_s = FIRST_REDIAL_S
        if not self.paused:
            self._redial.after(0)

    def leave(self, reason: str) -> None:
        """Give up the connection, to dial another."""
        self.hang_up(reason)

    def stop(self) -> None:
        self.stopped = True
        self._redial.cancel()
        self.hang_up(f"{self.agent.broker.name} is stopping this link")

    def hang_up(self, reason: str) -> None:
        if self.connection is not None:
            self.connection.close(AmqpError(Code.CONNECTION_FORCED, reason))

    def ended(self, reason: str, goodbye: bool) -> None:
        now = self.clock.now
        if self.up:
            if now - self.since > LAST_REDIAL_S:
                self._pause_s = FIRST_REDIAL_S
            self.since = now
        self.up = False
        self.connection = None
        self.reason = _PAUSED if self.paused else reason
        self.disconnected(goodbye)
        if self.stopped or self.paused:
            return
        self._note_refusal(reason)
        if self._complaints.get(self._url_index) != reason and self.is_news(reason):
            self._complaints[self._url_index] = reason
            log.warning("%s is down: %s (%s)", self.label, reason, self.url)
        self._url_index = (self._url_index + 1) % len(self.urls)
        if self._url_index:
            self._redial.after(0)
            return
        # Jitter, so that a restarted home is not dialled by the whole mesh at once.
        self._redial.by(self._round_began + self._pause_s * self.agent.broker.random.uniform(0.5, 1))
        self._pause_s = min(2 * self._pause_s, LAST_REDIAL_S)
        self._rounds += 1

    def _note_refusal(self, reason: str) -> None:
        if Code.ACCESS_REFUSED.name in reason or Code.NOT_ALLOWED.name in reason:
            if not self.refusal:
                self.refused_since = self.clock.now
            self.refusal = reason
            self._refusing_index = self._url_index
        elif self._url_index == self._refusing_index:
            self.refusal = ""

    def _dial(self) -> None:
        if self.stopped or self.connection is not None:
            return  # a route that is finishing starts over afterwards
        if not self._url_index:
            self._round_began = self.clock.now
        patience_s = max(LAST_REDIAL_S, 8 * self.round_trip_s)
        # It may just be very far away, or slow to resolve. Not while a session may still be resumed.
        settled_down = (
            self.reconnects < 0 or self.clock.now - self.since > self.agent.broker.settings.limits.grace_s
        )
        if settled_down and self._rounds % _PATIENT_EVERY == _PATIENT_EVERY - 1:
            patience_s = self.agent.broker.settings.limits.handshake_s
        self.connection = self.agent.dial(self, self.url, patience_s)
