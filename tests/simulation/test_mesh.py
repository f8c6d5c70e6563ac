import os
import subprocess
import sys

import pytest

from tests.simulation.focus import FOCI
from tests.simulation.run import simulate
from tests.support.paths import ROOT

SEEDS = 200
SEEDS_PER_TEST = 50
SEEDS_PER_FOCUS = 8


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_PER_TEST))
def test_a_mesh_keeps_its_promise_then_drains_and_goes_quiet(first):
    for seed in range(first, first + SEEDS_PER_TEST):
        simulate(seed)


@pytest.mark.parametrize("focus", FOCI)
def test_a_mesh_keeps_its_promise_under_much_of_one_feature(focus):
    for seed in range(SEEDS_PER_FOCUS):
        simulate(seed, focus=focus)


def test_a_seed_gives_the_same_run_under_any_hash_seed():
    def trace(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "0", "6", "--trace"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=True).stdout

    first = trace("1")
    assert b"link.lend" in first
    assert first == trace("2")
