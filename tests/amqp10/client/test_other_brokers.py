"""A route over AMQP 1.0 to a broker such as Artemis, frame by frame."""

from random import Random

import pytest
from pika.spec import Basic, BasicProperties
from proton import symbol, uint

from meshbroker.config.addresses import Url
from meshbroker.config.remotes import RouteSettings
from meshbroker.config.settings import LimitSettings, Settings
from meshbroker.config.topology import QueueSettings
from tests.amqp10.client import peer as p
from tests.amqp10.client.peer import Peer, error, section
from tests.support.rig import Rig, encode

DURABLE = section(p.HEADER, [True])
AGAIN = section(p.HEADER, [True, None, None, False, uint(1)])


def rig_with(*directions, vhost="/", limits=None, queue="q", arguments=None, **settings):
    url = (Url(host="far.example", user="ann", password="hunter2", vhost=vhost),)
    routes = [
        RouteSettings(each, url, protocol="1.0", direction=each, queue=queue, **settings)
        for each in directions
    ]
    queues = (QueueSettings("q", arguments=arguments or {}),)
    return Rig(Settings(queues=queues, routes=tuple(routes), limits=limits or LimitSettings()))


def route_of(rig):
    return next(iter(rig.node.routes.by_key.values()))


def attached(rig, *dials, **options):
    peer = Peer(rig, *dials)
    peer.open(**options)
    peer.attach()
    return peer


def job(body, header=DURABLE):
    return header + section(p.DATA, body)


def publish(rig, *bodies):
    persistent = BasicProperties(delivery_mode=2)
    rig.open(*[encode(1, Basic.Publish(routing_key="q"), persistent, body) for body in bodies])


def drain(rig):
    """Each body, and whether it is flagged."""
    answers = rig.open(encode(1, Basic.Consume(queue="q", no_ack=True))).answers()[1]
    return [(body, method.redelivered) for method, _, body in answers if isinstance(method, Basic.Deliver)]


@pytest.mark.parametrize(
    ("direction", "settings", "product", "expected"),
    [
        ("pull", {"queue": "a/b"}, "qpid", ("a/b", ["queue"])),
        ("push", {"to_queue": "a/b"}, "qpid", ("a/b", ["queue"])),
        ("push", {"to_exchange": "news"}, "qpid", ("news", ["topic"])),
        ("pull", {"queue": "a/b"}, "RabbitMQ", ("/queues/a%2Fb", [])),
        ("push", {"to_exchange": "news", "routing_key": "é"}, "RabbitMQ", ("/exchanges/news/%C3%A9", [])),
    ],
)
def test_addresses_take_the_form_that_the_broker_knows(direction, settings, product, expected):
    peer = Peer(rig_with(direction, **settings))
    assert peer.open(product) == "far.example"
    assert peer.attach() == expected


def test_a_routing_key_is_refused_where_no_address_has_one():
    rig = rig_with("push", to_exchange="news", routing_key="k")
    Peer(rig).open()
    assert "remove the route's routing_key" in route_of(rig).obstacle


def test_a_virtual_host_is_used_only_once_it_is_named_in_the_brokers_way():
    rig, dials = rig_with("pull", vhost="shop"), []
    for product in ("qpid", "qpid", "RabbitMQ", "RabbitMQ"):
        peer = Peer(rig)
        dials.append((peer.open(product), len(peer.take(p.ATTACH))))
        peer.hang_up()
    assert dials == [("vhost:shop", 0), ("shop", 1), ("shop", 0), ("vhost:shop", 1)]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (lambda peer: peer.wire.send(b"AMQP\0\0\x09\1"), "does not speak AMQP 1.0"),
        (lambda peer: peer.wire.send(p.AMQP_HEADER), "turn on SASL"),
        (lambda peer: peer.log_in("GSSAPI"), "offers no PLAIN login, only 'GSSAPI'"),
        (lambda peer: peer.log_in(outcome=1), "refused the login"),
        (lambda peer: (peer.log_in(), peer.hang_up()), "virtual host"),
        (lambda peer: (peer.open(), peer.send(p.CLOSE, error("x:busy", "try\nlater"))), "x:busy: try later"),
    ],
)
def test_a_route_that_is_turned_away_says_why_and_shows_no_password(caplog, script, reason):
    rig = rig_with("pull")
    script(Peer(rig))
    assert reason in route_of(rig).obstacle
    assert reason in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("direction", ["pull", "push"])
def test_a_refused_link_is_tried_again_on_the_same_connection(direction):
    rig = rig_with(direction)
    peer = Peer(rig)
    peer.open()
    peer.attach(error("amqp:unauthorized-access", "not for ann"))
    assert "refuses queue 'q': 'amqp:unauthorized-access: not for ann'" in route_of(rig).obstacle
    rig.wait(1)
    peer.attach()
    assert route_of(rig).obstacle == ""


def test_heartbeats_suit_the_broker_and_a_silent_one_is_given_up():
    rig = rig_with("pull")
    peer = attached(rig, idle_ms=1000)
    for second in range(12):
        for _ in range(10):
            rig.wait(0.1)
        peer.take(p.CLOSE)
        assert peer.heartbeats > 2 * second
    for _ in range(20):
        rig.wait(0.1)
    assert "silent" in route_of(rig).obstacle


def test_a_pull_accepts_only_what_is_committed_and_flags_by_the_delivery_count():
    rig = rig_with("pull")
    peer = attached(rig)
    rig.store_stalled = True
    peer.deliver(job(b"seen", AGAIN), job(b"fresh"))
    assert peer.outcomes() == {}
    rig.store_stalled = False
    rig.run()
    assert peer.outcomes() == {0: p.ACCEPTED, 1: p.ACCEPTED}
    assert drain(rig) == [(b"seen", True), (b"fresh", False)]


@pytest.mark.parametrize(
    ("payload", "flaw"), [(job(b"x" * 300_000), "max_message_bytes"), (b"junk", "cannot be read")], ids=[0, 1]
)
def test_a_message_that_cannot_be_taken_stays_there_and_blocks_nobody(payload, flaw):
    rig = rig_with("pull", limits=LimitSettings(max_message_bytes=150_000))
    for _ in range(3):
        peer = attached(rig)
        assert peer.take(p.FLOW)[-1].fields[6] > 1
        peer.deliver(payload, job(b"next"))
        assert peer.outcomes() == {1: p.ACCEPTED}
        assert flaw in route_of(rig).obstacle
        peer.hang_up()


def test_a_pull_gives_credit_only_for_what_would_fit():
    rig = rig_with("pull", arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    peer = attached(rig)
    peer.deliver(job(b"x" * (4 << 20)))
    assert 0 < peer.take(p.FLOW)[-1].fields[6] <= 4
    peer.deliver(job(b"fits"), job(b"waits"))
    assert peer.take(p.FLOW)[-1].fields[6] == 0
    peer.hang_up()
    peer = attached(rig)
    rig.wait(1)
    assert not peer.take(p.FLOW)
    assert len(drain(rig)) == 2
    rig.wait(1)
    assert peer.take(p.FLOW)[-1].fields[6] > 0


def test_a_pause_drains_awaits_the_answer_and_releases_the_rest():
    rig = rig_with("pull", arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    peer = attached(rig)
    peer.deliver(job(b"first"))
    rig.run(route_of(rig).pause)
    count, credit, _, drains = peer.take(p.FLOW)[-1].fields[5:9]
    assert drains
    rig.wait(1)
    peer.deliver(job(b"on its way"), job(b"too many"))
    rig.wait(1)
    assert not peer.take(p.CLOSE)
    peer.flow(count + credit, 0, drain=True)
    assert peer.outcomes() == {0: p.ACCEPTED, 1: p.ACCEPTED, 2: p.RELEASED}
    assert peer.take(p.CLOSE)


def test_a_pull_that_gives_up_releases_nothing_that_may_be_stored():
    rig = rig_with("pull")
    peer = attached(rig)
    rig.store_stalled = True
    peer.deliver(job(b"in doubt"))
    rig.run(route_of(rig).pause)
    rig.wait(5)
    assert (peer.outcomes(), len(peer.take(p.CLOSE))) == ({}, 1)


@pytest.mark.parametrize(
    "outcome", [[p.RELEASED], [p.MODIFIED, True], [p.REJECTED], [p.REJECTED, error("x:full")], [None]]
)
def test_a_push_sends_again_in_order_whatever_is_not_accepted(outcome):
    rig = rig_with("push")
    peer = attached(rig)
    peer.flow(0, 100)
    publish(rig, b"first", b"second")
    peer.settle(*peer.take(p.TRANSFER), *outcome)
    assert "refuses a message" in route_of(rig).obstacle
    assert not peer.take(p.TRANSFER)
    rig.wait(1)
    for body in (b"first", b"second"):
        (transfer,) = peer.take(p.TRANSFER)
        assert transfer.payload.endswith(body)
        peer.settle(transfer, p.ACCEPTED, settled=False)
    assert (route_of(rig).moved, len(peer.take(p.DISPOSITION)), drain(rig)) == (2, 2, [])


def test_a_push_keeps_to_its_credit_and_says_when_it_has_none():
    rig = rig_with("push")
    peer = attached(rig)
    publish(rig, b"first", b"second")
    peer.flow(0, 1)
    peer.settle(*peer.take(p.TRANSFER), p.ACCEPTED)
    rig.wait(2)
    assert not peer.take(p.TRANSFER)
    assert "gives no credit" in route_of(rig).obstacle
    peer.flow(1, 1)
    assert (len(peer.take(p.TRANSFER)), route_of(rig).obstacle) == (1, "")


@pytest.mark.parametrize(
    ("user", "kept"),
    [(b"ann", section(p.PROPERTIES, ["id", b"ann", "to"])), (b"bob", b"\xa1\2id\x40\xa1\2to")],
    ids=["own", "other"],
)
def test_a_bare_message_crosses_as_it_was_but_for_another_users_id(user, kept):
    rig = rig_with("pull", "push")
    source, target = [attached(rig, dial, frame_max=512) for dial in rig.node.take_dials()]
    target.flow(0, 1)
    rest = (
        section(p.APPLICATION_PROPERTIES, {"n": uint(1)})
        + section(p.DATA, b"a" * 900)
        + section(p.DATA, b"b")
    )
    notes = {symbol("x-cc"): ["other"], symbol("x-opt-delivery-delay"): 5, symbol("x-mine"): 1}
    source.deliver(DURABLE + section(p.ANNOTATIONS, notes) + section(p.PROPERTIES, ["id", user, "to"]) + rest)
    transfers = target.take(p.TRANSFER)
    assert max(len(each.payload) for each in transfers) < 512
    payload = b"".join(each.payload for each in transfers)
    assert payload.endswith(kept + rest)
    assert [name for name in notes if name.encode() in payload] == ["x-mine"]


@pytest.mark.parametrize("direction", ["pull", "push"])
def test_a_broker_that_sends_damaged_frames_costs_at_most_its_connection(direction):
    rig, random = rig_with(direction), Random(direction)
    publish(rig, *[b"job"] * 200)
    for _ in range(150):
        peer = attached(rig)
        frames, send = [], peer.wire.send
        peer.wire.send = frames.append
        peer.flow(0, 5)
        peer.deliver(job(b"job", AGAIN))
        peer.send(p.DISPOSITION, True, uint(0), uint(3), True, p.described(p.REJECTED, error("x:no", "no")))
        peer.send(p.DETACH, p.HANDLE, True, error("amqp:not-found"))
        peer.send(p.END)
        frames = [bytearray(each) for each in frames if direction == "pull" or b"tag" not in each]
        damaged = random.choice(frames)
        damaged[random.randrange(5, len(damaged))] = random.choice(
            [0, 0x40, 0x41, 0x45, random.randrange(256)]
        )
        send(b"".join(frames))
        peer.hang_up()
    rig.check_another_client_is_served()
