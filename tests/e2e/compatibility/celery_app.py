"""A Celery application with nothing in it that is particular to meshbroker."""

from celery import Celery


def make_app(url=None, quorum=False):
    app = Celery("tasks", broker=url, backend="rpc://", set_as_current=False)
    if quorum:
        app.conf.task_default_queue_type = "quorum"
        app.conf.task_default_exchange_type = "topic"
        app.conf.broker_transport_options = {"confirm_publish": True}
    else:
        app.conf.task_queue_max_priority = 9
    started = []

    @app.task(name="add", shared=False)
    def add(left, right):
        return left + right

    @app.task(name="succeed_at_third_try", bind=True, shared=False)
    def succeed_at_third_try(task):
        if task.request.retries < 2:
            raise task.retry(countdown=0.1)
        return task.request.retries

    @app.task(name="take_place", shared=False)
    def take_place(label):
        """Returns the labels of all that this worker process has run."""
        started.append(label)
        return started

    return app


app = make_app()
quorum_app = make_app(quorum=True)
