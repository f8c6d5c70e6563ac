import pytest

from meshbroker.federation.retirement import CHECKING, DRAINING, HANDING_OVER, LEAVING, RETIRED
from tests.simulation.retirement import Retiring

SEEDS = {CHECKING: 1, DRAINING: 1, HANDING_OVER: 5, LEAVING: 2, RETIRED: 1}


@pytest.mark.parametrize("victim", ["a", "b"], ids=["the retiring node", "the heir"])
@pytest.mark.parametrize("stage", SEEDS)
def test_the_heir_gets_each_message_once_whichever_end_fails(stage, victim):
    for seed in range(SEEDS[stage]):
        Retiring(f"{stage} {victim} {seed}").run(stage, victim)
