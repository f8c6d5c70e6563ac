"""Certificates that are outside their dates, or soon will be."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import tomli_w

from meshbroker.manage.backend.certificates import Certificate
from tests.e2e.auth.conftest import authority  # noqa: F401
from tests.e2e.auth.helpers import add_tls, log_in
from tests.e2e.cli.helpers import config_file
from tests.support.ports import HOST, reserved_port
from tests.support.waiting import wait_until

DAY_S = 24 * 3600
REMOTE = {"name": "far", "url": f"amqps://{HOST}:1/"}


@pytest.fixture
def issue(authority):  # noqa: F811
    """Issues a certificate for the time between two days, counted from now."""

    def issue(name, first=-100, last=100):
        start, end = (datetime.now(UTC) + timedelta(days=days) for days in (first, last))
        return authority.issue(name, not_before=start, not_after=end)

    return issue


@pytest.fixture
def check(cli, tmp_path):
    def check(**tables):
        with reserved_port() as port:
            (tmp_path / "node.toml").write_text(
                tomli_w.dumps({"amqp": {"listen": f"{HOST}:{port}"}} | tables)
            )
            return cli("check", "node.toml")

    return check


def append(identity, other):
    with open(identity["certificate_file"], "a") as file:
        file.write(Path(other["certificate_file"]).read_text())


def metric(node, name):
    return node.api.metrics()[f"meshbroker_certificate_{name}", "tls.certificate_file"]


@pytest.mark.parametrize(("days", "why"), [((-9, -1), "expired on"), ((1, 9), "is not valid until")])
@pytest.mark.parametrize(
    "setting",
    [
        "tls.certificate_file",
        "tls.client_ca_file",
        "http.certificate_file",
        "upstreams[0].certificate_file",
        "upstreams[0].ca_file",
        "routes[0].certificate_file",
        "routes[0].ca_file",
    ],
)
def test_check_refuses_a_certificate_outside_its_dates_wherever_it_is_named(check, issue, setting, days, why):
    table, key = setting.split(".")
    bad = issue("bad", *days)
    keys = bad if key == "certificate_file" else issue("good") | {key: bad["certificate_file"]}
    tables = {table[:-3]: [REMOTE | keys]} if "[" in table else {table: {"listen": f"{HOST}:0", **keys}}
    complaint = check(**tables).failure(1)
    assert all(part in complaint for part in (setting, "CN=bad", why, "renew"))


def test_a_chain_needs_all_its_certificates_and_authorities_need_one(check, issue):
    chain = issue("good")
    append(chain, issue("lapsed", -9, -1))
    assert "CN=lapsed" in check(upstreams=[REMOTE | chain]).failure(1)
    assert "is valid" in check(upstreams=[REMOTE | {"ca_file": chain["certificate_file"]}]).text


def test_a_reload_refuses_an_expired_certificate_and_keeps_the_good_one(cli, mesh, issue, authority):  # noqa: F811
    node = mesh.node("a")
    port = add_tls(mesh, node, issue("a"))
    node.start()
    issue("a", -9, -1)
    assert "expired on" in cli("reload", at=node).failure(1)
    log_in(port, "guest", "guest", tls=authority.client()).close()
    assert cli("status", at=node).status == 0


def test_one_about_to_expire_shows_until_its_successor_is_loaded(cli, mesh, issue):
    node = mesh.node("a")
    add_tls(mesh, node, issue("a", -300, 10))
    node.start().wait_log("expires on")
    issue("a")
    result = cli("status", at=node)
    assert result.status == 6
    assert re.search(rb"tls.certificate_file: .*CN=a.* expires on \d{4}-", result.data)
    assert (metric(node, "expiring"), metric(node, "valid")) == (1, 1)
    left_s = metric(node, "expiry_timestamp_seconds") - datetime.now(UTC).timestamp()
    assert round(left_s / DAY_S) == 10
    assert cli("reload", at=node).status == 0
    assert (cli("status", at=node).status, metric(node, "expiring")) == (0, 0)


def test_one_that_expires_in_use_shows_even_if_the_file_no_longer_names_it(cli, mesh, issue):
    node = mesh.node("a")
    add_tls(mesh, node, issue("a", -1, 2 / DAY_S))
    node.start()
    del node.config["tls"]
    config_file(node).write_text(tomli_w.dumps(node.config))
    assert "restart" in cli("reload", at=node).text
    wait_until(lambda: metric(node, "valid") == 0, "the certificate to expire")


def test_a_node_starts_with_an_expired_certificate_and_says_so(cli, mesh, issue):
    node = mesh.node("a")
    add_tls(mesh, node, issue("a", -9, -1))
    assert "ERROR" in node.start().wait_log("expired on")
    node.publish(node.declare("jobs"), [b"still served"])
    result = cli("status", "--json", at=node)
    assert (result.status, result.json["certificates"][0]["state"]) == (6, "expired")


@pytest.mark.parametrize(("life_days", "notice_days"), [(825, 30), (90, 22.5), (1, 0.25)])
def test_the_notice_is_a_month_or_a_quarter_of_a_shorter_life(life_days, notice_days):
    certificate = Certificate("", 0, life_days * DAY_S)
    due = (life_days - notice_days) * DAY_S
    assert [certificate.state(due + offset) for offset in (-1, 1)] == ["valid", "expiring"]
