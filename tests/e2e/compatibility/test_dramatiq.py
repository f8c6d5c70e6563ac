"""A real Dramatiq worker in one of two regions, which are linked as docs/guides/frameworks.md says."""

import os
import re
import tomllib
from contextlib import closing

import pytest
from dramatiq import Message

from tests.e2e.compatibility.dramatiq_app import make_broker
from tests.e2e.compatibility.worker_process import worker_process
from tests.support.mesh import Mesh, review_log
from tests.support.paths import ROOT
from tests.support.waiting import wait_until

# The tests share one worker, which takes seconds to start.
pytestmark = pytest.mark.xdist_group("dramatiq")

from_either_region = pytest.mark.parametrize("region", ["with-worker", "without-worker"])
HOUR_MS = 3_600_000


def documented_upstream():
    page = (ROOT / "docs/guides/frameworks.md").read_text(encoding="utf-8")
    (upstream,) = tomllib.loads(re.search(r"## Dramatiq\n.*?```toml(.*?)```", page, re.S)[1])["upstreams"]
    return upstream


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dramatiq")
    log = folder / "worker.log"
    with Mesh(folder) as mesh:
        near, far = mesh.node("with-worker"), mesh.node("without-worker")
        for node, other in [(near, far), (far, near)]:
            node.add("upstreams", **documented_upstream() | {"name": other.name, "url": other.url})
        mesh.start()
        app = "tests.e2e.compatibility.dramatiq_app:set_up_worker"
        command = ["dramatiq", app, "--processes", "1", "--threads", "1"]
        # With a prefetch of one, the order of the runs is the node's.
        environment = os.environ | {"BROKER_URL": near.url, "dramatiq_queue_prefetch": "1"}
        with worker_process(command, environment, log, b"Worker process is ready"):
            wait_until(lambda: near.has_queue("default.XQ"), "the worker to declare its queues")
            yield {node.name: node for node in mesh.nodes}
            # Dramatiq hides a closed channel by connecting again.
            assert "[CRITICAL]" not in log.read_text()
        for node in mesh.nodes:
            review_log(node)


@pytest.fixture
def notes(tmp_path):
    path = tmp_path / "notes"
    path.touch()
    return path


@pytest.fixture
def send(nodes, region, notes):
    with closing(make_broker(nodes[region].url)) as broker:

        def send(actor, *arguments, to=notes, **options):
            return broker.get_actor(actor).send_with_options(args=(str(to), *arguments), **options)

        yield send


def noted(notes, count):
    wait_until(lambda: notes.exists() and notes.read_text().count("\n") >= count, f"{count} runs")
    return notes.read_text().split()


@from_either_region
def test_a_message_runs_when_its_delay_is_over_while_others_still_wait(send, notes):
    for _ in range(3):
        send("note", "later", delay=HOUR_MS)
    send("note", "soon", delay=100)

    assert noted(notes, 1) == ["soon"]


@from_either_region
def test_a_message_is_retried_until_it_succeeds(send, notes):
    send("fail", 2)

    assert noted(notes, 3) == ["try"] * 3


@from_either_region
@pytest.mark.parametrize("retries", [0, 1])
def test_a_message_that_is_given_up_is_dead_lettered_at_its_latest_home(nodes, region, send, notes, retries):
    message = send("fail", 99, max_retries=retries)

    (dead,) = nodes["with-worker" if retries else region].collect("default.XQ", 1)
    assert Message.decode(dead.body).message_id == message.message_id
    assert notes.read_text().split() == ["try"] * (1 + retries)


@pytest.mark.parametrize("region", ["with-worker"])
def test_waiting_messages_run_in_order_of_priority(send, notes, tmp_path):
    gate = tmp_path / "gate"
    send("hold", to=gate)
    noted(gate, 1)
    for priority in [1, 7, 0, 9, 4]:
        send("note", priority, broker_priority=priority)
    gate.unlink()

    assert noted(notes, 5) == ["9", "7", "4", "1", "0"]
