"""A throwaway mesh."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from meshbroker.testing.lifetime import Lifetime
from meshbroker.testing.node import Config, Node, merged


class Mesh(Lifetime):
    """Nodes that each have all the others as upstreams.

    `config` is for every node, and `configs` adds to it by name. `upstream` holds the keys of every link,
    and `upstreams` adds to it by borrower and home; there, None means no link.
    """

    def __init__(
        self,
        *names: str,
        config: Config | None = None,
        configs: Mapping[str, Config] | None = None,
        upstream: Config | None = None,
        upstreams: Mapping[tuple[str, str], Config | None] | None = None,
    ) -> None:
        configs, upstreams = configs or {}, upstreams or {}
        if not names or len(set(names)) < len(names):
            raise ValueError('give each node a name of its own, as in Mesh("eu", "us")')
        if strangers := {*configs, *(name for pair in upstreams for name in pair)} - set(names):
            raise ValueError(f"the mesh has no node named {min(strangers)!r}")
        self._nodes = {name: Node(name, merged(config or {}, configs.get(name, {}))) for name in names}
        for borrower in self:
            for home in self:
                own = upstreams.get((borrower.name, home.name), {})
                if home is not borrower and own is not None:
                    link = {"name": home.name, "url": home.url, "queues": ["#"], **(upstream or {}), **own}
                    borrower.config = merged(borrower.config, {"upstreams": [link]})

    def __getitem__(self, name: str) -> Node:
        return self._nodes[name]

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    def start(self) -> None:
        """Returns once every link is up, too."""
        for node in self:
            node.listen()  # a link that is refused would pause before it dials again
        for node in self:
            node.start()
        self.wait_for_links()

    def stop(self) -> None:
        for node in self:
            node.stop()

    def close(self) -> None:
        with ExitStack() as stack:
            for node in self:
                stack.callback(node.close)
            for node in self:
                node.pause_links()

    def links_down(self) -> list[str]:
        """Links to and from a stopped node do not count."""
        stopped = frozenset(node.name for node in self if not node.running)
        return [line for node in self if node.running for line in node.links_down(stopped)]
