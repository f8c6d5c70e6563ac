"""TLS to the database, which libpq would drop at the first difficulty."""

import os
import re
import subprocess
import sys

import pytest
import trustme

from meshbroker.store.interface import SessionLost
from meshbroker.store.postgres.session import Database
from tests.support.paths import ROOT
from tests.support.ports import HOST
from tests.support.postgres import running_server, sql

RULES = b"hostnossl all plain all password\nhostssl all plain all reject\nhost all all all password\n"
ENCRYPTED = (
    "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'meshbroker'"
)
# Root may read any folder until it gives these up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def server(authority):
    """It takes logins with TLS and without."""
    leaf = authority.issue_cert(HOST)
    files = {"server.crt": leaf.cert_chain_pems[0].bytes(), "server.key": leaf.private_key_pem.bytes()}
    with running_server() as server:
        server.configure(files | {"pg_hba.conf": RULES}, {"ssl": "on"})
        yield server


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    (home / ".postgresql").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    yield home
    home.chmod(0o700)


@pytest.mark.parametrize("options", ["", "sslmode=require", "sslmode=verify-full&sslrootcert={ca}"])
def test_a_node_whose_home_is_hidden_uses_tls(mesh, server, authority, home, tmp_path, options):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    url = f"{server.empty_database()}?{options.format(ca=tmp_path / 'ca.pem')}"
    file = tmp_path / "node.toml"
    file.write_text(f'node.store = "{url}"\namqp.listen = "{HOST}:{mesh.free_port()}"\nhttp.enabled = false')
    home.chmod(0)
    command = [*UNPRIVILEGED, sys.executable, "-m", "meshbroker", "run", file]
    process = mesh.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    mesh.callback(process.kill)
    assert "is ready" in process.stderr.readline()
    assert sql(server.url(), ENCRYPTED) == [(True,)]


@pytest.mark.parametrize("file", ["root.crt", "postgresql.crt"])
def test_a_failure_of_tls_is_reported_and_not_answered_by_doing_without(server, home, file):
    trustme.CA().cert_pem.write_to_path(home / ".postgresql" / file)  # the wrong authority, or with no key
    with pytest.raises(SessionLost, match="certificate"):
        Database(server.url()).connect()


def test_a_server_that_takes_a_login_only_in_the_clear_gets_it_so_unless_tls_is_required(
    server, home, monkeypatch
):
    sql(server.url(), "CREATE ROLE plain LOGIN PASSWORD 'plain'")
    database = Database(server.url(user="plain"), "plain")
    with database.connect() as db:
        assert not db.pgconn.ssl_in_use
    monkeypatch.setenv("PGSSLMODE", "require")
    with pytest.raises(SessionLost, match=r"pg_hba\.conf"):
        database.connect()


def test_the_unit_gives_the_node_a_home_that_it_can_read():
    unit = (ROOT / "deploy/meshbroker.service").read_text()
    (state,) = re.findall(r"^StateDirectory=(.*)", unit, re.MULTILINE)
    assert f"\nEnvironment=HOME=/var/lib/{state}\n" in unit


def test_the_documented_url_verifies_the_server_with_nothing_in_the_home(server, authority, home, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (options,) = re.findall(
        r'^store = ".*\?(.*)"', (ROOT / "docs/guides/failover.md").read_text(), re.MULTILINE
    )
    options = re.sub("sslrootcert=[^&]*", f"sslrootcert={tmp_path / 'ca.pem'}", options)
    with Database(f"{server.url()}?{options}").connect() as db:
        assert db.pgconn.ssl_in_use and db.info.get_parameters()["sslmode"] == "verify-full"
