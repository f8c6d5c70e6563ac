import pytest

from tests.support.mesh import Mesh


@pytest.fixture
def faulty_mesh(tmp_path):
    """Unlike `mesh`, it allows tracebacks in the log: a plug-in's are logged on purpose."""
    with Mesh(tmp_path) as nodes:
        yield nodes
