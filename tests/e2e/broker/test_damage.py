"""A batch that fails its checksum is reported, kept aside and never delivered."""

import re
import sqlite3
from contextlib import closing

import pytest

from tests.support.clients import batch, bodies, dead_letter_to, persistent

JOBS = batch("job", 6)
REPORT = re.compile(r"queue 'jobs': messages (\d+) to (\d+) of page \d+ failed their checksum")


def damage(node, body):
    """Flip a byte of this body in a stopped node's store, and return what it has become."""
    path = node.data_dir / "store.sqlite3"
    data, broken = path.read_bytes(), bytes([body[0] ^ 1]) + body[1:]
    assert body in data
    path.write_bytes(data.replace(body, broken))
    return broken


@pytest.mark.parametrize("index", [0, 3, 5], ids=["first", "middle", "last"])
def test_a_damaged_batch_costs_only_its_own_messages(solo, index):
    solo.start().publish(solo.declare("jobs"), JOBS)  # Each waits for its confirm, so is a batch.
    solo.publish(solo.declare("other"), [b"unharmed"])
    solo.stop()
    broken = damage(solo, JOBS[index])
    solo.start().publish("jobs", [b"new"])
    rest = [*JOBS[:index], *JOBS[index + 1 :], b"new"]
    assert solo.worker("jobs", prefetch=0, stuck=True).wait_for(len(rest)) == rest
    assert REPORT.search(solo.wait_log("checksum")).groups() == (str(index), str(index))
    assert solo.ready_count("jobs") == 0
    solo.stop()
    with closing(sqlite3.connect(solo.data_dir / "store.sqlite3")) as store:
        ((payload,),) = store.execute("SELECT payload FROM damaged")
    assert broken in payload
    assert (bodies(solo.start().drain("jobs")), bodies(solo.drain("other"))) == (rest, [b"unharmed"])
    assert "checksum" not in solo.log


def test_a_queue_that_lost_all_it_held_is_empty_and_has_its_room_back(solo):
    arguments = {"x-max-priority": 3, "x-max-length-bytes": len(JOBS[0]), "x-overflow": "reject-publish-dlx"}
    solo.start().declare("jobs", arguments | dead_letter_to(solo.declare("dead")))
    solo.publish("jobs", JOBS[:1], properties=persistent(priority=3))
    solo.stop()
    damage(solo, JOBS[0])
    assert solo.start().drain("jobs") == []
    solo.publish("jobs", JOBS[1:2])
    assert (bodies(solo.drain("jobs")), solo.drain("dead")) == (JOBS[1:2], [])
