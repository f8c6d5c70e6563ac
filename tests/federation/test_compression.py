"""A link compresses what shrinks, each source by itself. These count the bytes that cross."""

import json
import struct
from dataclasses import replace
from functools import cache
from random import Random

import pytest
from pika.spec import Queue

from meshbroker import zstd
from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.compression import MOST_RATIO, expanded
from meshbroker.wire.values.errors import AmqpError
from tests.federation.narrow import KIB, LARGE, MIB, NOISE, TEN_MBIT, bodies, linked, urgent_s
from tests.support.requests import consume, declare, delivered, publish, queue
from tests.support.rig import encode


def orders(count):
    random = Random(0)

    def item():
        return {"sku": random.randrange(10**6), "quantity": random.randrange(9), "unit_price": price()}

    def price():
        return random.randrange(10_000) / 100

    return [
        json.dumps({"order_id": random.randbytes(16).hex(), "items": [item() for _ in range(12)]}).encode()
        for _ in range(count)
    ]


ORDERS = orders(2000)
TEXT = b"".join(ORDERS)


@pytest.fixture
def tried(monkeypatch):
    """Each stretch of bytes that is given a context."""
    sections, compress = [], zstd.compress
    monkeypatch.setattr(zstd, "compress", lambda data: sections.append(data) or compress(data))
    return sections


def cross(pair, sent):
    """Returns the share of the bodies' bytes that the link carried."""
    before, acked = pair.down.carried_bytes, queue(pair.home, "bulk").acked
    pair.home.open(*(publish("bulk", body) for body in sent))
    worker = pair.away.open(consume("bulk", no_ack=True))
    pair.seconds_until(lambda: queue(pair.home, "bulk").acked == acked + len(sent))
    assert bodies(worker) == sent
    pair.away.disconnect(worker)
    pair.run_for(0.1)
    return (pair.down.carried_bytes - before) / sum(map(len, sent))


def test_orders_fill_a_narrow_link_with_a_third_of_their_bytes_and_an_urgent_message_passes():
    with linked() as pair:
        publisher = pair.home.open(*[publish("bulk", body) for body in ORDERS] * 12)
        pair.away.open(consume("bulk", no_ack=True), consume("urgent", no_ack=True))
        pair.run_for(1.5)
        carried, consumed = pair.down.carried_bytes, queue(pair.away, "bulk").consumed
        pair.run_for(0.5)
        assert pair.down.carried_bytes - carried > 0.95 * TEN_MBIT / 2
        assert (queue(pair.away, "bulk").consumed - consumed) * len(ORDERS[0]) > 3 * TEN_MBIT / 2
        assert urgent_s(pair, publisher) < 0.7


def test_large_bodies_and_replies_shrink_and_a_cut_loses_none():
    with linked() as pair:
        assert cross(pair, [TEXT, TEXT[: 90 * KIB], TEXT[: 127 * KIB]]) < 0.3
        caller = pair.home.open(declare("answers"), consume("answers"), publish("urgent", reply_to="answers"))
        worker = pair.away.open(consume("urgent"))
        pair.run_for(0.5)
        replies, up = [TEXT, TEXT[: 100 * KIB], ORDERS[0]], pair.up
        worker.ask(*(publish("answers", body) for body in replies))
        pair.run_for(0.1)
        pair.cut_and_mend()
        pair.seconds_until(lambda: len(delivered(caller)) == 3)
        assert bodies(caller) == replies
        assert up.carried_bytes + pair.up.carried_bytes < 0.5 * len(TEXT)


def test_copies_from_two_exchanges_keep_their_order_and_never_share_a_context(tried):
    names = ("amq.fanout", "amq.direct")
    with linked(exchanges=names) as pair:
        binds = [
            encode(1, Queue.Bind(queue="inbox", exchange=name, routing_key="k", nowait=True))
            for name in names
        ]
        watcher = pair.away.open(declare("inbox"), *binds, consume("inbox", no_ack=True))
        pair.run_for(0.5)
        sent = [b"<%d>" % (at % 2) + body for at, body in enumerate(ORDERS[:400])]
        sent[100] += TEXT[: 120 * KIB]  # so that a batch is split between frames
        pair.home.open(*(publish("k", body, names[at % 2]) for at, body in enumerate(sent)))
        pair.seconds_until(lambda: queue(pair.away, "inbox").consumed == len(sent))
        assert bodies(watcher) == sent
        assert {(b"<0>" in each, b"<1>" in each) for each in tried} - {(False, False)} == {
            (True, False),
            (False, True),
        }
        assert pair.down.carried_bytes < 0.4 * sum(map(len, sent))


def test_a_source_that_does_not_shrink_is_seldom_tried_until_it_does(tried):
    with linked(4 * TEN_MBIT) as pair:
        assert cross(pair, [LARGE, *NOISE]) < 1.01
        assert sum(map(len, tried)) < MIB
        assert cross(pair, [LARGE[:MIB], *[TEXT] * 12]) < 0.5


def test_what_shrinks_to_nothing_is_padded():
    with linked() as pair:
        assert 1 / MOST_RATIO < cross(pair, [bytes(MIB)]) < 1.1 / MOST_RATIO


def test_a_fast_link_compresses_only_until_it_is_seen_to_be_fast_and_again_once_it_is_quiet(tried):
    with linked(100 * TEN_MBIT, compress_bytes_per_s=MIB) as pair:
        cross(pair, [TEXT] * 16)
        assert 0 < sum(map(len, tried)) < MIB / 2
        pair.run_for(0.5)
        assert cross(pair, ORDERS[:100]) < 0.4


def test_a_home_can_refuse():
    with linked(compress_bytes_per_s=0) as pair:
        assert cross(pair, ORDERS[:100]) > 1


def test_a_python_without_zstd_says_so_once_and_links_all_the_same(monkeypatch, caplog):
    def missing():
        raise ModuleNotFoundError("No module named '_zstd'")

    monkeypatch.setattr(zstd.log, "handlers", [caplog.handler])  # a rig keeps its log from pytest
    monkeypatch.setattr(zstd, "_library", missing)
    monkeypatch.setattr(zstd, "is_available", cache(zstd.is_available.__wrapped__))
    with linked() as pair:
        pair.cut_and_mend()
        assert cross(pair, ORDERS[:100]) > 1
    assert caplog.text.count("has no zstd (No module named '_zstd')") == 1


def compressed(size, section, number=0):
    return link.Compressed(runs=struct.pack(">HI", number, size), sections=len(section).to_bytes(4) + section)


PING = link.Ping().encode()
FRAME = zstd.compress(TEXT[:1000])


@pytest.mark.parametrize(
    ("method", "complaint"),
    [
        (compressed(1 << 31, LARGE[: 100 * KIB]), "would expand to 2147483648 bytes"),
        (compressed(100_000, zstd.compress(bytes(100_000))), "would expand to 100000 bytes"),
        (compressed(1000, zstd.compress(bytes(64 * MIB))), "damaged section"),
        (compressed(999, FRAME), "not one frame of 999 bytes"),
        (compressed(1001, FRAME), "not one frame of 1001 bytes"),
        (compressed(1000, FRAME[:-1]), "not one frame"),
        (compressed(1000, FRAME * 2), "not one frame"),
        (compressed(1000, LARGE[:500]), "damaged section"),
        (compressed(1000, FRAME, number=1), "skips a section"),
        (replace(compressed(1000, FRAME), runs=b"\0"), "part of a run"),
        (replace(compressed(4, PING), sections=b"\0\0"), "part of a section"),
        (compressed(4, PING), "holds link.ping"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_input_is_named(method, complaint):
    with pytest.raises(AmqpError, match=complaint):
        expanded(method)
