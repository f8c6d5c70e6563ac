"""Runs each scenario of rhea_scenarios.js."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.auth.helpers import PASSWORD, Authority, add_tls, add_user
from tests.support.mesh import Mesh, reviewed
from tests.support.ports import HOST

SCRIPT = Path(__file__).with_name("rhea_scenarios.js")
FOLDERS = [f"{sys.prefix}/node_modules", *filter(None, os.environ.get("NODE_PATH", "").split(os.pathsep))]
INSTALLED = shutil.which("node") and any(Path(each, "rhea").is_dir() for each in FOLDERS)

pytestmark = [
    pytest.mark.skipif(not INSTALLED, reason="needs node, and rhea, which `make test` installs with npm"),
    pytest.mark.xdist_group("rhea"),
]


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rhea")
    with reviewed(Mesh(folder)) as mesh:
        node, authority = mesh.node("rhea"), Authority(folder / "authority")
        tls_port = add_tls(mesh, node, authority.issue("rhea", "localhost"), client_ca_file=authority.file)
        node.config["vhosts"] = [{"name": "red"}]
        node.config["amqp"]["anonymous_user"] = "reader"
        node.config["limits"] = {"max_message_bytes": 4 << 20}
        rights = {"configure": ".*", "write": ".*", "read": ".*"}
        add_user(node, "app", permissions=[{"vhost": each, **rights} for each in ("/", "red")])
        add_user(node, "reader", password_hash=None, read=".*")
        ports = {"host": HOST, "port": node.start().port, "tls_port": tls_port}
        yield {**ports, "password": PASSWORD, "ca_file": authority.file, **authority.issue("reader")}


@pytest.mark.parametrize("scenario", re.findall(r"^  async (\w+)\(", SCRIPT.read_text(), re.MULTILINE))
def test_with_rhea(setting, scenario, name):
    done = subprocess.run(
        ["node", SCRIPT, scenario, json.dumps(setting | {"name": name})],
        env=os.environ | {"NODE_PATH": os.pathsep.join(FOLDERS)},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr
