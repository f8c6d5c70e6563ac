import pytest

from tests.support.node import NodeProcess


@pytest.fixture
def solo(mesh):
    """A node of the test's own, not started yet."""
    return mesh.node("solo")


@pytest.fixture(params=[NodeProcess.stop, NodeProcess.kill], ids=["stop", "kill"])
def restart(request):
    def restart(node):
        node.declare("committed-after-all-before-it")  # An ack has no reply to wait for.
        node.publish("committed-after-all-before-it", [b""])
        request.param(node)
        node.start()

    return restart


@pytest.fixture
def dead(node, name):
    """The name of a queue to collect dead letters in."""
    return node.declare(f"{name}-dead")
