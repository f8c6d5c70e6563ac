"""The ASGI application."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from meshbroker.manage.api import (
    bindings,
    checks,
    connections,
    definitions,
    drain,
    exchanges,
    features,
    federation_links,
    finding,
    getting,
    importing,
    maintenance,
    mesh,
    metrics,
    moves,
    neighbours,
    nodes,
    overview,
    parameters,
    policies,
    publishing,
    queues,
    regions,
    retirement,
    session,
    users,
    vhosts,
)
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.explain import queue as explain
from meshbroker.manage.http.errors import ApiError, from_amqp
from meshbroker.manage.http.guard import Guard
from meshbroker.manage.http.replies import refusal, reply
from meshbroker.store.interface import SessionLost
from meshbroker.wire.values.errors import AmqpError

_CONSOLE = Path(__file__).with_name("console")
_PARTS = (
    queues,
    mesh,
    regions,
    finding,
    explain,
    overview,
    nodes,
    checks,
    features,
    parameters,
    metrics,
    neighbours,
    publishing,
    getting,
    exchanges,
    bindings,
    connections,
    federation_links,
    definitions,
    session,
    importing,
    vhosts,
    users,
    policies,
    maintenance,
    moves,
    drain,
    retirement,
)


def build_app(backend: Backend) -> ASGIApp:
    app = Starlette(
        routes=[
            Route("/health", _health),
            Route("/ready", _ready),
            *(route for part in _PARTS for route in part.ROUTES),
            Route("/", _index),
            Mount("/console", StaticFiles(directory=_CONSOLE, html=True)),
        ],
        exception_handlers=dict.fromkeys(
            (ApiError, AmqpError, HTTPException, SessionLost, Exception), _refuse
        ),
    )
    app.router.redirect_slashes = False
    app.state.backend = backend
    return Guard(app, lambda: backend.context.settings)


async def _health(request: Request) -> Response:
    """For supervisors and load balancers, as `_ready` is. They need no login, and tell nothing else."""
    return reply({"status": "ok"})


async def _ready(request: Request) -> Response:
    """An alarm leaves a node ready: only its consumers can clear it."""
    backend: Backend = request.app.state.backend
    if backend.context.draining:
        return reply({"status": "draining"}, 503)
    return reply({"status": "not ready"}, 503) if backend.context.stopping else reply({"status": "ok"})


async def _index(request: Request) -> Response:
    return FileResponse(_CONSOLE / "index.html")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, AmqpError):
        error = from_amqp(error)
    elif isinstance(error, HTTPException):
        error = ApiError(error.status_code, error.detail)
    elif isinstance(error, SessionLost):
        error = ApiError(503, "this process no longer leads")
    if not isinstance(error, ApiError):
        error = ApiError(500, "see the node's log")
    return refusal(error, request.headers)
