"""The procedures that change a mesh's files, followed in turn on one mesh with TLS, while messages flow."""

import re
import ssl
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pika
import pytest

from meshbroker.config.hashes import hash_password
from tests.e2e.cli.test_init import free_ports, start
from tests.support.clients import PERSISTENT, close_quietly, consume, pump, round_trip
from tests.support.paths import ROOT
from tests.support.ports import HOST
from tests.support.waiting import wait_until

MESH = Path("mesh")
WEST, CENTRAL, EAST = "eu-west", "us-central", "eu-east"


def example(page):
    text = (ROOT / "docs/procedures" / f"{page}.md").read_text()
    return textwrap.dedent(re.search(r"```toml\n(.*?) *```", text, re.DOTALL)[1])


class Operator:
    def __init__(self, cli, stack):
        self.cli, self.stack = cli, stack
        self.port = free_ports(stack, 6)
        ports = f"--port={self.port}", f"--http-port={self.port + 3}"
        assert cli("init", WEST, CENTRAL, "--tls", "--queue=orders", *ports).status == 0
        self.app_password = (MESH / "secrets/app.password").read_text().strip()
        self.names = [WEST, CENTRAL]
        start(stack, MESH, self.names)

    def at(self, name, *arguments):
        return self.cli(*arguments, "--config", MESH / name / "node.toml")

    def apply(self, *names):
        """Returns the last node's changes."""
        for name in names or self.names:
            planned = self.at(name, "reload", "--dry-run", "--json").json["changes"]
            assert self.at(name, "reload", "--json").json["changes"] == planned != []
        return planned

    def wait_healthy(self):
        for name in self.names:
            wait_until(lambda name=name: self.at(name, "status").status == 0, f"{name}'s links")

    def channel(self, name, user, password, vhost="/"):
        tls = pika.SSLOptions(ssl.create_default_context(cafile=MESH / "ca.pem"), HOST)
        login = pika.PlainCredentials(user, password)
        port = self.port + self.names.index(name)
        connection = pika.BlockingConnection(
            pika.ConnectionParameters(HOST, port, vhost, login, ssl_options=tls)
        )
        self.stack.callback(close_quietly, connection)
        channel = connection.channel()
        channel.confirm_delivery()
        return channel

    def billing(self, name):
        return self.channel(name, "billing", "secret", "billing")


@contextmanager
def traffic(operator):
    """Every order crosses a link once, unflagged and in order, on connections that stay open."""
    home, far = (operator.channel(name, "app", operator.app_password) for name in (WEST, CENTRAL))
    received, ended = consume(far, "orders"), threading.Event()

    def run():
        sent = 0
        while not ended.wait(0.02):
            home.basic_publish("", "orders", b"%d" % sent, PERSISTENT)
            sent += 1
            wait_until(pump(far, lambda sent=sent: len(received) >= sent), "an order")
            far.basic_ack(received[-1].method.delivery_tag)
        return sent

    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        try:
            wait_until(lambda: received or running.done(), "the first order")
            yield
            count = len(received)
            wait_until(lambda: len(received) > count or running.done(), "a last order")
        finally:
            ended.set()
        expected = [(b"%d" % number, False) for number in range(running.result())]
    assert [(each.body, each.method.redelivered) for each in received] == expected


@contextmanager
def rotating(file, user, password, apply):
    text = file.read_text()
    old = re.search(rf'name = "{user}"\n(password_hash = .*\n)', text)[1]
    new = f'password_hash = "{hash_password(password.encode())}"\n'
    file.write_text(text.replace(old, f"{new}old_{old}"))
    apply()
    yield
    file.write_text(text.replace(old, new))
    apply()


def invoice(channel):
    return wait_until(lambda: channel.basic_get("invoices", auto_ack=True)[2], "an invoice")


def add_a_team(operator):
    team = MESH / "shared/teams/billing.toml"
    team.write_text(example("adding-a-team"))
    refusal = operator.at(WEST, "reload", "--dry-run").failure(1)
    assert "teams/billing.toml: users[0].password_hash" in refusal
    team.write_text(example("adding-a-team").replace("HASH", hash_password(b"secret")))
    assert operator.cli("check", "--no-secrets", MESH / WEST / "node.toml").status == 0
    assert "none of that was applied" in operator.at(WEST, "reload", "--dry-run").text
    assert "upstream 'eu-west' in vhost 'billing': added" in operator.apply()
    operator.wait_healthy()
    operator.billing(WEST).basic_publish("", "invoices", b"across")
    assert invoice(operator.billing(CENTRAL)) == b"across"


def rotate_secrets(operator):
    with rotating(MESH / "shared/mesh.toml", "app", "new", operator.apply):
        for password in ("new", operator.app_password):
            operator.channel(WEST, "app", password)
        assert "user 'app' logged in with its old password" in (MESH / f"{WEST}.log").read_text()
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        operator.channel(WEST, "app", operator.app_password)

    with rotating(MESH / WEST / "node.toml", f"link-{CENTRAL}", "new", lambda: operator.apply(WEST)):
        (MESH / CENTRAL / f"link-to-{WEST}.password").write_text("new\n")
        operator.apply(CENTRAL)

    assert operator.cli("init", "--renew").status == 0
    assert operator.apply() == [f"certificate file {MESH.absolute() / CENTRAL / 'node.pem'}: changed"]
    served = ssl.get_server_certificate((HOST, operator.port))
    assert served == (MESH / WEST / "node.pem").read_text()


def add_a_region(operator):
    assert operator.cli("init", "--add", EAST).status == 0
    assert operator.cli("check", MESH / EAST / "node.toml").status == 0
    start(operator.stack, MESH, [EAST])
    wait_until(lambda: "is ready" in (MESH / f"{EAST}.log").read_text(), "the new node")
    assert "user 'link-eu-east': added" in operator.apply()
    operator.names.append(EAST)
    operator.wait_healthy()


def keep_data_in_the_eu(operator):
    outside = operator.billing(CENTRAL)
    leaked = consume(outside, "invoices")
    with (MESH / "shared/teams/billing.toml").open("a") as team:
        team.write(example("keeping-data-in-the-eu"))
    operator.apply(WEST, EAST, CENTRAL)
    operator.billing(WEST).basic_publish("", "invoices", b"personal")
    wait_until(
        lambda: b"lend_to" in operator.at(CENTRAL, "explain", "invoices", "--vhost=billing").data, "the cause"
    )
    assert invoice(operator.billing(EAST)) == b"personal"
    round_trip(outside)
    assert pump(outside, lambda: leaked)() == []


def test_a_team_and_a_region_are_added_secrets_rotated_and_data_confined_under_traffic(cli):
    with ExitStack() as stack:
        operator = Operator(cli, stack)
        with traffic(operator):
            rotate_secrets(operator)
            add_a_team(operator)  # whose links dial with the new secrets
            add_a_region(operator)
            keep_data_in_the_eu(operator)
