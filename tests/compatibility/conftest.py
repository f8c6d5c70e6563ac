import pytest

from tests.e2e.conftest import mesh, name, node, shared_node
from tests.support.rabbitmq import running_rabbitmq

__all__ = ["mesh", "name", "node", "rabbitmq", "shared_node"]


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    with running_rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as rabbitmq:
        yield rabbitmq
