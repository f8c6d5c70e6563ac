"""An AMQP 1.0 receiver of a queue that borrows from RabbitMQ."""

import pytest

from tests.support.bare import notes
from tests.support.clients import batch, bodies, dead_letter_to, flagged
from tests.support.proton import MODIFIED, REJECTED, RELEASED, Client
from tests.support.rabbitmq import shares_rabbitmq

pytestmark = shares_rabbitmq

JOBS = batch("job", 5)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_drain_asks_rabbitmq_first_and_outcomes_reach_it(mesh, rabbit, kind):
    node = mesh.node("node", federated=["jobs"])
    node.add_upstream(rabbit)
    rabbit.declare("dead")
    rabbit.declare("jobs", kind, **dead_letter_to("dead"))
    mesh.start()
    receiver = mesh.enter_context(Client(node.port)).receiver("jobs")
    assert receiver.drain(5) == []
    rabbit.publish("jobs", JOBS)
    held = receiver.drain(2)
    assert bodies(held) == JOBS[:2]
    held += receiver.drain(10)
    assert [(each.body, each.history) for each in held] == [(job, (True, 0)) for job in JOBS]

    held[0].settle()
    held[1].settle(REJECTED)
    held[2].settle(RELEASED)
    held[3].settle(MODIFIED, failed=True, annotations=notes(note="lost"))
    receiver.close()
    assert [each.body for each in rabbit.collect("dead", 1)] == [JOBS[1]]
    assert sorted(flagged(rabbit.collect("jobs", 3))) == JOBS[2:]
