import json
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import pytest

from meshbroker.cli.app import main
from tests.cli.importing.conftest import imported  # noqa: F401
from tests.e2e.cli.helpers import ServingMesh, address, canned_server
from tests.support.mesh import reviewed


@pytest.fixture
def mesh(tmp_path):
    with reviewed(ServingMesh(tmp_path)) as mesh:
        yield mesh


@pytest.fixture(scope="session")
def shared_node(tmp_path_factory):
    with ServingMesh(tmp_path_factory.mktemp("shared")) as mesh:
        yield mesh.node("shared")


@pytest.fixture
def meshbroker(tmp_path):
    def run(*arguments, stdin=""):
        command = [sys.executable, "-m", "meshbroker", *arguments]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True, timeout=60)

    return run


class Outcome(NamedTuple):
    status: int
    data: bytes
    errors: str

    @property
    def text(self):
        assert self.status == 0, self.errors
        return self.data.decode()

    @property
    def json(self):
        return json.loads(self.data)

    def row(self, first):
        """The cells of the table's line that starts with this cell."""
        return next(
            cells for line in self.data.decode().splitlines() if (cells := line.split())[:1] == [first]
        )

    def failure(self, status):
        """The one line of a failure."""
        assert (self.status, self.data) == (status, b""), self.errors
        assert self.errors.count("\n") == 1
        return self.errors.rstrip("\n")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for key in list(os.environ):
        if key.lower().endswith("_proxy") or key.startswith(
            ("MESHBROKER_", "FORCE_COLOR", "NO_COLOR", "TTY_")
        ):
            monkeypatch.delenv(key)


@pytest.fixture
def cli(capfdbinary, monkeypatch, tmp_path):
    """Runs a command in this process, which spares an interpreter's start. `at` is the node to address."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, at=None):
        capfdbinary.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(sys, "argv", ["meshbroker", *map(str, arguments), *(address(at) if at else [])])
            main()
        data, errors = capfdbinary.readouterr()
        return Outcome(ended.value.code, data, errors.decode())

    return run


@pytest.fixture
def ask(cli, node):
    """Runs a command against the shared node."""
    return partial(cli, at=node)


@pytest.fixture
def impostor():
    """Makes servers that are no node: each gives every request the same bytes."""
    with ExitStack() as servers:
        yield lambda answer: servers.enter_context(canned_server(answer))
