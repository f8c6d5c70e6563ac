"""Each test changes one line in a copy of the sources, and expects the simulator to notice."""

import compileall
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.simulation.bugs import BUGS
from tests.support.paths import ROOT


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for package in ("meshbroker", "tests/simulation", "tests/support"):
        shutil.copytree(ROOT / package, folder / package, ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    (folder / "tests/__init__.py").touch()
    compileall.compile_dir(folder, quiet=1)
    return folder


@contextmanager
def planted(bug, sources):
    source = sources / "meshbroker" / bug.path
    text = source.read_text()
    assert text.count(bug.right) == 1
    original = source.rename(sources / "original")
    source.write_text(text.replace(bug.right, bug.wrong))
    try:
        yield
    finally:
        original.replace(source)


def simulate_in(folder, *arguments):
    command = [sys.executable, "-B", "-m", "tests.simulation", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def search(bug, sources):
    return simulate_in(sources, "0", "1000", "--stop", bug.complaint, "--focus", bug.focus)


@pytest.mark.parametrize("name", BUGS)
def test_the_simulator_catches_a_planted_bug(name, sources):
    with planted(BUGS[name], sources):
        failure = search(BUGS[name], sources)
    assert failure.returncode == 1
    assert re.search(BUGS[name].complaint, failure.stdout)


def test_a_failure_says_how_to_see_it_again(sources):
    bug = replace(BUGS["expiring early"], complaint="")
    with planted(bug, sources):
        failure = search(bug, sources)
        advice = re.search(r"python -m tests.simulation (.*)", failure.stdout)
        assert failure.stdout in simulate_in(sources, *advice[1].split()).stdout
