"""Signing in to the console, and out."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.backend.sessions import SESSION_S
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import reply
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.logins import SESSION_KEY, Caller, cookie_name, session_secrets, session_user

_PATH = "/api/session"
_COOKIE_PATH = "/api"


async def _show(request: Request) -> Response:
    """Needs no login, as the sign-in form names the node."""
    backend: Backend = request.app.state.backend
    row = None
    if user := session_user(request, backend):
        vhosts = sorted(filter(Caller(user).sees, backend.vhosts))
        row = {"name": user.name, "tags": user.tags, "vhosts": vhosts}
    only_guest = backend.password_checks.users.only_guest
    return reply({"node": backend.context.name, "only_guest": only_guest, "user": row})


async def _sign_in(call: Call) -> Response:
    request, backend, user = call.request, call.backend, call.caller.user
    if user is None or SESSION_KEY in request.headers:  # or a session could renew itself for ever
        raise ApiError(400, "sign in with a user's name and password")
    cookie, key = backend.sessions.open(user, backend.now())
    response = reply({"key": key})
    # Behind a proxy that ends TLS, only the origin tells.
    secure = call.context.settings.http.certificate_file or request.headers.get("origin", "")[:6] == "https:"
    response.set_cookie(
        cookie_name(request, backend),
        cookie,
        max_age=SESSION_S,
        path=_COOKIE_PATH,
        secure=bool(secure),
        httponly=True,
        samesite="strict",
    )
    return response


async def _sign_out(request: Request) -> Response:
    """Needs no tag, so that a user who has lost them all can still leave."""
    backend: Backend = request.app.state.backend
    response = Response(status_code=204)
    if session_user(request, backend):
        backend.sessions.end(*session_secrets(request, backend))
        response.delete_cookie(cookie_name(request, backend), _COOKIE_PATH)
    return response


ROUTES = [
    Route(_PATH, _show, methods=["GET"]),
    route("POST", _PATH, _sign_in),
    Route(_PATH, _sign_out, methods=["DELETE"]),
]
