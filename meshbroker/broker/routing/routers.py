"""The built-in exchange types."""

from collections.abc import Callable, Iterable
from typing import Final

from meshbroker.broker.base.message import Message
from meshbroker.broker.base.topic import TopicTree
from meshbroker.broker.routing.exchange import Binding, Exchange, Router
from meshbroker.wire.values.errors import Refusal
from meshbroker.wire.values.tables import Table, fingerprint


class DirectRouter(Router):
    def __init__(self, arguments: Table) -> None:
        self._by_key: dict[str, dict[Binding, None]] = {}

    def add(self, binding: Binding) -> None:
        self._by_key.setdefault(binding.key, {})[binding] = None

    def remove(self, binding: Binding) -> None:
        bindings = self._by_key[binding.key]
        del bindings[binding]
        if not bindings:
            del self._by_key[binding.key]

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        return self._by_key.get(key, ())


class FanoutRouter(Router):
    def __init__(self, arguments: Table) -> None:
        self._bindings: dict[Binding, None] = {}

    def add(self, binding: Binding) -> None:
        self._bindings[binding] = None

    def remove(self, binding: Binding) -> None:
        del self._bindings[binding]

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        return self._bindings


class TopicRouter(Router):
    def __init__(self, arguments: Table) -> None:
        self._tree: TopicTree[Binding] = TopicTree()

    def add(self, binding: Binding) -> None:
        self._tree.add(binding.key, binding)

    def remove(self, binding: Binding) -> None:
        self._tree.remove(binding.key, binding)

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        return self._tree.match(key)


class _HeaderTest:
    def __init__(self, arguments: Table) -> None:
        mode = arguments.get("x-match", "all")
        if mode not in ("all", "any", "all-with-x", "any-with-x"):
            raise Refusal(f"invalid x-match {mode!r}; expected all, any, all-with-x or any-with-x")
        self._any = str(mode).startswith("any")
        with_x = str(mode).endswith("-with-x")
        self._wanted = {
            name: value
            for name, value in arguments.items()
            if not name.startswith("x-") or (with_x and name not in ("x-match", "x-bound-from"))
        }

    def passes(self, headers: Table) -> bool:
        for name, wanted in self._wanted.items():
            # A void argument asks only that the header is there.
            if (name in headers and (wanted is None or _same(wanted, headers[name]))) == self._any:
                return self._any
        return not self._any


def _same(one: object, other: object) -> bool:
    if isinstance(one, dict | list):
        return fingerprint(one) == fingerprint(other)
    if isinstance(one, bytes | str) and isinstance(other, bytes | str) and type(one) is not type(other):
        return fingerprint(one)[1:] == fingerprint(other)[1:]  # the same bytes under another tag
    return one == other and isinstance(one, bool) == isinstance(other, bool)


class HeadersRouter(Router):
    def __init__(self, arguments: Table) -> None:
        self._tests: dict[Binding, _HeaderTest] = {}

    def add(self, binding: Binding) -> None:
        self._tests[binding] = _HeaderTest(binding.arguments)

    def remove(self, binding: Binding) -> None:
        del self._tests[binding]

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        headers = message.headers()
        return [binding for binding, test in self._tests.items() if test.passes(headers)]


class RabbitFederationRouter(FanoutRouter):
    """What RabbitMQ's federation plugin declares at its upstream: a fanout that ends loops."""

    def __init__(self, arguments: Table) -> None:
        super().__init__(arguments)
        max_hops = arguments.get("x-max-hops")
        self._max_hops = max_hops if isinstance(max_hops, int) else 1
        self._downstream = arguments.get("x-downstream-name")

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        if message.last_hop or has_travelled(message, self._max_hops, self._downstream):
            return ()
        return super().route(key, message)


def has_travelled(message: Message, max_hops: int, cluster_name: object) -> bool:
    """Whether the plugin's header says that the message has used up its hops, or has been to a cluster."""
    hops = message.headers().get("x-received-from") if b"x-received-from" in message.properties else None
    if not isinstance(hops, list):
        return False
    names = [hop.get("cluster-name") for hop in hops if isinstance(hop, dict)]
    return len(hops) >= max_hops or (cluster_name is not None and cluster_name in names)


RABBIT_FEDERATION_TYPE: Final = "x-federation-upstream"


def is_rabbit_federation(destination: object) -> bool:
    """Whether it is an exchange by which RabbitMQ's federation plugin takes its copies."""
    return isinstance(destination, Exchange) and destination.spec.kind == RABBIT_FEDERATION_TYPE


ROUTERS: Final[dict[str, Callable[[Table], Router]]] = {
    "direct": DirectRouter,
    "fanout": FanoutRouter,
    "topic": TopicRouter,
    "headers": HeadersRouter,
    RABBIT_FEDERATION_TYPE: RabbitFederationRouter,
}
