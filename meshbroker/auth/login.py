"""SASL logins."""

from collections.abc import Callable

from meshbroker.auth.pacing import Applicant
from meshbroker.auth.password_checks import TOO_MANY_LOGINS, PasswordChecks
from meshbroker.auth.users import same_credential
from meshbroker.config.sharing import GUEST
from meshbroker.log import log
from meshbroker.wire.endpoint import Accepted
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import sized, to_bytes, to_text
from meshbroker.wire.values.tables import decode_table


def mechanisms(endpoint: Accepted) -> list[str]:
    return ["PLAIN", "AMQPLAIN", "EXTERNAL"] if endpoint.certificate_name else ["PLAIN", "AMQPLAIN"]


class Login:
    """One connection's attempt. `done` gets None, or the error to close the connection with."""

    def __init__(
        self, checks: PasswordChecks, endpoint: Accepted, done: Callable[[AmqpError | None], None]
    ) -> None:
        self.user = ""
        self.mechanism = ""
        self.applicant = Applicant(self._answered)
        self._digest = b""  # of the password, for a login with one
        self._checks = checks
        self._endpoint = endpoint
        self._done = done

    def begin(self, mechanism: str, response: bytes) -> None:
        self.mechanism = mechanism
        if self.mechanism == "EXTERNAL":
            self._by_certificate()
        elif self.mechanism == "PLAIN":
            self._by_password(_read_plain(response))
        elif self.mechanism == "AMQPLAIN":
            self._by_password(_read_amqplain(response))
        else:
            offered = " or ".join(mechanisms(self._endpoint))
            raise AmqpError(
                Code.ACCESS_REFUSED, f"the login mechanism {self.mechanism} is not supported; use {offered}"
            )

    def begin_anonymous(self, name: str) -> None:
        """As the user that the settings name for this."""
        self.mechanism = "ANONYMOUS"
        users = self._checks.users
        if objection := users.objection_to_host(name, self._endpoint.from_loopback):
            self._refuse(objection)
        else:
            self.user = name
            self.applicant.answer(users.by_name[name])

    def _answered(self) -> None:
        if not self.applicant.checked:
            self._done(AmqpError(Code.RESOURCE_ERROR, TOO_MANY_LOGINS))
        elif self.applicant.user is None:
            self._refuse(self._checks.users.why_refused(self.user))
        else:
            self._done(None)

    def confirm(self) -> None:
        """On opening a virtual host, which a client can put off until after a reload."""
        users = self._checks.users
        if self._digest and users.recognise(self.user, self._digest):
            return  # a rotation leaves one of the two passwords as it was
        if not same_credential(users.by_name.get(self.user), self.applicant.user):
            raise self._refusal(f"user {self.user!r} was removed or given another password meanwhile")

    def _by_certificate(self) -> None:
        name = self._endpoint.certificate_name
        users = self._checks.users
        if not name:
            self._refuse("EXTERNAL needs a client certificate with one common name")
        elif (users.is_open and name == GUEST) or name not in users.by_name:
            self._refuse(f"no user has the certificate's common name, {name!r}")
        elif objection := users.objection_to_host(name, self._endpoint.from_loopback):
            self._refuse(objection)
        else:
            self.user = name
            self.applicant.answer(users.by_name[name])

    def _by_password(self, credentials: tuple[str, bytes] | None) -> None:
        if credentials is None:
            self._refuse(f"its {self.mechanism} response is malformed")
        elif objection := self._checks.users.objection_to_host(credentials[0], self._endpoint.from_loopback):
            self._refuse(objection)
        else:
            self.user, password = credentials
            self._digest = self._checks.users.digest(self.user, password)
            self._checks.submit(
                self._endpoint.address.rpartition(":")[0], self.user, password, self.applicant
            )

    def _refuse(self, cause: str) -> None:
        self._done(self._refusal(cause))

    def _refusal(self, cause: str) -> AmqpError:
        """Only the log says why."""
        log.warning("refused a login from %s: %s", self._endpoint.address, cause)
        text = (
            f"Login was refused using authentication mechanism {self.mechanism}. "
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
