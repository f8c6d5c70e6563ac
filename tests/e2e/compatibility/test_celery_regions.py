"""A real Celery worker in one region, and its tasks' home in another."""

import os
import re

from tests.e2e.compatibility.celery_app import make_app
from tests.e2e.compatibility.worker_process import worker_process
from tests.support.mesh import Mesh, reviewed
from tests.support.waiting import wait_until

WAITING = 300  # more than a consumer with no prefetch limit is lent at first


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
        command = ["celery", "--app", "tests.e2e.compatibility.celery_app", "--broker", away.url, "worker"]
        options = ["--pool", "solo", "--prefetch-multiplier", "0", "--hostname", "worker@test", "-l", "info"]
        environment = {key: value for key, value in os.environ.items() if not key.startswith("CELERY_")}
        with worker_process([*command, *options, "--without-mingle"], environment, log, b"worker@test ready"):
            send(WAITING, countdown=3600)
            wait_until(lambda: len(received()) == WAITING, "the worker to hold every task")
            home.kill()
            home.start()
            send(1)
            wait_until(lambda: "succeeded" in log.read_text(), "an ordinary task to run")
            assert len(received()) == len(set(received())) == WAITING + 1
