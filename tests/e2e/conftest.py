import uuid

import pytest

from tests.support.mesh import Mesh, review_log, reviewed
from tests.support.syncs import Syncs, build_shim


@pytest.fixture
def mesh(tmp_path):
    """For tests that configure, stop or link nodes of their own."""
    with reviewed(Mesh(tmp_path)) as mesh:
        yield mesh


@pytest.fixture(scope="session")
def shared_node(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("shared")) as mesh:
        yield mesh.node("shared")


@pytest.fixture
def node(shared_node):
    """A running node with default settings. Tests share it, so they take their names from `name`."""
    first_line = len(shared_node.all_lines)
    if not shared_node.is_running:
        shared_node.start()
    yield shared_node
    shared_node.close_clients()
    review_log(shared_node, first_line)
    assert shared_node.is_running


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def channel(node):
    return node.channel()


@pytest.fixture
def queue(channel, name):
    """The name of a new, empty, durable queue."""
    channel.queue_declare(name, durable=True)
    return name


@pytest.fixture(scope="session")
def sync_shim(tmp_path_factory):
    return build_shim(tmp_path_factory.mktemp("shim"))


@pytest.fixture
def syncs(sync_shim, tmp_path):
    return Syncs(sync_shim, tmp_path)


@pytest.fixture(scope="session")
def disk_shim(tmp_path_factory):
    return build_shim(tmp_path_factory.mktemp("shim"), "disk_shim")
