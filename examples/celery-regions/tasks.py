"""An ordinary Celery application. Each process is given the URL of the node in its own region."""

import time

from celery import Celery, Task

app = Celery("tasks", backend="rpc://")
# Without these two, Celery can lose a task on any broker.
app.conf.broker_transport_options = {"confirm_publish": True}
app.conf.task_acks_late = True


@app.task
def add(left: int, right: int) -> int:
    return left + right


@app.task
def clock() -> float:
    return time.time()


@app.task(bind=True)
def succeed_at_second_try(task: Task) -> int:
    if not task.request.retries:
        raise task.retry(countdown=0.1)
    return task.request.retries + 1
