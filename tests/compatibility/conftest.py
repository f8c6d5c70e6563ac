import pytest

from tests.compatibility.neighbour import Neighbour
from tests.e2e.conftest import mesh, name, node, shared_node
from tests.support.rabbitmq import running_rabbitmq

__all__ = ["mesh", "name", "node", "rabbit", "rabbitmq", "shared_node"]


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    plugins = ("rabbitmq_federation", "rabbitmq_management")
    with running_rabbitmq(tmp_path_factory.mktemp("rabbitmq"), plugins) as rabbitmq:
        yield rabbitmq


@pytest.fixture
def rabbit(rabbitmq, name):
    with Neighbour(rabbitmq, name) as neighbour:
        yield neighbour
