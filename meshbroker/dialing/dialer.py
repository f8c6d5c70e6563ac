"""Keeps one connection alive: tries a list of URLs in turn, with pauses between rounds."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Timer
from meshbroker.config.addresses import Url
from meshbroker.dialing.dials import Caller, Dialled, Dials, Ending
from meshbroker.log import log
from meshbroker.wire.values.errors import AmqpError, Code

FIRST_REDIAL_S: Final = 0.05
LAST_REDIAL_S: Final = 2.0
_PAUSED: Final = "paused by an operator"
_PATIENT_EVERY: Final = 5  # rounds; the others give up quickly on a silent address


class Dialer(Caller):
    """A subclass calls `mark_up` once the connection is of use, and cleans up in `disconnected`."""

    def __init__(self, dials: Dials, label: str, urls: tuple[Url, ...]) -> None:
        self.context = dials.context
        self.clock = dials.context.clock
        self.label = label
        self.urls = urls
        self.endpoint: Dialled | None = None
        self.up = False
        self.paused = False
        self.stopped = False
        self.is_forgotten: Callable[[], bool] = lambda: False  # whether nobody expects an answer
        self.reason = "not dialled yet"  # why it is down
        self.unanswered = False  # whether that is the other end's silence
        self.since = self.clock.now  # when it last went up or down
        self.refusal = ""  # how one of its URLs turns the login away, whatever the others do
        self.refused_since = 0.0
        self.reconnects = -1
        self.round_trip_s = 0.0  # as last known
        self.dials = dials
        self.on_up: Callable[[], None] = lambda: None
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
        return self.up and self.endpoint is not None and self.endpoint.silent

    def connect(self, patience_s: float) -> None:
        self.endpoint = self.dials.dial(self.url)
        self.speak(self.endpoint, patience_s)

    def speak(self, endpoint: Dialled, patience_s: float) -> None:
        """Give it a handler. The other end has `patience_s` for its first word."""
        raise NotImplementedError

    def disconnected(self, ending: Ending) -> None:
        raise NotImplementedError

    def is_news(self, ending: Ending) -> bool:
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
        self.on_up()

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
            self.reason, self.unanswered = "not dialled yet", False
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
        self.hang_up(f"{self.context.name} is stopping this link")

    def hang_up(self, reason: str) -> None:
        if self.endpoint is not None:
            self.endpoint.handler.close(AmqpError(Code.CONNECTION_FORCED, reason))

    def ended(self, ending: Ending) -> None:
        now, reason = self.clock.now, ending.reason
        self.unanswered = self.endpoint is not None and self.endpoint.unanswered
        if self.up:
            if now - self.since > LAST_REDIAL_S:
                self._pause_s = FIRST_REDIAL_S
            self.since = now
        self.up = False
        self.endpoint = None
        self.reason = _PAUSED if self.paused else reason
        self.disconnected(ending)
        if self.stopped or self.paused:
            return
        self._note_refusal(ending)
        if self._complaints.get(self._url_index) != reason and self.is_news(ending):
            self._complaints[self._url_index] = reason
            log.warning("%s is down: %s (%s)", self.label, reason, self.url)
        self._url_index = (self._url_index + 1) % len(self.urls)
        if self._url_index:
            self._redial.after(0)
            return
        # Jitter, so that a restarted home is not dialled by the whole mesh at once.
        self._redial.by(self._round_began + self._pause_s * self.context.random.uniform(0.5, 1))
        self._pause_s = min(2 * self._pause_s, LAST_REDIAL_S)
        self._rounds += 1

    def _note_refusal(self, ending: Ending) -> None:
        if ending.code in (Code.ACCESS_REFUSED, Code.NOT_ALLOWED):
            if not self.refusal:
                self.refused_since = self.clock.now
            self.refusal = ending.reason
            self._refusing_index = self._url_index
        elif self._url_index == self._refusing_index:
            self.refusal = ""

    def _dial(self) -> None:
        if self.stopped or self.endpoint is not None:
            return  # a route that is finishing starts over afterwards
        if not self._url_index:
            self._round_began = self.clock.now
        patience_s = max(LAST_REDIAL_S, 8 * self.round_trip_s)
        # It may just be very far away, or slow to resolve. Not while a session may still be resumed.
        settled_down = self.reconnects < 0 or self.clock.now - self.since > self.context.limits.grace_s
        if settled_down and self._rounds % _PATIENT_EVERY == _PATIENT_EVERY - 1:
            patience_s = self.context.limits.handshake_s
        self.connect(patience_s)
