"""One request from a user who has logged in, and the routes that lead to its handler."""

from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import parse_qsl, unquote

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Exchange
from meshbroker.broker.vhost import VirtualHost
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.http.waiting import within
from meshbroker.manage.requests.logins import MANAGEMENT, Caller, log_in
from meshbroker.operations.actor import Actor, Done
from meshbroker.wire.values.scalars import to_text

SMALL_BODY_BYTES = 256 << 10
_BODY_WAIT_S = 60.0
_MOST_QUOTES = 1 << 16  # more than a message's headers can need


class Call:
    def __init__(self, request: Request, backend: Backend, caller: Caller) -> None:
        self.request = request
        self.backend = backend
        self.context = backend.context
        self.caller = caller
        self.path = Fields(
            {key: unquote(raw, errors="surrogateescape") for key, raw in request.path_params.items()}
        )
        self.query = Fields(dict(parse_qsl(to_text(request.scope["query_string"]), errors="surrogateescape")))

    def vhost(self) -> VirtualHost:
        name = self.path.name("vhost")
        if name not in self.backend.vhosts or not self.caller.sees(name):
            raise ApiError(404, f"no vhost '{name}' that user '{self.caller.name}' may use")
        return self.backend.vhosts[name]

    def vhosts(self) -> list[VirtualHost]:
        """The one in the path, or else all that the caller may see."""
        if self.path.has("vhost"):
            return [self.vhost()]
        return [vhost for name, vhost in sorted(self.backend.vhosts.items()) if self.caller.sees(name)]

    def queue(self) -> Queue:
        return self.vhost().queue(self.path.name("queue"))

    def exchange_name(self, key: str = "exchange") -> str:
        name = self.path.name(key, "")
        return "" if name == "amq.default" else name

    def exchange(self, key: str = "exchange") -> Exchange:
        return self.vhost().exchange(self.exchange_name(key))

    def actor(self) -> Actor:
        return self.caller.actor(self.vhost())

    async def operate(self, operation: Callable[..., Done], *arguments: object) -> Done:
        """Run one as the caller, and wait for its commit."""
        done = await self.backend.patient_turn(partial(operation, self.actor(), *arguments))
        await self.backend.committed(done.ticket)
        return done

    async def body(self, most_bytes: int = SMALL_BODY_BYTES, mostly_text: bool = False) -> Fields:
        """With `mostly_text`, only strings may make it large."""
        body = await self.raw_body(most_bytes)
        if mostly_text and not _is_mostly_text(body):
            raise ApiError(413, "apart from its strings, the body is too large, or not UTF-8")
        return Fields.parse(body)

    async def raw_body(self, most_bytes: int) -> bytearray:
        body = bytearray()
        with within(_BODY_WAIT_S):
            while (message := await self.request.receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > most_bytes:
                    raise ApiError(413, f"the body is larger than {most_bytes} bytes")
                self.backend.bodies.hold(self.request, len(body), self.context.limits.memory_bytes // 4)
                if not message.get("more_body"):
                    self.caller.confirm(self.backend.password_checks.users)
                    return body
        raise ApiError(408, f"the whole body did not arrive within {_BODY_WAIT_S:g} s")


def _is_mostly_text(body: bytearray) -> bool:
    """Parsed, a long run of [] takes over twenty times its size, and holds up the node."""
    if len(body) <= SMALL_BODY_BYTES:
        return True
    if b"\0" in body:  # json would take it for UTF-16 or UTF-32
        return False
    parts = body.replace(b"\\\\", b"__").replace(b'\\"', b"__").split(b'"', _MOST_QUOTES)
    return len(parts) <= _MOST_QUOTES and sum(map(len, parts[::2])) <= SMALL_BODY_BYTES


Handler = Callable[[Call], Awaitable[Response]]


def route(method: str, path: str, handler: Handler, tag: str = MANAGEMENT) -> Route:
    async def endpoint(request: Request) -> Response:
        backend: Backend = request.app.state.backend
        caller = await log_in(request, backend)
        caller.require(tag)
        backend.now()
        try:
            return await handler(Call(request, backend, caller))
        except ApiError as error:
            # Its traceback holds the body, and a refusal waits until the client has sent the rest.
            raise error.with_traceback(None) from None
        finally:
            backend.bodies.release(request)

    return Route(path, endpoint, methods=[method])
