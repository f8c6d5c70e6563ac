"""A link is an ordinary user, and what it sends is checked like anybody's."""

import pytest
from pamqp.commands import Connection

from meshbroker.amqp091.peers import LINK_CAPABILITY
from meshbroker.broker.base.message import Message, address_of
from meshbroker.broker.broker import trial_broker
from meshbroker.broker.storage.records import write_record
from meshbroker.config.settings import Settings
from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.loans import HELD, write_claim
from meshbroker.wire.amqp091 import methods
from tests.support import raw
from tests.support.clients import bodies, persistent, refused


def reply_record(properties=raw.NO_PROPERTIES, body=b"", trail=b"", ttl_s=100):
    message = Message(address_of("", "replies"), properties, body, True)
    message.trail = trail
    parts = []
    write_record(parts, 0, message, False, ttl_s, 0.0)
    return b"".join(parts)


class HandMadeLink:
    def __init__(self, home, boots=1, node="x"):
        self.client = client = home.raw()
        client.send(raw.PROTOCOL_HEADER)
        client.expect(Connection.Start)
        login = Connection.StartOk({"capabilities": {LINK_CAPABILITY: True}}, "PLAIN", "\0guest\0guest")
        client.call(login, Connection.Tune, channel=0)
        client.send(raw.method(Connection.TuneOk(1, raw.FRAME_MAX, 0), 0))
        client.call(Connection.Open("/"), Connection.OpenOk, channel=0)
        self.send(
            link.Attach(
                node=node,
                vhost="/",
                store_id="x",
                boots=boots,
                attempt=1,
                memory=str(boots),
                session="",
                last_loan=0,
                features={},
            )
        )

    def send(self, method):
        self.client.send(raw.frame(raw.METHOD, method.encode(), 0))

    def wait_for(self, kind):
        while not isinstance(method := methods.decode(self.client._read_frame()[7:-1]), kind):
            pass
        return method

    def reply(self, *arguments, **options):
        record = reply_record(*arguments, **options)
        for at in range(0, len(record), 100_000):
            more = at + 100_000 < len(record)
            self.send(
                link.Reply(reply=1, oldest_open=1, path={}, more=more, record=record[at : at + 100_000])
            )


@pytest.fixture
def peer(home):
    """It has borrowed a request whose replies go to the home's queue "replies"."""
    home.config["limits"] = {"max_message_bytes": 1000}
    home.add_queue("replies")
    home.start().publish("orders", [b"request"], properties=persistent(reply_to="replies"))
    peer = HandMadeLink(home)
    flags = {"overflow": False, "sole": False, "brief": False}
    peer.send(
        link.Want(want=1, queue="orders", origin="x", holder="", path={"x": 1}, biased_priority=0, **flags)
    )
    peer.send(link.Credit(want=1, count_limit=1, byte_limit=1))
    peer.wait_for(link.Lend)
    return peer


def test_a_reply_cannot_claim_another_user_or_an_endless_life(home, peer):
    peer.reply(b"\x00\x10\x05admin", ttl_s=1.8e16)
    assert peer.wait_for(link.ReplyOk).result == 0
    assert [reply.properties.user_id for reply in home.drain("replies")] == [None]


def test_a_reply_with_a_malformed_trail_costs_the_link_and_is_not_stored(home, peer):
    peer.reply(trail=b"junk")
    assert peer.wait_for(methods.ConnectionClose).code == 502
    assert home.ready_count("replies") == 0


def test_compression_that_was_not_agreed_costs_the_link(home, peer):
    peer.send(link.Compressed(runs=b"", sections=b""))
    assert "has not agreed" in peer.wait_for(methods.ConnectionClose).text
    home.wait_ready_count("orders", 1)


def test_an_oversized_reply_is_refused(home, peer):
    peer.reply(body=bytes(1_000_000))
    assert peer.wait_for(link.ReplyOk).result != 0
    assert home.ready_count("replies") == 0


def test_a_buffer_that_nothing_feeds_goes_with_its_link(home, peer):
    peer.send(link.Export(max_hops=1, token="token"))
    peer.send(link.Sync())
    peer.wait_for(link.SyncOk)
    assert home.ready_count("amq.link.x") == 0
    peer.send(link.Detach(last_loan=1, final=True))
    home.wait_log("the link from x has ended")
    with refused(404):
        home.ready_count("amq.link.x")


def test_a_want_that_claims_to_have_been_here_is_refused(peer):
    flags = {"overflow": False, "sole": False, "brief": False, "biased_priority": 0}
    peer.send(link.Want(want=2, queue="orders", origin="x", holder="", path={"home": 1, "x": 1}, **flags))
    assert peer.wait_for(methods.ConnectionClose).code == 503


def test_a_claim_gets_nothing_that_is_not_held_back_for_its_borrower(home, peer):
    terms = {
        "queue": "orders",
        "lane": 1,
        "via": b"",
        "origin": "x",
        "holder": "",
        "sole": True,
        "path_sum": 0,
    }
    peer.send(link.Reclaim(claims=write_claim(0, 1, HELD), notes=b"", **terms))
    assert peer.wait_for(link.Revoke).reason == ""
    peer.send(link.Reclaim(claims=b"junk", notes=b"", **terms))
    assert peer.wait_for(methods.ConnectionClose).code == 502


def test_an_attach_that_arrives_late_does_not_displace_the_newer_one(home, peer):
    assert HandMadeLink(home, boots=0).wait_for(methods.ConnectionClose).code == 530
    peer.send(link.Ping())
    peer.wait_for(link.Pong)
    assert home.ready_count("orders") == 0


@pytest.mark.parametrize("name", ["", "eu-prod x-dev", "x\n"])
def test_a_link_must_give_a_name_that_a_node_could_have(home, name):
    assert HandMadeLink(home.start(), node=name).wait_for(methods.ConnectionClose).code == 502


def filling_a_frame(method):
    """`method` makes one from a path."""
    room = raw.FRAME_MAX - 8 - len(method({"y": "", "x": True}).encode())
    return method({"y": "v" * room, "x": True})


def test_a_relay_does_not_pass_on_a_path_that_would_cost_it_its_own_link(mesh, home):
    home.add_queue("replies")
    relay = mesh.node("relay", federated=["orders"])
    relay.add_upstream(home, max_hops=5)
    mesh.start()
    home.publish("orders", [b"request"], properties=persistent(reply_to="replies"))
    peer = HandMadeLink(relay)
    flags = {"overflow": False, "sole": False, "brief": False, "biased_priority": 0}
    peer.send(
        filling_a_frame(
            lambda path: link.Want(want=1, queue="orders", origin="x", holder="", path=path, **flags)
        )
    )
    peer.send(link.Credit(want=1, count_limit=1, byte_limit=1))
    peer.wait_for(link.Lend)
    record = reply_record()
    peer.send(
        filling_a_frame(lambda path: link.Reply(reply=1, oldest_open=1, path=path, more=False, record=record))
    )
    assert peer.wait_for(link.ReplyOk).result == 0
    far = {f"n{number}": True for number in range(255)}
    peer.send(link.Reply(reply=2, oldest_open=2, path=far, more=False, record=record))
    assert peer.wait_for(link.ReplyOk).result != 0
    assert "is down" not in relay.log.partition("is up")[2]


@pytest.mark.parametrize("said_bytes", [0, 3, 900], ids=["a small body", "another size", "too little"])
def test_a_reply_gets_no_body_that_is_not_whole(home, peer, said_bytes):
    body = trial_broker(Settings()).vhosts["/"].context.bodies.begin(said_bytes) if said_bytes else b"small"
    peer.send(link.Piece(stream=1, size_bytes=900, data=b"abc"))
    peer.send(
        link.Reply(reply=1, oldest_open=1, path={}, more=False, record=reply_record(body=body), stream=1)
    )
    assert bool(peer.wait_for(link.ReplyOk).result) == bool(said_bytes)
    assert bodies(home.drain("replies")) == ([] if said_bytes else [b"small"])


@pytest.mark.parametrize(
    "pieces",
    [[(1, 2)], [(stream, 900) for stream in range(1, 40)]],
    ids=["more than was said", "too many at once"],
)
def test_bad_pieces_close_only_that_link(home, peer, pieces):
    for stream, size_bytes in pieces:
        peer.send(link.Piece(stream=stream, size_bytes=size_bytes, data=b"abc"))
    peer.wait_for(methods.ConnectionClose)
    assert bodies(home.collect("orders", 1)) == [b"request"]
