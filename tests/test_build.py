import runpy
import subprocess
import sys
from pathlib import Path

import setuptools

from tests.support.paths import ROOT


def test_the_build_compiles_every_module_that_a_node_runs(monkeypatch):
    """One that it left out would run as plain Python, silently. `.ci/run` checks the wheel itself."""
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(setuptools, "setup", lambda: None)
    listed = {ROOT / each for each in runpy.run_path("setup.py")["core_sources"]()}
    loaded = subprocess.check_output([sys.executable, "-m", "tests.support.core"], text=True).splitlines()
    assert set(map(Path, loaded)) == {each for each in listed if each.parent.name != "bench"}
