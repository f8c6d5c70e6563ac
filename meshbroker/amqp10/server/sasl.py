"""From the SASL header to the outcome of a login."""

from collections.abc import Callable
from typing import Final

from meshbroker.auth.login import Login, mechanisms
from meshbroker.operations.framed import FramedClient
from meshbroker.wire.amqp10.frames import SASL, SASL_HEADER, FrameWriter
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code

_ANONYMOUS: Final = "ANONYMOUS"
_OK: Final = 0
_AUTH: Final = 1
_TRY_LATER: Final = 4


class Sasl:
    """`done` is called once the client has logged in. Otherwise its connection is ended."""

    def __init__(self, client: FramedClient, writer: FrameWriter, done: Callable[[], None]) -> None:
        self.login = Login(client.clients.password_checks, client.endpoint, self._answered)
        self._client = client
        self._writer = writer
        self._done = done
        self._anonymous_user = client.context.settings.amqp.anonymous_user
        self._offered = [each for each in mechanisms(client.endpoint) if each != "AMQPLAIN"]
        if self._anonymous_user is not None:
            self._offered.append(_ANONYMOUS)
        self._expected = d.SASL_INIT
        self._skipped = False

    def start(self) -> None:
        self._client.outbox.raw(SASL_HEADER)
        self._send(d.SASL_MECHANISMS, typed.symbols(self._offered))

    def skip(self) -> None:
        """The client has begun without it."""
        self._skipped = True
        if self._anonymous_user is None:
            self._refuse("it does not log in; give it a user and a password, or set amqp.anonymous_user")
        else:
            self._begin(_ANONYMOUS, b"")

    def on_frame(self, fields: Composite) -> None:
        if fields.kind != self._expected:
            raise AmqpError(Code.COMMAND_INVALID, "a frame is out of turn in its login")
        if fields.kind == d.SASL_RESPONSE:
            self._begin("PLAIN", fields.content(0))
        elif fields.text(0) == "PLAIN" and not fields.has(1):
            self._expected = d.SASL_RESPONSE
            self._send(d.SASL_CHALLENGE, typed.binary(b""))
        else:
            self._begin(fields.text(0), fields.content(1))

    def _begin(self, mechanism: str, response: bytes) -> None:
        self._client.pause()  # it may have sent more already
        if mechanism not in self._offered:
            self._refuse(f"its login mechanism is {mechanism[:40]!r}, not {' or '.join(self._offered)}")
        elif mechanism == _ANONYMOUS:
            self.login.begin_anonymous(self._anonymous_user or "")
        else:
            self.login.begin(mechanism, response)

    def _answered(self, error: AmqpError | None) -> None:
        if error is not None:
            self._refuse("", _AUTH if error.code == Code.ACCESS_REFUSED else _TRY_LATER)
            return
        if not self._skipped:
            self._send(d.SASL_OUTCOME, typed.ubyte(_OK))
        self._done()
        self._client.resume()

    def _refuse(self, complaint: str, code: int = _AUTH) -> None:
        if self._skipped:
            self._client.outbox.raw(SASL_HEADER)
        else:
            self._send(d.SASL_OUTCOME, typed.ubyte(code))
        self._client.end(complaint)

    def _send(self, kind: int, field: bytes) -> None:
        self._writer.send(0, typed.composite(kind, [field]), SASL)
