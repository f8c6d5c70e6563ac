import pytest

from tests.e2e.compatibility.neighbour import Neighbour
from tests.support.rabbitmq import running_rabbitmq


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    plugins = ("rabbitmq_federation", "rabbitmq_management")
    with running_rabbitmq(tmp_path_factory.mktemp("rabbitmq"), plugins) as rabbitmq:
        yield rabbitmq


@pytest.fixture
def rabbit(rabbitmq, name):
    with Neighbour(rabbitmq, name) as neighbour:
        yield neighbour
