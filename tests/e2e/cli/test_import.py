"""The JSON files are real exports: all of a RabbitMQ 3.10.8, its vhost shop alone, and all of a 4.0.5."""

import stat
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pytest
from pika.exceptions import AMQPConnectionError, NackError

from meshbroker.config.errors import ConfigError
from meshbroker.testing import Node
from tests.e2e.auth.conftest import channel_as  # noqa: F401
from tests.e2e.runtime.helpers import drain, guest, publish, user
from tests.support.clients import persistent, refused
from tests.support.ports import HOST, reserved_port
from tests.support.waiting import wait_until

EXPORT = Path(__file__).with_name("definitions.json")
FAR_END = b"127.0.0.1:19910"  # of the export's upstreams and shovels
LINK_PASSWORD = "l1nk/p@ss"


def test_the_command_writes_private_files_that_pass_check_and_prints_no_secret(meshbroker, tmp_path):
    with reserved_port() as port:
        result = meshbroker(
            "import", EXPORT, "-o", "new/eu.toml", "--name", "eu", "--listen", f"{HOST}:{port}"
        )
        assert (result.returncode, result.stderr) == (0, "")
        assert f"is valid: node eu on {HOST}:{port}" in meshbroker("check", "new/eu.toml").stdout
    files = list((tmp_path / "new").iterdir())
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert [path.read_text() for path in files if path.suffix == ".password"] == [LINK_PASSWORD + "\n"] * 5
    assert "l1nk" not in result.stdout + (tmp_path / "new/eu.toml").read_text(encoding="utf-8")
    assert "aF+jsFPX" not in result.stdout


def test_it_lists_what_it_could_not_carry_over(imported):
    notes = [line for line in imported(EXPORT).output.splitlines() if line.startswith("- ")]
    expected = [
        ("exchange 'scratch'", "not durable"),
        ("queue 'session'", "auto-delete"),
        ("queue 'audit'", "a stream"),
        ("queue 'jobs.ledger'", "x-quorum-initial-group-size"),
        ("policy 'jobs'", "none of it reaches quorum queues"),
        ("binding of queue 'audit'", "left out"),
        ("quorum queues", "replicate"),
        ("queue 'federation: ", "plugin"),
        ("exchange 'federation: ", "plugin"),
        ("policy 'jobs'", "ha-mode"),
        ("policy 'reports'", "only the 2 that match today"),
        ("operator policy 'cap'", "now a policy"),
        ("vhost 'shop'", "max-connections"),
        ("user 'guest'", "loopback"),
        ("user 'ancient'", "hash-password"),
        ("user 'ops'", "oncall"),
        ("upstream 'eu west'", "options in its URI"),
        ("upstream 'eu west'", "now named 'eu_west'"),
        ("upstream 'eu west'", "expires"),
        ("shovel 'tap'", "new durable queue"),
        ("shovels to exchanges", "holds it back"),
        ("user 'link'", "eu_west and us can borrow"),
        ("policy 'copied-downstream'", "other brokers copy"),
    ]
    for what, why in expected:
        assert any(note.startswith(f"- {what}") and why in note for note in notes), (what, why)
    assert len(notes) == len(expected)


def test_a_node_runs_the_result_with_the_old_passwords(imported, channel_as, tmp_path):  # noqa: F811
    far_config = {
        "vhosts": [{"name": "far"}],
        "users": [
            user("link", LINK_PASSWORD, vhost="far", read=".*", write=".*", tags=["link"], nodes=["*"])
        ],
        "queues": [{"name": name, "vhost": "far"} for name in ("commands", "report-1", "collected")],
        "policies": [{"name": "lent", "vhost": "far", "pattern": "^report", "federated": True}],
        "exchanges": [{"name": "events", "type": "topic", "vhost": "far"}],
        "bindings": [{"source": "events", "queue": "collected", "routing_key": "sent", "vhost": "far"}],
    }
    with Node("us", far_config) as far:
        config = imported(EXPORT.read_bytes().replace(FAR_END, f"{HOST}:{far.port}".encode())).config
        del config["node"], config["amqp"]
        for remote in config["upstreams"] + config["routes"]:
            remote["password_file"] = str(tmp_path / remote["password_file"])
        with Node(config=config) as node:
            app = channel_as(node.port, "shop-app", "shop-sécret", "shop")
            ops = channel_as(node.port, "ops", "ops-secret", "shop")
            with pytest.raises(AMQPConnectionError, match="403"):
                channel_as(node.port, "shop-app", "ops-secret", "shop")

            app.basic_publish("events", "ordered", b"by headers", persistent(headers={"paid": True}))
            publish(app, "order.new", b"1", b"2", exchange="events")
            with pytest.raises(NackError):
                publish(app, "jobs.mail", b"past the policy's max-length")
            assert (drain(app, "jobs.ledger"), drain(app, "jobs.mail")) == ([b"by headers"], [b"1", b"2"])
            with refused(403):
                app.basic_get("inbox")

            there = guest(channel_as, far, "far")
            publish(there, "report-1", b"borrowed")
            publish(there, "commands", b"pulled")
            publish(ops, "outbox", b"pushed")
            for channel, queue, body in [
                (ops, "report-1", b"borrowed"),
                (ops, "inbox", b"pulled"),
                (there, "collected", b"pushed"),
            ]:
                assert wait_until(partial(drain, channel, queue), queue) == [body]


def test_a_user_with_only_a_password_keeps_it_and_gains_no_right(imported, channel_as):  # noqa: F811
    with Node(config={"users": imported(users=[{"name": "app", "password": "pw"}]).config["users"]}) as node:
        for password, code in (("pw", "530"), ("wrong", "403")):
            with pytest.raises(AMQPConnectionError, match=code):
                channel_as(node.port, "app", password, "/")


def test_a_queue_with_no_arguments_does_not_adopt_a_stray_clients(imported, channel_as):  # noqa: F811
    with Node(config={"queues": imported(queues=[{"name": "q"}]).config["queues"]}) as node:
        with refused(406):
            guest(channel_as, node).queue_declare("q", durable=True, arguments={"x-message-ttl": 1})
        guest(channel_as, node).queue_declare("q", durable=True, arguments={"x-queue-type": "classic"})


def test_a_neighbour_goes_on_copying_an_exchange_with_its_old_login(imported, channel_as):  # noqa: F811
    config = imported(EXPORT).config
    for table in ("node", "amqp", "upstreams", "routes"):
        del config[table]
    with Node("eu", config) as home:
        url = f"amqp://link:{quote(LINK_PASSWORD, safe='')}@{HOST}:{home.port}/far"
        neighbour = {
            "upstreams": [{"name": "eu", "url": url, "exchanges": ["events"]}],
            "exchanges": [{"name": "events", "type": "topic"}],
            "queues": [{"name": "seen"}],
            "bindings": [{"source": "events", "queue": "seen", "routing_key": "#"}],
        }
        with Node("us", neighbour) as node:
            node.wait_for_links()
            publish(guest(channel_as, home, "far"), "key", b"copied", exchange="events")
            assert wait_until(partial(drain, guest(channel_as, node), "seen"), "the copy") == [b"copied"]


def test_upstreams_get_the_patterns_of_the_policies_and_sets_that_name_them(imported):
    upstreams = {each["name"]: each for each in imported(EXPORT).config["upstreams"]}
    assert {
        name: (each["queues"], each["exchanges"], each.get("max_hops")) for name, each in upstreams.items()
    } == {
        "eu_west": (["jobs.*.#"], ["events"], 2),
        "us": (["report-1", "report-2"], ["events"], None),
    }


@pytest.mark.parametrize("option", ["shop", None])
def test_an_export_of_one_vhost_goes_into_the_one_that_it_or_the_option_names(imported, option):
    result = imported(EXPORT.with_name("one-vhost.json"), vhost=option)
    tables = ("queues", "exchanges", "bindings", "policies", "upstreams", "routes")
    assert {item["vhost"] for table in tables for item in result.config[table]} == {"shop"}
    assert "the only login is guest/guest" in result.output
    assert "--vhost" not in result.output


def test_an_export_of_one_vhost_that_is_not_named_says_where_it_went(imported):
    assert "all is in '/'; --vhost NAME" in imported(queues=[{"name": "q", "durable": True}]).output


def test_an_export_without_users_cannot_listen_beyond_loopback(imported, tmp_path):
    with pytest.raises(ConfigError, match="leave out --listen, then add users"):
        imported(EXPORT.with_name("one-vhost.json"), listen="0.0.0.0:5672")
    assert not list(tmp_path.iterdir())


def test_it_warns_that_upstreams_and_routes_start_with_the_node(imported):
    assert "take messages once the node runs" in imported(EXPORT).output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_that_windows_saved_is_read(imported, encoding):
    config = imported(EXPORT.read_text(encoding="utf-8").encode(encoding)).config
    assert "café" in [queue["name"] for queue in config["queues"]]


def rejections_until_it_fails(channel, queue, most):
    publish(channel, queue, b"poison")
    for count in range(most):
        method = channel.basic_get(queue)[0]
        if method is None:
            return count
        channel.basic_reject(method.delivery_tag, requeue=True)
    return most


def test_the_clients_of_a_rabbitmq_4_carry_on_unchanged(imported, channel_as, tmp_path):  # noqa: F811
    link = user("link", "link-secret", read=".*", write=".*")
    with Node("far", {"users": [link], "queues": [{"name": "commands"}]}) as far:
        export = EXPORT.with_name("rabbitmq-4.json").read_bytes()
        config = imported(export.replace(b"127.0.0.1:6139", f"{HOST}:{far.port}".encode())).config
        del config["node"], config["amqp"], config["upstreams"]
        for route in filter(lambda route: "url" in route, config["routes"]):
            route["password_file"] = str(tmp_path / route["password_file"])
        with Node(config=config) as node:
            app = channel_as(node.port, "app", "app-secret", "shop")
            classic = {"x-queue-type": "classic"}
            for queue, arguments in {
                "orders": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed"},
                "patient": {"x-delivery-limit": -1},
                "ledger": {"x-single-active-consumer": True, "x-consumer-timeout": 600_000},
                "jobs.quorum": {},
                "jobs.classic": classic | {"x-max-priority": 5},
                "capped.later": classic,
                "later": {},
            }.items():
                app.queue_declare(queue, durable=True, arguments=arguments)
            app.exchange_declare(
                "spread", "x-consistent-hash", False, True, arguments={"hash-header": "customer"}
            )

            limits = {"orders": 21, "later": 21, "patient": 25, "jobs.quorum": 3, "jobs.classic": 25}
            assert {queue: rejections_until_it_fails(app, queue, 25) for queue in limits} == limits
            publish(app, "capped.later", b"fits")
            with pytest.raises(NackError):
                publish(app, "capped.later", b"past the operator's max-length")

            publish(app, "order.new", b"new", exchange="events")
            app.basic_publish("events", "order.paid", b"paid", persistent(headers={"paid": True}))
            publish(app, "any", b"hashed", exchange="spread")
            publish(app, "outbox", b"sent")
            publish(channel_as(far.port, "link", "link-secret", "/"), "commands", b"pulled")
            for vhost, queue, body in [
                ("shop", "orders", b"new"),
                ("audit", "trail", b"new"),
                ("shop", "ledger", b"paid"),
                ("shop", "paid", b"paid"),
                ("shop", "shard", b"hashed"),
                ("/", "inbox", b"sent"),
                ("shop", "commands", b"pulled"),
            ]:
                ops = channel_as(node.port, "ops", "ops-secret", vhost)
                assert wait_until(partial(drain, ops, queue), queue) == [body]
            assert drain(app, "failed") == [b"poison"] * 2
            with refused(403):
                publish(app, "refund.new", b"outside its topics", exchange="events")
