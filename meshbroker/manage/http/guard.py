"""What every request passes first: the checks that keep other sites' pages out."""

import ipaddress
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from meshbroker.config.settings import Settings
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import refusal
from meshbroker.manage.http.waiting import within

_DRAIN_S = 10.0
_PROBES = ("/health", "/ready")
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class Guard:
    def __init__(self, app: ASGIApp, settings: Callable[[], Settings]) -> None:
        self._app = app
        self._settings = settings
        self._machine = socket.gethostname()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        # Routes match the path as it was sent, or %2F in a name would split it.
        path = scope["raw_path"].decode("ascii")
        scope["path"] = path.removesuffix("/") if path.startswith("/api/") else path
        unread = True

        async def take() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def give(message: Message) -> None:
            if message["type"] == "http.response.start":
                with within(_DRAIN_S):  # most clients read no refusal until they have sent everything
                    while unread and message["status"] >= 400:
                        await take()
                message = {**message, "headers": [*message["headers"], *_HEADERS]}
            await send(message)

        headers = Headers(scope=scope)
        try:
            if path not in _PROBES:
                self._check(scope["method"], path, headers)
        except ApiError as error:
            await refusal(error, headers)(scope, take, give)
        else:
            await self._app(scope, take, give)

    def _check(self, method: str, path: str, headers: Headers) -> None:
        settings = self._settings()
        reads = method in ("GET", "HEAD")
        host = headers.get("host", "").lower()
        name = _host_name(f"//{host}")
        # A page can point its own name at this address, and with no users it knows the password too.
        if not (reads and not settings.is_open) and not self._is_own(name, settings):
            raise ApiError(403, f"this node is not known as {name!r}; add that name to http.hosts")
        if reads:
            return
        origin = headers.get("origin", f"//{host}").lower()
        listed = _host_name(origin) in map(str.lower, settings.http.hosts)
        if origin.partition("//")[2] != host and not listed:
            raise ApiError(403, "a page of another site may change nothing here")
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        is_upload = media_type == "multipart/form-data" and path.startswith("/api/definitions")
        is_bare = not media_type and "origin" not in headers  # a page can leave out either, but not both
        if method == "POST" and media_type != "application/json" and not is_upload and not is_bare:
            raise ApiError(415, "send Content-Type: application/json")

    def _is_own(self, name: str, settings: Settings) -> bool:
        try:
            ipaddress.ip_address(name)
        except ValueError:
            http = settings.http
            own = ("localhost", self._machine, settings.node.name, http.address.host, *http.hosts)
            return name in map(str.lower, own)
        return True


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
