import json
import shutil
import socket
import ssl
import stat
import subprocess
import sys
from base64 import b64encode
from contextlib import ExitStack
from urllib.request import Request, urlopen

import pika
import pytest

from meshbroker.cli.init.create import init
from meshbroker.config.errors import ConfigError
from meshbroker.config.load import load
from tests.support.clients import close_quietly, consume, pump, refused, round_trip, take
from tests.support.ports import HOST, reserved_port
from tests.support.waiting import TIMEOUT_S, wait_until

REGIONS = ["eu-west", "eu-east", "us-central"]


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def free_ports(stack, count):
    """The first of `count` consecutive ports, each locked as `reserved_port` does."""
    for _ in range(20):
        first = stack.enter_context(reserved_port())
        try:
            for port in range(first + 1, first + count):
                stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((HOST, port))
                socket.create_server((HOST, port)).close()
        except OSError:
            continue
        return first
    raise RuntimeError("no run of free ports")


def start(stack, folder, names):
    """Run each node's file as it is, until every link is up."""
    for name in names:
        log = stack.enter_context((folder / f"{name}.log").open("w"))
        command = [sys.executable, "-m", "meshbroker", "run", folder / name / "node.toml"]
        stack.callback(stack.enter_context(subprocess.Popen(command, stderr=log)).kill)
    for name in names:
        log = folder / f"{name}.log"
        stack.callback(lambda log=log: print(log.read_text()))
        wait_until(lambda log=log: log.read_text().count(" is up") >= len(names) - 1, f"{name}'s links")


def channel(stack, port, user, password_file, host=HOST, context=None):
    parameters = pika.ConnectionParameters(
        host,
        port,
        credentials=pika.PlainCredentials(user, password_file.read_text().strip()),
        ssl_options=context and pika.SSLOptions(context, host),
    )
    connection = pika.BlockingConnection(parameters)
    stack.callback(close_quietly, connection)
    opened = connection.channel()
    opened.confirm_delivery()
    return opened


def whoami(url, folder, context=None):
    login = b64encode(b"admin:" + (folder / "secrets/admin.password").read_bytes().strip()).decode()
    request = Request(f"{url}/api/whoami", headers={"Authorization": f"Basic {login}"})
    with urlopen(request, context=context, timeout=TIMEOUT_S) as response:
        return json.load(response)


def contents(folder):
    return {path: path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_a_mesh_runs_as_written_and_its_links_may_only_read_their_queues(meshbroker, tmp_path, stack):
    port = free_ports(stack, 6)
    done = meshbroker("init", *REGIONS, "--queue=or.ders", f"--port={port}", f"--http-port={port + 3}")
    assert (done.returncode, done.stderr) == (0, "")
    assert "meshbroker run mesh/eu-east/node.toml" in done.stdout
    folder = tmp_path / "mesh"
    start(stack, folder, REGIONS)

    west, _, central = (channel(stack, port + n, "app", folder / "secrets/app.password") for n in range(3))
    west.basic_publish("", "or.ders", b"across")
    assert take(central, "or.ders").body == b"across"
    assert whoami(f"http://{HOST}:{port + 5}", folder)["tags"] == ["administrator"]

    west.queue_declare("or-ders")
    for attempt in (
        lambda link: link.basic_get("or-ders"),
        lambda link: link.basic_publish("", "or.ders", b""),
        lambda link: link.queue_delete("or.ders"),
    ):
        with refused(403):
            attempt(channel(stack, port, "link-eu-east", folder / "eu-east/link-to-eu-west.password"))


def test_declaring_a_queue_as_federated_does_not_reach_another_region_s_private_one(
    meshbroker, tmp_path, stack
):
    port = free_ports(stack, 4)
    assert meshbroker("init", "eu", "us", f"--port={port}", f"--http-port={port + 2}").returncode == 0
    folder = tmp_path / "mesh"
    start(stack, folder, ["eu", "us"])
    eu, us = (channel(stack, port + n, "app", folder / "secrets/app.password") for n in range(2))
    eu.queue_declare("pii")
    eu.basic_publish("", "pii", b"private")
    us.queue_declare("pii", arguments={"x-federated": True})
    assert us.basic_get("pii")[2] is None
    received = consume(us, "pii")

    def explanation():
        return meshbroker("explain", "pii", "--config", "mesh/us/node.toml").stdout

    wait_until(lambda: "federated = true" in explanation(), "explain to name the missing setting")
    round_trip(us)
    assert (received, eu.queue_declare("pii", passive=True).method.message_count) == ([], 1)

    eu.queue_declare("pii", arguments={"x-federated": True})
    assert wait_until(pump(us, lambda: received), "the loan, now that its home agrees")[0].body == b"private"


def test_a_mesh_with_hosts_and_tls_runs_from_moved_folders(meshbroker, tmp_path, stack):
    port = free_ports(stack, 2)
    ports = [f"--port={port}", f"--http-port={port + 1}"]
    done = meshbroker("init", "a=localhost", "b=127.0.0.2", "--tls", "--expose-http", *ports)
    assert (done.returncode, done.stderr) == (0, "")
    folder, elsewhere = tmp_path / "mesh", tmp_path / "elsewhere"
    elsewhere.mkdir()
    for name in "ab":
        shutil.copytree(folder / name, elsewhere / name)
        shutil.rmtree(folder / name)
    shutil.rmtree(folder / "shared")
    start(stack, elsewhere, "ab")

    context = ssl.create_default_context(cafile=folder / "ca.pem")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    password = folder / "secrets/app.password"
    a, b = (channel(stack, port, "app", password, host, context) for host in (HOST, "127.0.0.2"))
    for each in (a, b):
        each.queue_declare("jobs", arguments={"x-federated": True})
    a.basic_publish("", "jobs", b"sealed")
    assert wait_until(lambda: b.basic_get("jobs")[2], "the message") == b"sealed"
    assert whoami(f"https://127.0.0.2:{port + 1}", folder, context)["name"] == "admin"
    assert meshbroker("status", "--config", "elsewhere/b/node.toml").returncode == 0
    assert list(load(elsewhere / "a/node.toml").listeners) == ["tls"]


def test_each_secret_is_in_one_private_file_and_nowhere_else(tmp_path, capsys):
    init(REGIONS, tmp_path, tls=True)
    files = {path: text for path, text in contents(tmp_path).items() if text}
    secrets = [path for path in files if path.suffix in (".password", ".key")]
    assert len(secrets) == 3 + 6 + 4
    everything = "".join([*files.values(), *capsys.readouterr()])
    for path in secrets:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert everything.count(max(files[path].splitlines(), key=len)) == 1
    assert (tmp_path / "secrets/ca.key") in secrets


def test_links_between_areas_come_second(tmp_path):
    init(REGIONS, tmp_path)
    nodes = [load(tmp_path / name / "node.toml") for name in REGIONS]
    assert [[each.priority for each in node.upstreams] for node in nodes] == [[0, -1], [0, -1], [-1, -1]]
    assert [str(node.amqp.listen) for node in nodes] == [f"127.0.0.1:{port}" for port in (5681, 5682, 5683)]


def test_nodes_with_hosts_dial_each_other_there_and_keep_http_on_loopback(tmp_path, capsys):
    init(["a=mq.example", "b=2001:db8::1", "c=MQ.example"], tmp_path, tls=False, data_dir=tmp_path / "var")
    a, b, c = (load(tmp_path / name / "node.toml") for name in "abc")
    assert [str(node.amqp.listen) for node in (a, b, c)] == ["0.0.0.0:5672", "[::]:5672", "0.0.0.0:5673"]
    assert [(str(each.url[0]), each.priority) for each in a.upstreams] == [
        ("amqp://link-a@[2001:db8::1]:5672/", 0),
        ("amqp://link-a@mq.example:5673/", 0),
    ]
    assert (str(b.http.listen), b.node.data_dir) == ("127.0.0.1:15672", tmp_path / "var/b")
    assert "With --no-tls" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "listener"),
    [
        ("a=mq.example b=mq2.example", "tls"),
        ("a=localhost b=192.0.2.1", "tls"),
        ("a=mq.example b=mq2.example --no-tls", "amqp"),
        ("a=localhost b=127.0.0.2", "amqp"),
        ("a b", "amqp"),
    ],
)
def test_tls_is_the_default_once_a_host_is_beyond_loopback(cli, tmp_path, arguments, listener):
    assert cli("init", *arguments.split()).status == 0
    for name in "ab":
        node = load(tmp_path / "mesh" / name / "node.toml")
        assert (list(node.listeners), node.upstreams[0].url[0].tls) == ([listener], listener == "tls")


def test_each_link_s_user_vouches_for_its_own_node_alone(tmp_path):
    init(REGIONS, tmp_path)
    users = load(tmp_path / "eu-west/node.toml").users
    assert {user.name: user.nodes for user in users if "link" in user.tags} == {
        "link-eu-east": ("eu-east",),
        "link-us-central": ("us-central",),
    }


@pytest.mark.parametrize("existing", ["secrets", "b", "ca.pem", "shared", "init.toml"])
def test_nothing_is_overwritten_and_nothing_is_left_behind(tmp_path, existing):
    (tmp_path / existing).write_text("mine")
    with pytest.raises(ConfigError, match=f"{existing} exists"):
        init(["a", "b"], tmp_path, tls=True)
    assert contents(tmp_path) == {tmp_path / existing: "mine"}


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        (["../up"], {}, 'must be like "eu-west"'),
        (["a", "A"], {}, "given twice"),
        (["secrets"], {}, "something else that init writes"),
        (["a" * 65], {}, "longer than 64 bytes"),
        ([f"n{n}" for n in range(33)], {}, "at most 32"),
        (["a=mq.example", "b"], {}, "give every node a host"),
        (["a=mq.example:5672"], {}, "with no port"),
        (["a=0.0.0.0"], {}, "that others dial"),
        (["a", "b"], {"port": 65535}, "pass port 65535"),
        (["a", "b"], {"port": 7000, "http_port": 7001}, "overlap"),
        (["a"], {"queues": ["amq.mine"]}, "--queue 'amq.mine'"),
        (["a"], {"expose_http": True}, "add --tls"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(tmp_path, nodes, options, message):
    with pytest.raises(ConfigError, match=message):
        init(nodes, tmp_path / "mesh", **options)
    assert not contents(tmp_path)
