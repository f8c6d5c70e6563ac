import subprocess
import sys

import pytest


@pytest.fixture
def meshbroker(tmp_path):
    def run(*arguments, stdin=""):
        command = [sys.executable, "-m", "meshbroker", *arguments]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True, timeout=60)

    return run
