"""Fixtures for pytest. Every test run loads this file, so it imports no broker until a test asks for one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from meshbroker.testing import Mesh, Node


@pytest.fixture
def meshbroker_config() -> dict[str, Any]:
    """The config of meshbroker_node and of meshbroker_mesh's nodes. Override it."""
    return {}


@pytest.fixture
def meshbroker_node(meshbroker_config: dict[str, Any]) -> Iterator["Node"]:
    """A new, running node; connect to its url."""
    from meshbroker.testing import Node

    with Node(config=meshbroker_config) as node:
        yield node


@pytest.fixture
def meshbroker_mesh(meshbroker_config: dict[str, Any]) -> Iterator[Callable[..., "Mesh"]]:
    """Call it with the nodes' names, to get a running mesh that ends with the test."""
    from meshbroker.testing import Mesh

    with ExitStack() as stack:

        def start(*names: str, **options: Any) -> Mesh:
            options.setdefault("config", meshbroker_config)
            return stack.enter_context(Mesh(*names, **options))

        yield start
