"""Each test changes one line in a copy of the sources, and expects the simulator to notice."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

BUGS = {
    "confirming before the commit": (
        "session/confirms.py",
        "elif result & NEEDS_COMMIT and self._ticket != journal.ticket:",
        "elif False:",
        "lost from",
    ),
    "forgetting acks on resume": (
        "federation/borrower.py",
        "for order in self._orders:",
        "for order in [link.Settle(runs=b'') if type(o) is link.Settle else o for o in self._orders]:",
        "loans out to|messages of .* wait at",
    ),
    "confirming a reply before its commit": (
        "federation/replies.py",
        "if result & NEEDS_COMMIT:",
        "if False:",
        "lost from replies",
    ),
    "delivering a copy before its commit": (
        "broker/queue.py",
        "entry.ticket = journal.ticket",
        "pass",
        "delivered twice unflagged",
    ),
}


def simulate_in(folder, *arguments):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("bug", BUGS)
def test_the_simulator_catches_a_planted_bug_and_says_how_to_see_it_again(bug, tmp_path):
    path, right, wrong, complaint = BUGS[bug]
    for package in ("meshbroker", "tests/simulation", "tests/support"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    (tmp_path / "tests/__init__.py").touch()
    source = tmp_path / "meshbroker" / path
    text = source.read_text()
    assert text.count(right) == 1
    source.write_text(text.replace(right, wrong))

    search = simulate_in(tmp_path, "0", "300", "--stop")
    assert search.returncode == 1
    assert re.search(complaint, search.stdout)

    advice = re.search(r"python -m tests.simulation (.*)", search.stdout)
    assert search.stdout in simulate_in(tmp_path, *advice[1].split()).stdout
