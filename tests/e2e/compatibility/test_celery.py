"""A real Celery worker, with its usual process pool, gossip and remote control."""

import os

import pytest

from tests.e2e.compatibility.celery_app import make_app
from tests.e2e.compatibility.worker_process import worker_process
from tests.support.mesh import Mesh, review_log
from tests.support.waiting import wait_until

# The tests share one worker, which takes seconds to start.
pytestmark = pytest.mark.xdist_group("celery")

PREFETCH = 2
RESULT_S = 60
QUEUE = "celery"


def running_worker(url, log):
    command = ["celery", "--app", "tests.e2e.compatibility.celery_app", "--broker", url, "worker"]
    options = ["--concurrency", "1", "--prefetch-multiplier", str(PREFETCH), "--hostname", "worker@test"]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("CELERY_")}
    return worker_process([*command, *options, "--loglevel", "info"], environment, log, b"worker@test ready")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("celery")
    log = folder / "worker.log"
    with Mesh(folder) as mesh:
        node = mesh.node("home").start()
        with running_worker(node.url, log):
            yield node
            # Celery hides a closed channel by connecting again.
            assert "Traceback" not in log.read_text()
        review_log(node)


@pytest.fixture(scope="module")
def app(home):
    with make_app(home.url) as app:
        yield app


def test_a_result_comes_back(app):
    assert app.tasks["add"].delay(2, 3).get(RESULT_S) == 5


def test_a_task_is_retried_until_it_succeeds(app):
    assert app.tasks["succeed_at_third_try"].delay().get(RESULT_S) == 2


def test_waiting_tasks_run_in_order_of_priority(app, home):
    priorities = [1, 7, 0, 9, 4]
    app.control.cancel_consumer(QUEUE)
    wait_until(lambda: home.consumer_count(QUEUE) == 0, "the worker to pause")
    results = {each: app.tasks["take_place"].apply_async([each], priority=each) for each in priorities}
    home.wait_ready_count(QUEUE, len(priorities))
    app.control.add_consumer(QUEUE)

    orders = {each: result.get(RESULT_S) for each, result in results.items()}
    assert orders[0] == [9, 7, 4, 1, 0]


def test_an_ordinary_task_runs_while_more_countdown_tasks_wait_than_the_prefetch(app):
    waiting = [app.tasks["add"].apply_async([0, 0], countdown=3600) for _ in range(5 * PREFETCH)]

    assert app.tasks["add"].delay(20, 22).get(RESULT_S) == 42
    scheduled = app.control.inspect(["worker@test"], timeout=RESULT_S).scheduled()["worker@test"]
    assert {entry["request"]["id"] for entry in scheduled} == {result.id for result in waiting}
