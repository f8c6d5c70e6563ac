"""Finding a node, logging in, and each way in which that fails."""

import shutil

import pytest

from meshbroker.cli.finding import find_node
from meshbroker.cli.terminal.failures import Failure
from tests.e2e.auth.helpers import Authority, add_user, hashed
from tests.e2e.cli.helpers import HOSTILE, config_file, http_url
from tests.support.mesh import Mesh
from tests.support.ports import HOST, reserved_port

PASSWORD = "hunter2/@é"
IN_URL = "hunter2%2F%40%C3%A9"


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A node with users, whose HTTPS certificate is for localhost alone."""
    folder = tmp_path_factory.mktemp("secure")
    authority = Authority(folder / "authority")
    with Mesh(folder) as mesh:
        node = mesh.node("secure")
        node.http_port, node.ca_file = mesh.free_port(), authority.file
        node.config["http"] = {"listen": f"{HOST}:{node.http_port}", **authority.issue("http", "localhost")}
        add_user(node, "admin", password_hash=hashed(PASSWORD), tags=["administrator"])
        add_user(node, "watcher", password_hash=hashed(PASSWORD), tags=["monitoring"], read="")
        node.add("users", name="unset-in-this-shell", password_env="ONLY_FOR_THE_NODE", read=".*")
        node.environment = {"ONLY_FOR_THE_NODE": "x"}
        yield node.start()


def https(node, login, host="localhost"):
    return ["--url", f"https://{login}@{host}:{node.http_port}", "--ca-file", node.ca_file]


def test_a_node_s_file_needs_no_password_no_authority_and_none_of_its_secrets(cli, secure):
    assert cli("status", at=secure).text.startswith("secure: meshbroker ")


def test_the_password_comes_from_the_url_or_the_environment(cli, secure, monkeypatch):
    assert cli("status", *https(secure, f"admin:{IN_URL}")).status == 0
    assert "set MESHBROKER_PASSWORD" in cli("status", *https(secure, "admin")).failure(4)
    monkeypatch.setenv("MESHBROKER_PASSWORD", PASSWORD)
    assert cli("status", *https(secure, "admin")).status == 0
    monkeypatch.setenv("MESHBROKER_USER", "admin")
    monkeypatch.setenv("MESHBROKER_URL", f"https://localhost:{secure.http_port}/")
    monkeypatch.setenv("MESHBROKER_CA_FILE", secure.ca_file)
    assert cli("status").status == 0


def test_a_wrong_password_and_a_missing_right_are_status_4(cli, secure):
    line = cli("status", *https(secure, "admin:hunter3")).failure(4)
    assert "refused the login of user 'admin'" in line
    assert "hunter3" not in line
    assert "watcher" in cli("queue", "declare", "q", *https(secure, f"watcher:{IN_URL}")).failure(4)
    assert "administrator" in cli("reload", *https(secure, f"watcher:{IN_URL}")).failure(4)


def test_each_tls_mistake_names_its_mend(cli, secure, node):
    unknown_authority = https(secure, "admin")[:2]
    assert "--ca-file" in cli("status", *unknown_authority).failure(3)
    assert "mismatch" in cli("status", *https(secure, "admin", HOST)).failure(3)
    assert "use https://" in cli("status", "--url", f"http://{HOST}:{secure.http_port}").failure(3)
    assert "use http://" in cli("status", "--url", http_url(node).replace("http", "https")).failure(3)
    assert "cannot read missing" in cli("status", *unknown_authority, "--ca-file", "missing").failure(1)
    assert "no certificate" in cli("status", *unknown_authority, "--ca-file", __file__).failure(1)


def test_the_amqp_port_is_not_taken_for_the_api(cli, node):
    assert "http.listen" in cli("status", "--url", f"http://{HOST}:{node.port}").failure(3)


def test_the_default_is_node_toml_here_and_else_the_default_node(cli, node, tmp_path, monkeypatch):
    assert "node local is not running" in cli("status").failure(3)
    (tmp_path / "meshbroker-data/local").mkdir(parents=True)
    shutil.copy(node.data_dir / "http.json", tmp_path / "meshbroker-data/local")
    assert cli("status", "--json").json["node"] == node.name
    (tmp_path / "node.toml").write_text('node.name = "other"')
    assert "`meshbroker run node.toml`" in cli("status").failure(3)
    monkeypatch.setenv("MESHBROKER_CONFIG", str(config_file(node)))
    assert cli("status", "--json").json["node"] == node.name


def test_an_option_wins_over_the_environment(cli, node, monkeypatch, impostor):
    server = impostor(b"")
    monkeypatch.setenv("MESHBROKER_URL", server.url)
    assert cli("status", at=node).status == 0
    assert "only one" in cli("status", "--url", server.url, at=node).failure(2)
    assert server.requests == []


def test_a_node_that_was_killed_is_not_running_even_if_another_has_its_port(cli, mesh):
    first, second = mesh.node("first"), mesh.node("second")
    first.config["http"] = second.config["http"] = {"listen": f"{HOST}:{mesh.free_port()}"}
    first.start().kill()
    assert "node first is not running (nothing listens" in cli("status", at=first).failure(3)
    second.start()
    assert "node first is not running (another node" in cli("status", at=first).failure(3)


def test_a_proxy_from_the_environment_is_for_other_machines_only(cli, node, impostor, monkeypatch):
    proxy = impostor(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
    monkeypatch.setenv("http_proxy", proxy.url)
    assert cli("queue", "list", at=node).status == 0
    assert cli("queue", "list", "--url", http_url(node)).status == 0
    assert cli("queue", "list", "--url", http_url(node).replace(HOST, "localhost")).status == 0
    assert proxy.requests == []
    assert not find_node(None, "http://node.example", None).direct


def test_a_redirect_does_not_take_the_login_elsewhere(cli, impostor):
    elsewhere = impostor(b"")
    server = impostor(f"HTTP/1.1 302 Found\r\nLocation: {elsewhere.url}\r\n\r\n".encode())
    assert "302" in cli("status", "--url", server.url).failure(3)
    assert elsewhere.requests == []


@pytest.mark.parametrize("body", [b"<html>", b"", b'{"some": "json"}', b"[1]"])
def test_another_kind_of_server_gets_one_line(cli, impostor, body):
    server = impostor(b"HTTP/1.1 200 OK\r\n\r\n" + body)
    assert "not a node" in cli("status", "--url", server.url).failure(3)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("--url http://admin:hunter2@{at}", 3),
        ("--url amqp://admin:hunter2@{at}", 2),
        ("--url admin:hunter2@{at}", 2),
        ("http://admin:hunter2@{at}", 2),
        ("--config http://admin:hunter2@{at}", 1),
        ("--password=hunter2", 2),
    ],
)
def test_no_mistake_repeats_the_password(cli, arguments, status):
    with reserved_port() as port:
        assert "hunter2" not in cli("status", *arguments.format(at=f"{HOST}:{port}").split()).failure(status)


@pytest.mark.parametrize(
    "url", ["http://a:hunter2", "http://a:hunter2/x@b", "http://a:12/hunter2@b", "http://[hunter2"]
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(Failure, match="percent-encode") as caught:
        find_node(None, url, None)
    assert "hunter2" not in str(caught.value)


def test_a_usage_error_is_one_escaped_line(cli):
    line = cli("queue", "list", HOSTILE).failure(2)
    assert "[red]x[/b]" in line
    assert line.isprintable()
    assert line.endswith("see `meshbroker queue list --help`")
