"""RabbitMQ's own client of this API."""

import json
import shutil
import subprocess
import sys

import pytest

PROGRAM = shutil.which("rabbitmqadmin")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="needs rabbitmqadmin, from Debian's rabbitmq-server")


@pytest.fixture
def admin(api):
    def run(*arguments, status=0):
        command = [sys.executable, PROGRAM, "-H", "127.0.0.1", "-P", str(api.port)]
        result = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=30)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    return run


def test_rabbitmqadmin_declares_publishes_gets_and_deletes(admin, node, name, tmp_path):
    admin("declare", "exchange", f"name={name}", "type=topic")
    admin("declare", "queue", f"name={name}", "queue_type=quorum")
    admin("declare", "binding", f"source={name}", f"destination={name}", "routing_key=a.#")
    assert admin("publish", f"exchange={name}", "routing_key=a.b", "payload=hello") == "Message published\n"
    assert "hello" in admin("get", f"queue={name}")
    rows = admin("-f", "tsv", "--sort=messages", "list", "queues", "name", "messages", "type").splitlines()
    assert f"{name}\t1\tquorum" in rows
    assert "inequivalent" in admin("declare", "queue", f"name={name}", "durable=false", status=1)
    admin("purge", "queue", f"name={name}")
    assert node.ready_count(name) == 0
    admin("export", tmp_path / "export.json")
    admin(
        "delete",
        "binding",
        f"source={name}",
        "destination_type=queue",
        f"destination={name}",
        "properties_key=a.#",
    )
    admin("delete", "queue", f"name={name}")
    admin("delete", "exchange", f"name={name}")
    admin("import", tmp_path / "export.json")
    node.publish("a.c", [b"again"], exchange=name)
    assert node.ready_count(name) == 1


def test_rabbitmqadmin_lists_everything_and_closes_a_connection(admin, api, node, queue):
    node.channel().basic_consume(queue, print, consumer_tag="mine")
    for kind, expected in {
        "channels": "guest",
        "consumers": "mine",
        "exchanges": "amq.topic",
        "bindings": queue,
        "vhosts": "a/b",
        "nodes": "shared",
        "users": "guest",
        "permissions": ".*",
        "policies": "max-length",
    }.items():
        assert expected in admin("list", kind)
    assert "shared" in admin("show", "overview")
    newest = json.loads(admin("-f", "raw_json", "list", "connections"))[-1]
    admin("close", "connection", f"name={newest['name']}")
    assert api.queue(queue)["consumers"] == 0


def test_rabbitmqadmin_makes_and_removes_vhosts_users_permissions_and_policies(admin, node, name):
    rights = ("configure=.*", "write=.*", "read=.*")
    admin("declare", "vhost", f"name={name}")
    admin("declare", "user", f"name={name}", "password=pw", "tags=policymaker")
    admin("declare", "permission", f"vhost={name}", f"user={name}", *rights)
    own = ("-u", name, "-p", "pw", "-V", name)
    admin(*own, "declare", "policy", "name=brief", "pattern=.*", 'definition={"expires":9000}', "priority=2")
    assert "9000" in admin(*own, "list", "policies")
    admin(*own, "delete", "policy", "name=brief")
    admin("delete", "permission", f"vhost={name}", f"user={name}")
    admin("delete", "user", f"name={name}")
    admin("delete", "vhost", f"name={name}")
    assert name not in node.api.send("GET", "/api/definitions").body.decode()
