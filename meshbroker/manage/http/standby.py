"""All that a standby answers over HTTP. It needs no login."""

from collections.abc import Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from meshbroker.manage.http.replies import reply


def build_standby_app(reason: Callable[[], str]) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        if scope["path"] == "/health":
            response = reply({"status": "ok"})
        elif scope["path"] == "/ready":
            response = reply({"status": "standby"}, 503)
        else:
            response = reply({"error": "standby", "reason": f"this process is a standby: {reason()}"}, 503)
        response.headers["cache-control"] = "no-store"
        await response(scope, receive, send)

    return app
