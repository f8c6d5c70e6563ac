"""examples/lost-region, as it is shipped but for its ports."""

import re
import shutil
import subprocess
import sys

from tests.support.paths import ROOT
from tests.support.postgres import programs


def test_nothing_confirmed_is_missing_when_a_node_and_its_database_die_together(mesh, tmp_path):
    programs()
    folder = shutil.copytree(ROOT / "examples/lost-region", tmp_path / "example")
    ports = {f":{shipped}": f":{mesh.free_port()}" for shipped in range(5701, 5706)}
    for config in folder.glob("*.toml"):
        config.write_text(re.sub(r":\d+", lambda port: ports[port[0]], config.read_text()))
    with subprocess.Popen([sys.executable, folder / "demo.py"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            output, _ = demo.communicate(timeout=110)
        finally:
            demo.terminate()  # it stops what it has started
    assert demo.returncode == 0, output
    before, after = map(int, re.findall(r"(\d+) confirm", output))
    assert 0 < before < after
    assert output.endswith(" confirmed, 0 missing, 0 repeated without a flag\n")
