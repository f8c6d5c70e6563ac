import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.e2e.cli.helpers import config_file


@pytest.fixture
def listener(tmp_path):
    """Holds the port that node.toml names."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (tmp_path / "node.toml").write_text(f'amqp.listen = "127.0.0.1:{listener.getsockname()[1]}"\n')
        yield listener


def test_version_says_whether_the_core_is_compiled(meshbroker, tmp_path):
    ask = [sys.executable, "-c", "import meshbroker.node as node; print(node.__file__)"]
    file = subprocess.check_output(ask, cwd=tmp_path, text=True).strip()
    build = "plain Python" if file.endswith(".py") else "compiled"
    result = meshbroker("--version")
    assert result.returncode == 0
    assert result.stdout.startswith(f"meshbroker {version('meshbroker')} ({build})")


def test_help_lists_the_commands(meshbroker):
    result = meshbroker("--help")
    assert result.returncode == 0
    assert "\n  run " in result.stdout
    assert "\n  check " in result.stdout


def test_check_without_a_file_is_a_usage_error(meshbroker):
    result = meshbroker("check")
    assert result.returncode == 2
    assert "FILE" in result.stderr


def test_check_accepts_a_good_file_and_creates_nothing(meshbroker, listener, tmp_path):
    listener.close()
    with (tmp_path / "node.toml").open("a") as file:
        file.write('http.listen = "127.0.0.1:0"')
    result = meshbroker("check", "node.toml")
    assert (result.returncode, result.stderr) == (0, "")
    assert "node.toml is valid" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["node.toml"]


def test_a_name_beyond_the_locale_is_printed_escaped(meshbroker, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "node.toml").write_text('node.name = "zürich"\namqp.listen = "127.0.0.1:0"', encoding="utf-8")
    result = meshbroker("check", "node.toml")
    assert (result.returncode, result.stderr) == (0, "")
    assert r"node z\xfcrich" in result.stdout


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_bad_file_gets_one_line_and_status_1(meshbroker, tmp_path, command):
    (tmp_path / "node.toml").write_text('[node]\nnmae = "a"')
    result = meshbroker(command, "node.toml")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "node.toml: node.nmae is not a setting; did you mean name?\n"


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_missing_file_gets_one_line_and_status_1(meshbroker, command):
    result = meshbroker(command, "missing.toml")
    assert result.returncode == 1
    assert result.stderr.startswith("missing.toml cannot be read (No such file")
    assert result.stderr.count("\n") == 1


def test_check_reports_a_port_in_use_just_as_run_does(meshbroker, listener):
    checked, ran = meshbroker("check", "node.toml"), meshbroker("run", "node.toml")
    assert (checked.returncode, ran.returncode) == (1, 1)
    assert checked.stderr == ran.stderr
    assert checked.stderr.startswith("node.toml: amqp.listen ")
    assert "in use" in checked.stderr
    assert checked.stderr.count("\n") == 1


def test_check_accepts_the_file_of_a_running_node(cli, mesh):
    node = mesh.node("busy").start()
    assert "Its node is running" in cli("check", config_file(node)).text
