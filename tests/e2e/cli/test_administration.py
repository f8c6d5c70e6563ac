"""`vhost`, `user`, `permission`, `topic-permission`, `policy` and `definitions`."""

import io
import json
import stat
import sys

import pytest
from pika.exceptions import ProbableAccessDeniedError, ProbableAuthenticationError

from tests.e2e.auth.conftest import channel_as  # noqa: F401
from tests.e2e.auth.helpers import PASSWORD
from tests.e2e.cli.helpers import HOSTILE, HOSTILE_AS_TEXT, command, on_terminal
from tests.e2e.cli.traffic import Regions
from tests.support.clients import bodies, refused

EVERYTHING = ("--configure=.*", "--write=.*", "--read=.*")


@pytest.fixture
def pipe_in(monkeypatch):
    return lambda line: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{line}\n".encode())))


def test_each_kind_is_made_used_carried_to_another_node_and_deleted(cli, mesh, pipe_in, channel_as, tmp_path):  # noqa: F811
    first, second = mesh.node("first"), mesh.node("second")
    mesh.start()

    def at(*arguments):
        return cli(*arguments, at=node)

    node = first
    assert at("vhost", "set", "shop", "--description", HOSTILE).text == "added vhost 'shop'\n"
    assert at("vhost", "set", "shop", "--default-queue-type=quorum").text == "set vhost 'shop'\n"
    assert at("vhost", "list").row("shop") == ["shop", "stored", "0", "quorum", HOSTILE_AS_TEXT]
    pipe_in(PASSWORD)
    assert "added user 'app'" in at("user", "add", "app", "--tag=management").text
    for verb in ("add", "set"):
        assert at("user", verb, "other", "hunter2").status.startswith("a password on the command line")
    assert "exists" in at("user", "add", "app").failure(1)
    assert "'admin' is no tag" in at("user", "set", "app", "--tag=admin").failure(2)
    assert at("user", "set", "app", "-tpolicymaker").text == "user 'app' has the tags policymaker\n"
    assert not any("password_hash" in each for each in at("user", "list", "--json").json)
    assert at("user", "list").row("guest")[1] == "default"
    with pytest.raises(ProbableAccessDeniedError):
        channel_as(node.port, "app", vhost="shop")
    assert "regular expression" in at("permission", "set", "app", "--read=*", "--vhost=shop").failure(1)
    assert at("permission", "set", "app", *EVERYTHING, "--vhost=shop").text
    assert at("topic-permission", "set", "app", "amq.topic", r"--write=^{username}\.", "--vhost=shop").text
    assert at("policy", "set", "short", "^orders$", "max-length=1", "--apply-to=queues").text
    assert "max-lenght" in at("policy", "set", "slip", ".", "max-lenght=1").failure(1)
    assert at("queue", "declare", "orders").text

    assert at("definitions", "export", "all.json").text.startswith("wrote all.json")
    assert stat.S_IMODE((tmp_path / "all.json").stat().st_mode) == 0o600
    assert "--force" in at("definitions", "export", "all.json").failure(1)
    node = second
    assert "--yes" in at("definitions", "load", "all.json").failure(2)
    (tmp_path / "empty.json").touch()
    assert "is empty" in at("definitions", "load", "empty.json", "--yes").failure(1)
    broken = json.loads((tmp_path / "all.json").read_text())
    broken["policies"][0]["pattern"] = "("
    (tmp_path / "broken.json").write_text(json.dumps(broken))
    assert "policies[0]" in at("definitions", "load", "broken.json", "--yes").failure(1)
    assert [each["name"] for each in at("vhost", "list", "--json").json] == ["/"]
    assert at("definitions", "load", "all.json", "--yes").text.startswith("loaded ")

    assert at("permission", "list", "--user=app").row("app") == ["app", "shop", "stored", ".*", ".*", ".*"]
    assert at("permission", "list", "--user=ap").failure(5)
    assert at("topic-permission", "list").row("app")[3:] == ["amq.topic", r"^{username}\.", "-"]
    assert at("policy", "list").row("short") == ["short", "stored", "^orders$", "queues", "0", "max-length=1"]
    node.publish("orders", [b"old", b"new"])
    assert bodies(node.drain("orders")) == [b"new"]
    with refused(403):
        channel_as(node.port, "app", vhost="shop").basic_publish("amq.topic", "other", b"")

    assert "max-length=1" in at("policy", "delete", "short").text
    assert at("policy", "delete", "short").failure(5)
    assert at("topic-permission", "delete", "app", "events", "--vhost=shop").failure(5)
    assert (
        r"write '^{username}\.'" in at("topic-permission", "delete", "app", "amq.topic", "--vhost=shop").text
    )
    pipe_in("anew")
    assert "a new password and the tags policymaker" in at("user", "set", "app", "--new-password").text
    with pytest.raises(ProbableAuthenticationError):
        channel_as(node.port, "app", vhost="shop")
    channel = channel_as(node.port, "app", "anew", "shop")
    channel.basic_publish("amq.topic", "other", b"")
    channel.queue_declare("jobs", durable=True)
    channel.basic_publish("", "jobs", b"")
    assert "it had configure '.*'" in at("permission", "delete", "app", "--vhost=shop").text
    assert "--yes" in at("user", "delete", "app").failure(2)
    assert at("user", "delete", "app", "--yes", "--json").json == {"name": "app"}
    for answer, status in ((b"\n", 1), (b"y\n", 0)):
        with on_terminal(command(node, "vhost", "delete", "shop")) as terminal:
            terminal.expect("delete vhost 'shop' with 1 queue and 1 message")
            with open(terminal.descriptor, "wb", closefd=False) as keys:
                keys.write(answer)
            assert terminal.wait_exit() == status
    assert [[each["name"] for each in at(kind, "list", "--json").json] for kind in ("vhost", "user")] == [
        ["/"],
        ["guest"],
    ]


def test_what_init_wrote_stays_the_files_and_more_can_be_added(cli, tmp_path, pipe_in, channel_as):  # noqa: F811
    with Regions(cli, tmp_path) as regions:
        [eu] = regions.init("eu")
        assert (
            cli("user", "list", at=eu).row("app")[1]
            == cli("permission", "list", at=eu).row("app")[1]
            == "file"
        )
        for change in (
            "user delete app",
            "user set app -tmonitoring",
            "permission set app",
            "vhost delete /",
        ):
            assert "config file" in cli(*change.split(), at=eu).failure(1)
        pipe_in(PASSWORD)
        assert cli("user", "add", "reader", at=eu).text
        assert cli("permission", "set", "reader", "--read=^tasks$", at=eu).text
        assert channel_as(eu.port, "reader").basic_get("tasks") == (None, None, None)
        assert cli("definitions", "export", "own.json", at=eu).text
        assert cli("definitions", "load", "own.json", "--yes", at=eu).text
