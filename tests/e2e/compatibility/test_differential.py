"""Random steps get the same answers from a node as from RabbitMQ.

SEEDS=100-600 plays those seeds in place of the usual ones, and SEEDS=7 that one.
Every fourth seed has quorum queues.
"""

from contextlib import closing

import pytest

from tests.amqp091.server.seeds import seeds
from tests.e2e.compatibility.comparison import Comparison
from tests.e2e.compatibility.quorum_script import QuorumScript
from tests.e2e.compatibility.script import Script
from tests.support.rabbitmq import shares_rabbitmq

pytestmark = shares_rabbitmq

STEPS = 150


@pytest.mark.parametrize("seed", seeds(1, 30))
def test_a_node_answers_random_steps_as_rabbitmq_does(node, rabbitmq, seed):
    quorum = seed % 4 == 0
    script = (QuorumScript if quorum else Script)(seed, f"s{seed}.", rabbitmq.version)
    with closing(Comparison(node.port, rabbitmq, f"Repeat with SEEDS={seed}", quorum)) as comparison:
        for step in script.steps(STEPS):
            script.learn(step, comparison.play(step), comparison.node.queues)
