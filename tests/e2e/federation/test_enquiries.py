"""Enquiries that no node would send."""

import json

from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.enquiries import ANSWERED, MOST_REQUEST_BYTES, REFUSED, UNREACHABLE
from meshbroker.wire.amqp091 import methods
from tests.e2e.federation.test_bad_links import HandMadeLink

FIND = {"topic": "find", "limit": 1, "truncate": 0}


def test_a_malformed_enquiry_is_refused_and_an_oversized_one_costs_only_its_link(home):
    home.start().publish("orders", [b"one"])
    peer = HandMadeLink(home)

    def send(request, route=b""):
        request = request if isinstance(request, bytes) else json.dumps(request).encode()
        rights = {"path": {"x": True}, "observes": True, "borrows": True}
        peer.send(link.Enquire(enquiry=1, route=route, queue="orders", request=request, **rights))

    def outcome(request, route=b""):
        send(request, route)
        return peer.wait_for(link.EnquireOk).outcome

    for request in (
        b"\xff",
        b"[" * 50_000,
        {"topic": "purge"},
        FIND | {"limit": 10**9},
        FIND | {"where": "a ="},
        FIND | {"mark": {"stage": 9}},
        {"topic": "queues", "after": 1},
    ):
        assert outcome(request) == REFUSED
    assert outcome(FIND, route=b"nowhere") == UNREACHABLE
    assert outcome(FIND) == ANSWERED
    send(bytes(MOST_REQUEST_BYTES + 1))
    assert peer.wait_for(methods.ConnectionClose).code == 503
    assert home.ready_count("orders") == 1


def test_a_relays_consent_for_one_queue_opens_no_other(home):
    home.add_queue("other")
    peer = HandMadeLink(home.start())
    rights = {"path": {"behind": True, "x": True}, "observes": False, "borrows": True}
    peer.send(link.Enquire(enquiry=1, route=b"", queue="orders", request=b'{"topic": "queues"}', **rights))
    answer = json.loads(peer.wait_for(link.EnquireOk).answer)
    assert [each["name"] for each in answer["queues"]] == ["orders"]
