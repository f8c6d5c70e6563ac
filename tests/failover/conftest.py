from contextlib import ExitStack

import pytest

from tests.support.mesh import Mesh, review_log
from tests.support.postgres import PASSWORD


@pytest.fixture
def mesh(tmp_path):
    with ExitStack() as reviews, Mesh(tmp_path) as mesh:
        yield mesh
        for node in mesh.nodes:
            reviews.callback(review_log, node)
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
