"""What is made over HTTP is in the database, and so with whichever process leads."""

import pika

from tests.e2e.runtime.failover.helpers import run, start


def administer(node):
    """Returns its export."""
    for target, body in {
        "vhosts/shop": {"description": "sales"},
        "users/app": {"password": "pw", "tags": []},
        "permissions/shop/app": dict.fromkeys(("configure", "write", "read"), ".*"),
        "topic-permissions/shop/app": {"exchange": "amq.topic", "write": "^a", "read": "^b"},
        "policies/shop/short": {"pattern": "", "definition": {"max-length": 1}},
    }.items():
        node.api.do("PUT", f"/api/{target}", body)
    return node.api.get("/api/definitions")


def assert_serves(node, export):
    assert node.api.get("/api/definitions") == export
    node.channel(virtual_host="shop", credentials=pika.PlainCredentials("app", "pw")).queue_declare("q")
    assert node.api.queue("q", "shop")["policy"] == "short"


def test_what_was_made_over_http_outlasts_a_failover(pair):
    first, second = (each.serve_http() for each in pair)
    start(first, second)
    export = administer(first)
    first.kill()
    second.wait_ready()
    assert_serves(second, export)


def test_it_is_in_a_backup_and_in_a_copy_of_the_store(mesh, database, tmp_path):
    node = mesh.node("home").serve_http().start()
    export = administer(node)
    backup, file = tmp_path / "backup", tmp_path / "copy.toml"
    backup.write_bytes(node.api.send("GET", "/api/backup").body)
    node.api.do("DELETE", "/api/vhosts/shop")
    node.stop()
    file.write_text(f'[node]\nname = "home"\ndata_dir = "{node.data_dir}"')
    assert run("restore", backup, "--config", file).returncode == 0
    file.write_text(f'{file.read_text()}\nstore = "{database}"')
    assert run("store", "copy", file, "--to", "postgresql").returncode == 0
    node.config["node"]["store"] = database
    assert_serves(node.start(), export)
