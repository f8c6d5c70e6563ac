from contextlib import ExitStack

import pytest

from tests.support.mesh import Mesh
from tests.support.proton import Client


@pytest.fixture(scope="session")
def shared_node(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("shared")) as mesh:
        yield mesh.node("shared").serve_http()


@pytest.fixture
def connect():
    """Makes Proton clients of a node, or of a port."""
    with ExitStack() as clients:
        yield lambda node, *login, **options: clients.enter_context(
            Client(getattr(node, "port", node), *login, **options)
        )


@pytest.fixture
def client(node, connect):
    return connect(node)
