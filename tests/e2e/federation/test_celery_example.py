"""examples/celery-regions, as it is shipped but for its ports."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

from tests.support.paths import ROOT

EXAMPLE = ROOT / "examples/celery-regions"


def test_celery_works_with_the_caller_in_one_region_and_the_worker_in_another(mesh, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("data"))
    for shipped in (":5691", ":5692"):
        free = f":{mesh.free_port()}"
        for config in folder.glob("*.toml"):
            assert shipped in config.read_text()
            config.write_text(config.read_text().replace(shipped, free))
    command = [sys.executable, folder / "demo.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as demo:
        try:
            output, _ = demo.communicate(timeout=110)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(demo.pid, signal.SIGKILL)
    assert demo.returncode == 0, output
    checked = [line.split()[0] for line in output.splitlines() if line.startswith("  ")]
    assert checked == ["result", "retry", "countdown", "ping", "revoke"]
