import pytest

from tests.support.mesh import Mesh, reviewed
from tests.support.postgres import PASSWORD


@pytest.fixture
def mesh(tmp_path):
    with reviewed(Mesh(tmp_path)) as mesh:
        yield mesh
        for node in mesh.nodes:
            assert PASSWORD not in "".join(node.all_lines)


@pytest.fixture
def pair(mesh, database):
    """Two processes of node `home`, not started yet."""
    members = mesh.node("first"), mesh.node("second")
    for member in members:
        member.name = "home"
        member.config["node"] |= {"name": "home", "store": database}
        member.add_queue("orders", federated=True)
    return members
