"""A real Celery worker in one region, and its tasks' home in another."""

import os
import re

import pytest
from amqp import NotFound

from tests.e2e.compatibility.celery_app import make_app
from tests.e2e.compatibility.worker_process import worker_process
from tests.support.mesh import Mesh, reviewed
from tests.support.paths import ROOT
from tests.support.waiting import wait_until

WAITING = 300  # more than a consumer with no prefetch limit is lent at first


def solo_worker(app, node, log, *more):
    command = ["celery", "--app", f"tests.e2e.compatibility.celery_app:{app}", "--broker", node.url, "worker"]
    options = ["--pool", "solo", "--hostname", "worker@test", "-l", "info", "--without-mingle", *more]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("CELERY_")}
    return worker_process([*command, *options], environment, log, b"worker@test ready")


def test_the_guides_step_lets_a_region_with_no_worker_send_a_countdown_to_a_quorum_queue(mesh, tmp_path):
    guide = (ROOT / "docs/guides/frameworks.md").read_text()
    step = re.search(r"```python\n(from kombu.*?)```", guide, re.DOTALL)[1]
    home, away = (mesh.node(name, federated=["celery"]) for name in ("home", "away"))
    away.add_upstream(home)
    mesh.start()
    with solo_worker("quorum_app", away, tmp_path / "worker.log"), make_app(home.url, quorum=True) as app:
        with pytest.raises(NotFound, match="celery_delayed_27"):
            app.tasks["add"].apply_async([1, 1], countdown=1, retry=False, ignore_result=True)
        exec(step, {"app": app})
        assert app.tasks["add"].apply_async([2, 3], countdown=1).get(60) == 5


def test_a_worker_with_no_prefetch_limit_gets_each_task_once_across_the_homes_crash(tmp_path):
    log = tmp_path / "worker.log"

    def received():
        return re.findall(r"Task add\[(.+?)\] received", log.read_text())

    def send(count, **options):
        with make_app(home.url) as app:
            app.conf.broker_transport_options = {"confirm_publish": True}
            for _ in range(count):
                app.tasks["add"].apply_async([0, 0], ignore_result=True, **options)

    with reviewed(Mesh(tmp_path)) as mesh:
        home, away = (mesh.node(name, federated=["celery"]) for name in ("home", "away"))
        away.add_upstream(home)
        mesh.start()
        with solo_worker("app", away, log, "--prefetch-multiplier", "0"):
            send(WAITING, countdown=3600)
            wait_until(lambda: len(received()) == WAITING, "the worker to hold every task")
            home.kill()
            home.start()
            send(1)
            wait_until(lambda: "succeeded" in log.read_text(), "an ordinary task to run")
            assert len(received()) == len(set(received())) == WAITING + 1
