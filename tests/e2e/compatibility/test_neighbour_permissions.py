"""Links and routes need only the permissions that the guides ask for, on the strictest RabbitMQ too."""

import pytest
from pika import frame
from pika.spec import Basic, Exchange, Queue

from tests.support.clients import batch, bodies
from tests.support.ports import HOST
from tests.support.rabbitmq import shares_rabbitmq
from tests.support.raw import PROTOCOL_HEADER
from tests.support.waiting import wait_until

pytestmark = shares_rabbitmq

JOBS = batch("job", 20)


class Strict:
    """Stands in for RabbitMQ 4.2.6 and 4.3.0, where a passive declare needs the configure permission.

    It makes such declares active, so that any version refuses them with the error that those give.
    """

    def __init__(self, methods):
        self._methods = methods
        self._unread = b""

    def __call__(self, data):
        if data == PROTOCOL_HEADER:
            return data
        self._unread += data
        edited = []
        while len(self._unread) >= (size := 8 + int.from_bytes(self._unread[3:7])):
            whole, self._unread = self._unread[:size], self._unread[size:]
            edited.append(self._edit(frame.decode_frame(whole)[1]) or whole)
        return b"".join(edited)

    def _edit(self, request):
        method = getattr(request, "method", None)
        self._methods.append(method)
        if not getattr(method, "passive", False) or getattr(method, "queue", "").startswith("meshbroker: "):
            return None
        method.passive = False
        if isinstance(method, Exchange.Declare):
            method.type = "fanout"
        return request.marshal()


@pytest.mark.parametrize("strict", [False, True], ids=["as it is", "strict"])
def test_links_and_routes_work_with_the_least_permissions_where_queues_are_quorum(mesh, rabbit, strict):
    rabbit.api("PUT", "vhosts", default_queue_type="quorum")  # which 3.10 ignores
    own = "^meshbroker: "
    rabbit.add_user(
        configure=own, write=rf"{own}|^(amq\.default|outbound)$", read=f"{own}|^(jobs|pulled|events)$"
    )
    for exchange in ("events", "outbound"):
        rabbit.own.exchange_declare(exchange, "fanout", durable=True)
    proxy, methods = mesh.proxy(rabbit), []
    if strict:
        proxy.new_editor = lambda: Strict(methods)
    url = f"amqp://{rabbit.vhost}:secret@{HOST}:{proxy.port}/{rabbit.vhost}"
    node = mesh.node("node", federated=["jobs"])
    node.add_upstream(rabbit, url=url, exchanges=["events"])
    for queue in ("pulled", "pushed", "sent", "copies"):
        node.add_queue(queue)
    node.add("exchanges", name="events", type="fanout")
    node.add("bindings", source="events", queue="copies")
    node.add("routes", name="pulled", url=url)
    node.add("routes", name="pushed", url=url, direction="push")
    node.add("routes", name="sent", url=url, direction="push", to_exchange="outbound")
    mesh.start()

    # What is missing there is waited for.
    worker = node.worker("jobs", prefetch=3)
    for queue in ("pushed", "sent"):
        node.publish(queue, JOBS)
    for queue in ("pulled", "pushed"):
        node.wait_log(f"has no queue {queue!r}")
    for queue in ("jobs", "pulled", "pushed", "sent"):
        rabbit.declare(queue, "quorum")
    rabbit.own.queue_bind("sent", "outbound")
    wait_until(lambda: rabbit.keys_bound_to("events"), "the link's binding")
    rabbit.publish("jobs", JOBS)
    rabbit.publish("pulled", JOBS)
    rabbit.publish("", JOBS, exchange="events")

    assert worker.finish(len(JOBS)) == JOBS
    assert bodies(node.collect("pulled", len(JOBS))) == bodies(node.collect("copies", len(JOBS))) == JOBS
    assert bodies(rabbit.collect("pushed", len(JOBS))) == JOBS
    assert sorted(bodies(rabbit.collect("sent", len(JOBS)))) == JOBS
    assert rabbit.api("GET", "queues", "meshbroker: events -> node")["type"] == "classic"
    if strict:  # 4.3 has neither a global prefetch nor transient queues
        assert {each.global_qos for each in methods if isinstance(each, Basic.Qos)} == {False}
        declares = [each for each in methods if isinstance(each, Queue.Declare) and each.arguments]
        assert {each.durable for each in declares} == {True}
