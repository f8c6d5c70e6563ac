import pytest

from tests.support.mesh import Mesh


@pytest.fixture(scope="session")
def shared_node(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("managed")) as own:
        shared = own.node("shared").serve_http()
        shared.add("vhosts", name="a/b")
        shared.add("policies", name="short", pattern="^short-", max_length=3)
        shared.config["limits"] = {"max_message_bytes": 100_000, "memory_bytes": 4 << 20}
        yield shared


@pytest.fixture
def api(node):
    return node.api.as_user("guest", "guest")
