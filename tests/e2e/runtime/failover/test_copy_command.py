import shutil

from tests.e2e.runtime.failover.helpers import run
from tests.support.clients import batch, bodies


def test_messages_go_to_postgresql_and_back_but_not_from_a_running_node_or_over_data(
    mesh, database, tmp_path
):
    node = mesh.node("home").start()
    node.publish(node.declare("orders"), batch("a", 5))
    file = tmp_path / "copy.toml"
    file.write_text(f'[node]\nname = "home"\ndata_dir = "{node.data_dir}"\nstore = "{database}"')

    def copy(to):
        done = run("store", "copy", file, "--to", to)
        return done.returncode, done.stdout + done.stderr

    def refusal(to):
        status, text = copy(to)
        assert status == 1
        return text

    assert "in use by another process" in refusal("postgresql")
    node.stop()
    assert copy("postgresql")[0] == 0
    node.config["node"]["store"] = database
    node.start().publish("orders", batch("b", 5))
    assert "is running" in refusal("embedded")
    node.stop()
    assert "already holds data" in refusal("embedded")
    shutil.rmtree(node.data_dir)
    assert copy("embedded")[0] == 0
    del node.config["node"]["store"]
    assert bodies(node.start().drain("orders")) == batch("a", 5) + batch("b", 5)
