"""Who a client is."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.auth.access import Access
from meshbroker.auth.applicants import Applicant
from meshbroker.auth.password_checks import PasswordChecks
from meshbroker.auth.users import User, Users
from meshbroker.broker.broker import Broker
from meshbroker.config.settings import Settings
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import sized, to_bytes, to_text
from meshbroker.wire.values.tables import decode_table

if TYPE_CHECKING:
    from meshbroker.amqp091.server.connection import Connection

log: Final = logging.getLogger("meshbroker")


class Logins:
    """What all logins share."""

    def __init__(self, broker: Broker) -> None:
        self.checks = PasswordChecks(broker.clock, Users(broker.settings, broker.random.randbytes(32)))

    @property
    def users(self) -> Users:
        return self.checks.users

    def configure(self, settings: Settings) -> list[Access]:
        """Follow the settings' users. Returns the rights that changed or were revoked."""
        earlier = self.users
        self.checks.users = Users(settings, earlier.key)
        return self.users.succeed(earlier)


def mechanisms(connection: "Connection") -> list[str]:
    return ["PLAIN", "AMQPLAIN", "EXTERNAL"] if connection.certificate_name else ["PLAIN", "AMQPLAIN"]


class Login(Applicant):
    """One connection's attempt. It ends by telling the handshake, or by closing the connection."""

    def __init__(self, connection: "Connection", mechanism: str) -> None:
        self._connection = connection
        self._mechanism = mechanism
        self._name = ""
        self._admitted_by = connection.logins.users

    def begin(self, response: bytes) -> None:
        if self._mechanism == "EXTERNAL":
            self._by_certificate()
        elif self._mechanism == "PLAIN":
            self._by_password(_read_plain(response))
        elif self._mechanism == "AMQPLAIN":
            self._by_password(_read_amqplain(response))
        else:
            offered = " or ".join(mechanisms(self._connection))
            raise AmqpError(
                Code.ACCESS_REFUSED, f"the login mechanism {self._mechanism} is not supported; use {offered}"
            )

    def is_waiting(self) -> bool:
        return not self._connection.finished and not self._connection.handshake.abandoned

    def admit(self, user: User) -> None:
        self._name = user.name
        self._admitted_by = self._connection.logins.users
        self._connection.handshake.logged_in(user.name)

    def confirm(self) -> None:
        """At connection.open, which a client can put off until after a reload."""
        if not self._connection.logins.users.agrees_with(self._admitted_by, self._name):
            raise self._refusal(f"user {self._name!r} was removed or given another password meanwhile")

    def refuse(self) -> None:
        if self._name in self._connection.logins.users.by_name:
            self._refuse(f"wrong password for user {self._name!r}")
        else:
            # The name is left out, as it may be a password in the wrong place.
            self._refuse("no user has that name")

    def turn_away(self) -> None:
        error = AmqpError(Code.RESOURCE_ERROR, "too many logins are waiting; try again")
        self._connection.close(error, m.ConnectionStartOk.ID)

    def _by_certificate(self) -> None:
        name = self._connection.certificate_name
        users = self._connection.logins.users
        if not name:
            self._refuse("EXTERNAL needs a client certificate with one common name")
        elif users.only_guest or name not in users.by_name:
            self._refuse(f"no user has the certificate's common name, {name!r}")
        else:
            self.admit(users.by_name[name])

    def _by_password(self, credentials: tuple[str, bytes] | None) -> None:
        connection = self._connection
        logins = connection.logins
        if credentials is None:
            self._refuse(f"its {self._mechanism} response is malformed")
        elif logins.users.only_guest and not connection.from_loopback:
            self._refuse("guest may log in from loopback only")
        else:
            self._name, password = credentials
            host = connection.address.rpartition(":")[0]
            logins.checks.submit(host, self._name, password, self)

    def _refuse(self, cause: str) -> None:
        self._connection.close(self._refusal(cause), m.ConnectionStartOk.ID)

    def _refusal(self, cause: str) -> AmqpError:
        """Only the log says why."""
        log.warning("refused a login from %s: %s", self._connection.address, cause)
        text = (
            f"Login was refused using authentication mechanism {self._mechanism}. "
            "For details see the broker logfile."
        )
        return AmqpError(Code.ACCESS_REFUSED, text)


def _read_plain(response: bytes) -> tuple[str, bytes] | None:
    parts = response.split(b"\0")
    return (to_text(parts[1]), parts[2]) if len(parts) == 3 else None


def _read_amqplain(response: bytes) -> tuple[str, bytes] | None:
    """The response is a field table without its length."""
    try:
        table = decode_table(sized(response))
    except AmqpError:
        return None
    name, password = table.get("LOGIN"), table.get("PASSWORD")
    return (name, to_bytes(password)) if isinstance(name, str) and isinstance(password, str) else None
