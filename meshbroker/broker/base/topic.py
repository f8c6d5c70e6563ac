"""Topic patterns: words between dots, where `*` is one word and `#` any number of them."""

from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


def _words(text: str) -> list[str]:
    return text.split(".") if text else []


class _Node(Generic[T]):
    def __init__(self, repeats: bool) -> None:
        self.repeats = repeats  # reached by a `#`
        self.children: dict[str, _Node[T]] = {}
        self.values: dict[T, None] = {}
        self.visit = 0


class TopicTree(Generic[T]):
    """Matches by advancing all live positions at once, so no pattern takes exponential time."""

    def __init__(self) -> None:
        self._root: _Node[T] = _Node(False)
        self._visit = 0

    def add(self, pattern: str, value: T) -> None:
        node = self._root
        for word in _words(pattern):
            if word not in node.children:
                node.children[word] = _Node(word == "#")
            node = node.children[word]
        node.values[value] = None

    def remove(self, pattern: str, value: T) -> None:
        words = _words(pattern)
        path = [self._root]
        for word in words:
            path.append(path[-1].children[word])
        del path[-1].values[value]
        while words and not path[-1].values and not path[-1].children:
            path.pop()
            del path[-1].children[words.pop()]

    def match(self, key: str) -> list[T]:
        self._visit += 1
        nodes: list[_Node[T]] = []
        self._reach(self._root, nodes)
        for word in _words(key):
            self._visit += 1
            reached: list[_Node[T]] = []
            for node in nodes:
                if node.repeats:
                    self._reach(node, reached)
                self._reach(node.children.get(word), reached)
                self._reach(node.children.get("*"), reached)
            nodes = reached
        return [value for node in nodes for value in node.values]

    def _reach(self, node: _Node[T] | None, reached: list[_Node[T]]) -> None:
        while node is not None and node.visit != self._visit:
            node.visit = self._visit
            reached.append(node)
            node = node.children.get("#")  # which may match no word at all


class Patterns:
    """A list of patterns from the configuration."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._tree: TopicTree[str] = TopicTree()
        for pattern in patterns:
            self._tree.add(pattern, pattern)

    def matches(self, name: str) -> bool:
        return len(self._tree.match(name)) > 0
