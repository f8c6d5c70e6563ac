"""Who is calling, and what that user may see and do."""

import base64
import hmac
import re

from starlette.requests import Request

from meshbroker.auth.access import Access
from meshbroker.auth.pacing import Applicant
from meshbroker.auth.password_checks import TOO_MANY_LOGINS
from meshbroker.auth.users import User, Users
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.addresses import is_loopback
from meshbroker.config.users import PermissionSettings
from meshbroker.log import log
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.http.errors import ApiError, Denied
from meshbroker.manage.http.waiting import Event, wait
from meshbroker.operations.actor import Actor
from meshbroker.wire.values.errors import Code
from meshbroker.wire.values.scalars import to_text

MANAGEMENT = "management"
POLICYMAKER = "policymaker"
MONITORING = "monitoring"
ADMINISTRATOR = "administrator"
_GIVEN_BY = {
    MANAGEMENT: (MANAGEMENT, POLICYMAKER, MONITORING, ADMINISTRATOR),
    POLICYMAKER: (POLICYMAKER, ADMINISTRATOR),
    MONITORING: (MONITORING, ADMINISTRATOR),
    ADMINISTRATOR: (ADMINISTRATOR,),
}

TOKEN_ONLY = "token_only"  # in a connection's state
SESSION_KEY = "meshbroker-session-key"  # a header


class Caller:
    """With no `user`, the holder of the node's token, who may do everything."""

    def __init__(self, user: User | None) -> None:
        self.name = "(token)" if user is None else user.name
        self.tags = (ADMINISTRATOR,) if user is None else user.tags
        self.user = user

    def confirm(self, users: Users) -> None:
        """Once the body has come, which a client can put off until after a reload."""
        before, now = self.user, users.by_name.get(self.name)
        if before and (now is None or (now.credential, now.tags) != (before.credential, before.tags)):
            raise ApiError(401, f"user '{self.name}' was changed during this request; log in again")
        self.user = before and now

    def is_at_least(self, tag: str) -> bool:
        return any(each in self.tags for each in _GIVEN_BY[tag])

    def require(self, tag: str) -> None:
        if not self.is_at_least(tag):
            raise Denied(f"user '{self.name}' needs the tag {tag} for this")

    def sees(self, vhost: str) -> bool:
        return self.user is None or vhost in self.user.access or self.is_at_least(MONITORING)

    def actor(self, vhost: VirtualHost) -> Actor:
        if self.user is None:
            return self.administrator(vhost)
        return Actor(vhost, self.user.access_to(vhost.name, Code.ACCESS_REFUSED))

    def administrator(self, vhost: VirtualHost) -> Actor:
        everything = PermissionSettings(vhost.name, ".*", ".*", ".*")
        return Actor(vhost, Access(self.name, everything, ("administrator", "impersonator")))


async def log_in(request: Request, backend: Backend) -> Caller:
    # First, or a password that the browser has kept for /metrics would outlast a sign-out.
    if SESSION_KEY in request.headers:
        if user := session_user(request, backend):
            return Caller(user)
        raise ApiError(401, "the session has ended; sign in again")
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        if hmac.compare_digest(credentials.strip().encode(), backend.token.encode()):
            return Caller(None)
        raise ApiError(401, "that is not the token of this run of the node")
    if _takes_only_the_token(request):
        raise ApiError(401, "this port takes only the node's token; log in at http.listen")
    if scheme.lower() != "basic":
        raise ApiError(401, "log in with a user's name and password")
    try:
        name, _, password = base64.b64decode(credentials).partition(b":")
    except ValueError:
        raise ApiError(401, "the Authorization header is not base64") from None
    return Caller(await _check(backend, _host(request), to_text(name), password))


def cookie_name(request: Request, backend: Backend) -> str:
    """Cookies ignore ports, and nodes may share a host, and even a name."""
    port = re.search(r":(\d{1,5})$", request.headers.get("host", ""))
    node = re.sub(r"[^A-Za-z0-9.-]", "_", backend.context.name)
    return f"meshbroker-{node}-{port[1]}" if port else f"meshbroker-{node}"


def session_secrets(request: Request, backend: Backend) -> tuple[str, str]:
    return request.cookies.get(cookie_name(request, backend), ""), request.headers.get(SESSION_KEY, "")


def session_user(request: Request, backend: Backend) -> User | None:
    users = backend.password_checks.users
    if _takes_only_the_token(request):
        return None
    user = backend.sessions.user_of(*session_secrets(request, backend), users, backend.now())
    return None if user is None or users.objection_to_host(user.name, is_loopback(_host(request))) else user


def _takes_only_the_token(request: Request) -> bool:
    return bool(request.scope.get("state", {}).get(TOKEN_ONLY))


def _host(request: Request) -> str:
    return request.client.host if request.client else "0.0.0.0"


async def _check(backend: Backend, host: str, name: str, password: bytes) -> User:
    checks = backend.password_checks
    if objection := checks.users.objection_to_host(name, is_loopback(host)):
        raise _refusal(host, objection)
    answered = Event()
    attempt = Applicant(answered.set)
    try:
        backend.turn(lambda: checks.submit(host, name, password, attempt))
        await wait(answered, backend.context.limits.handshake_s)
    finally:
        attempt.waiting = False
    if not attempt.checked:
        raise ApiError(503, TOO_MANY_LOGINS)
    if attempt.user is None:
        raise _refusal(host, checks.users.why_refused(name))
    if checks.users.by_name.get(name) is not attempt.user:  # reloaded since the answer
        return await _check(backend, host, name, password)
    return attempt.user


def _refusal(host: str, cause: str) -> ApiError:
    """Only the log says why."""
    log.warning("refused an HTTP login from %s: %s", host, cause)
    return ApiError(401, "the login was refused; the node's log says why")
