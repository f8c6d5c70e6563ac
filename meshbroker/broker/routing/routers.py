"""The built-in exchange types."""

from collections.abc import Callable, Iterable
from typing import Final

from meshbroker.broker.base.message import Message
from meshbroker.broker.base.topic import TopicTree
from meshbroker.broker.routing.exchange import Binding, Exchange, Router
from meshbroker.wire.values.errors import Refusal
from meshbroker.wire.values.scalars import to_bytes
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


# A header's name, and its value as `_comparable` gives it. None asks only that the header is there.
_Condition = tuple[str, object]


def _comparable(value: object) -> object:
    """Equal for values that match: 1 is 1.0 but not True, and text is its bytes, except when nested."""
    if isinstance(value, str):
        return b"S" + to_bytes(value)
    if isinstance(value, bytes):
        return b"S" + value
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    return fingerprint(value)


def _paths(arguments: Table) -> list[list[_Condition]]:
    """A binding matches a message that meets every condition on one of these."""
    mode = arguments.get("x-match", "all")
    if mode not in ("all", "any", "all-with-x", "any-with-x"):
        raise Refusal(f"invalid x-match {mode!r}; expected all, any, all-with-x or any-with-x")
    with_x = str(mode).endswith("-with-x")
    conditions: list[_Condition] = [
        (name, _comparable(arguments[name]))
        for name in sorted(arguments)
        if not name.startswith("x-") or (with_x and name not in ("x-match", "x-bound-from"))
    ]
    return [[each] for each in conditions] if str(mode).startswith("any") else [conditions]


class _Branch:
    def __init__(self) -> None:
        self.children: dict[_Condition, _Branch] = {}
        self.bindings: dict[Binding, int] = {}  # those whose path ends here, and the number of each


class HeadersRouter(Router):
    """A tree of conditions. A message enters only the branches whose conditions it meets."""

    def __init__(self, arguments: Table) -> None:
        self._root = _Branch()
        self._paths: dict[Binding, list[list[_Condition]]] = {}
        self._added = 0

    def add(self, binding: Binding) -> None:
        paths = self._paths[binding] = _paths(binding.arguments)
        self._added += 1
        for path in paths:
            branch = self._root
            for condition in path:
                if condition not in branch.children:
                    branch.children[condition] = _Branch()
                branch = branch.children[condition]
            branch.bindings[binding] = self._added

    def remove(self, binding: Binding) -> None:
        for path in self._paths.pop(binding):
            branches = [self._root]
            for condition in path:
                branches.append(branches[-1].children[condition])
            del branches[-1].bindings[binding]
            for condition in reversed(path):
                branch = branches.pop()
                if branch.bindings or branch.children:
                    break
                del branches[-1].children[condition]

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        met: set[_Condition] = set()
        for name, value in message.headers().items():
            met.add((name, None))
            met.add((name, _comparable(value)))
        found: dict[Binding, int] = {}
        waiting = [self._root]
        while waiting:
            branch = waiting.pop()
            found.update(branch.bindings)
            children = branch.children
            if len(children) <= len(met):
                for condition, child in children.items():
                    if condition in met:
                        waiting.append(child)
            else:
                for condition in met:
                    if condition in children:
                        waiting.append(children[condition])
        return sorted(found, key=found.__getitem__)  # in the order of binding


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
