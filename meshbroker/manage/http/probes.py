"""Checks for supervisors and load balancers. They need no login and no node, and tell nothing else."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from meshbroker.manage.http.replies import reply


def probes(is_ready: Callable[[], bool]) -> list[Route]:
    async def health(request: Request) -> Response:
        return reply({"status": "ok"})

    async def ready(request: Request) -> Response:
        return reply({"status": "ok"}) if is_ready() else reply({"status": "not ready"}, 503)

    return [Route("/health", health), Route("/ready", ready)]
