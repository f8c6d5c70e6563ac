"""Who may touch the queue in which copies wait for another node."""

import pika
import pytest

from tests.e2e.auth.helpers import PASSWORD, add_user
from tests.support.api import path
from tests.support.clients import consume, dead_letter_to, refused, round_trip
from tests.support.mesh import Mesh, review_log
from tests.support.ports import HOST
from tests.support.waiting import wait_until

BUFFER = "amq.link.away"
QUEUE = path("queues", "/", BUFFER)
BINDINGS = path("bindings", "/", "e", "amq.direct", "q", BUFFER)

# Each is the log's word for it, and the act. In this order, each has something to work on.
OVER_AMQP = [
    ("bind", lambda channel: channel.queue_bind(BUFFER, "amq.direct", "k")),
    ("unbind", lambda channel: channel.queue_unbind(BUFFER, "amq.direct", "k")),
    ("read", lambda channel: channel.basic_get(BUFFER)),
    ("read", lambda channel: consume(channel, BUFFER)),
    ("purge", lambda channel: channel.queue_purge(BUFFER)),
    ("delete", lambda channel: channel.queue_delete(BUFFER)),
]
OVER_HTTP = [
    ("bind", ("POST", BINDINGS, {"routing_key": "k"})),
    ("unbind", ("DELETE", f"{BINDINGS}/k")),
    ("read", ("POST", f"{QUEUE}/get", {"ackmode": "ack_requeue_true"})),
    ("read", ("POST", f"{QUEUE}/get", {"ackmode": "ack_requeue_false"})),
    ("read", ("POST", f"{QUEUE}/hold", {})),
    ("purge", ("DELETE", f"{QUEUE}/contents")),
    ("delete", ("DELETE", QUEUE)),
]


def home_with_a_copy(mesh):
    home, away = mesh.node("home", federated=["jobs"]).serve_http(), mesh.node("away")
    add_user(home, "app", tags=["monitoring", "impersonator"])
    add_user(home, "operator", tags=["administrator"])
    add_user(home, "narrow", tags=["administrator"], read="^jobs")
    add_user(home, "away", tags=["link"])
    for node in (home, away):
        node.add("exchanges", name="events", type="fanout", federated=True)
    away.add_upstream(home, url=f"amqp://away:{PASSWORD}@{HOST}:{home.port}/", exchanges=["events"])
    mesh.start()
    away.bind(away.declare("inbox"), "events")
    wait_until(lambda: home.api.send("GET", QUEUE).status == 200, "the buffer")
    away.stop()
    copy = {"routing_key": "", "payload": "copy", "properties": {}}
    assert home.api.do("POST", path("exchanges", "/", "events", "publish"), copy)["routed"]
    return home


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("buffers")) as mesh:
        yield home_with_a_copy(mesh)


@pytest.fixture
def home(running, channel_as):
    """Its buffer must be as it was, which anybody may see."""
    yield running
    assert channel_as(running.port, "app").queue_declare(BUFFER, passive=True).method.message_count == 1
    review_log(running)


def wait_verdicts(home, user, verdict, acts):
    start, end = f"user {user!r} {verdict} to ", f" buffer {BUFFER!r} in vhost '/'"
    home.wait_log(start, len(acts))
    logged = [line.partition(start)[2] for line in home.log.splitlines() if start in line]
    assert logged == [act + end for act, _ in acts]


def test_no_pattern_lets_another_user_than_an_administrator_touch_a_buffer(home, channel_as):
    over_amqp = [*OVER_AMQP, ("configure", lambda channel: channel.queue_declare(BUFFER, durable=True))]
    over_http = [*OVER_HTTP, ("configure", ("PUT", QUEUE, {"durable": True}))]
    for act, perform in over_amqp:
        with refused(403, f"user 'app' needs the tag administrator to {act} "):
            perform(channel_as(home.port, "app"))
    for _, request in over_http:
        reply = home.api.as_user("app", PASSWORD).send(*request)
        assert reply.status == 401 and "needs the tag administrator" in reply.reason
    wait_verdicts(home, "app", "is not allowed", over_amqp + over_http)


@pytest.mark.parametrize("user", ["app", "operator"])
def test_the_default_exchange_does_not_lead_to_a_buffer(home, channel_as, user):
    channel = channel_as(home.port, user)
    copied = [pika.BasicProperties(headers={header: [BUFFER]}) for header in ("CC", "BCC")]
    for key, properties in [(BUFFER, None), *(("nowhere", each) for each in copied)]:
        with pytest.raises(pika.exceptions.UnroutableError):
            channel.basic_publish("", key, b"forged", properties, mandatory=True)
    assert not home.api.as_user(user, PASSWORD).publish(BUFFER, "forged")
    dying = channel.queue_declare("", exclusive=True, arguments=dead_letter_to(BUFFER)).method.queue
    channel.basic_publish("", dying, b"forged")
    channel.basic_reject(channel.basic_get(dying)[0].delivery_tag, requeue=False)
    round_trip(channel)


def test_a_reply_from_another_node_does_not_reach_a_buffer(mesh, channel_as):
    home = home_with_a_copy(mesh)
    worker = mesh.node("worker", federated=["jobs"])
    worker.add_upstream(home, url=f"amqp://away:{PASSWORD}@{HOST}:{home.port}/")
    channel_as(home.port, "app").basic_publish("", "jobs", b"request", pika.BasicProperties(reply_to=BUFFER))
    channel = channel_as(worker.start().port, "guest", "guest")
    wait_until(lambda: channel.basic_get("jobs")[0], "the request")
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("", BUFFER, b"forged", mandatory=True)
    assert home.api.queue(BUFFER)["messages"] == 1


def test_an_empty_name_after_a_passive_declare_is_no_way_in(home, channel_as):
    channel = channel_as(home.port, "away")
    channel.queue_declare(BUFFER, passive=True)
    with refused(403, "needs the tag administrator"):
        channel.queue_purge("")


def test_an_administrator_needs_the_permission_too_and_cannot_redeclare_a_buffer(home, channel_as):
    with refused(403, "refused for user 'narrow'"):
        channel_as(home.port, "narrow").queue_purge(BUFFER)
    home.wait_log("user 'narrow' is not allowed to purge")
    with refused(403, "reserved prefix"):
        channel_as(home.port, "operator").queue_declare(BUFFER, durable=True)


@pytest.mark.parametrize("protocol", ["amqp", "http"])
def test_what_an_administrator_does_to_a_buffer_is_logged_by_name(mesh, channel_as, protocol):
    home = home_with_a_copy(mesh)
    acts = OVER_AMQP if protocol == "amqp" else OVER_HTTP
    for _, act in acts:
        if protocol == "amqp":
            act(channel_as(home.port, "operator"))
        else:
            home.api.as_user("operator", PASSWORD).do(*act)
    assert home.api.send("GET", QUEUE).status == 404
    wait_verdicts(home, "operator", "is allowed", acts)
