"""Whatever an AMQP 1.0 client sends, and however it is split, it gets an answer or the standard's error.

SEEDS=1000-9000 plays those seeds in place of the usual ones, and SEEDS=7 that one.
"""

import pytest
from pika.spec import Basic

from tests.amqp091.server.conversations import split
from tests.amqp091.server.seeds import seeds
from tests.amqp091.server.test_any_input import seeded
from tests.amqp10.server.conversations import QUEUES, STOCK, Talker, damaged, noise, stock
from tests.amqp10.server.peer import Peer, check_nothing_is_held, opened
from tests.support import raw10
from tests.support.requests import consume
from tests.support.rig import running_rig

SEEDS = seeds(1, 100)


def a_conversation(random):
    with running_rig() as rig:
        stock(rig)
        talker = Talker(rig, random, oddness=0)
        for _ in range(40):
            talker.step()
        return talker.said


def what_is_left(rig):
    """Once all have gone. A client of each protocol can take it."""
    check_nothing_is_held(rig)
    links = [
        raw10.receiver(handle, name) + raw10.flow(handle=handle, credit=999)
        for handle, name in enumerate(QUEUES)
    ]
    peer = opened(rig, *links)
    assert not peer.errors()
    rig.disconnect(peer.wire)
    answers = rig.open(*[consume(name, no_ack=True) for name in QUEUES]).answers()[1]
    left = [body for method, _, body in answers if isinstance(method, Basic.Deliver)]
    assert len(left) == len(peer.deliveries)
    return left


def lost(bodies, left, taken):
    return [mark for body in {*bodies}.difference(left) if (mark := body.rstrip(b"\0")) not in taken]


def test_odd_clients_that_stall_and_vanish_lose_no_message_and_leave_nothing_behind():
    for seed in SEEDS:
        with seeded(seed) as random, running_rig() as rig:
            stock(rig)
            talkers = [Talker(rig, random, random.choice([0, 0.03, 0.1])) for _ in range(2)]
            for _ in range(random.choice([30, 150])):
                talker = random.choice(talkers)
                talker.step()
                if random.random() < 0.1:
                    rig.store_stalled = random.random() < 0.3
                    rig.wait(random.choice([0, 0, 0.01, 0.6]))
                if random.random() < 0.02:
                    talker.wire.stalled = not talker.wire.stalled
                    talker.wire.read_once()
            for talker in talkers:
                talker.wire.stalled = False
                talker.wire.read_once()
            if random.random() < 0.3:  # with its store behind, perhaps
                rig.disconnect(talker.wire)
            rig.store_stalled = False
            rig.run()

            owed = {*STOCK}
            for talker in talkers:
                talker.look()
                talker.check_limits()
                owed |= talker.promised()
            rig.check_another_client_is_served()
            left = what_is_left(rig)
            assert len(left) == len({*left})
            assert not lost(owed, left, b"".join(each.may_have_removed() for each in talkers))


@pytest.mark.parametrize("spoil", [noise, damaged])
def test_bad_bytes_harm_nobody_and_leave_nothing_behind(spoil):
    for seed in SEEDS:
        with seeded(seed) as random, running_rig() as rig:
            frames = spoil(random, a_conversation(random) if spoil is damaged else [])
            stock(rig)
            peer = Peer(rig)
            for piece in split(random, b"".join(frames)):
                peer.wire.send(piece)
                if random.random() < 0.05:
                    rig.store_stalled = random.random() < 0.3
                    rig.wait(random.choice([0, 0.01]))
            rig.store_stalled = False
            rig.run()

            if peer.wire.output.startswith((raw10.SASL_HEADER, raw10.AMQP_HEADER)):
                peer.check_nothing_is_cut_short()
            rig.check_another_client_is_served()
            assert not lost(STOCK, what_is_left(rig), b"".join(each.payload for each in peer.begun))
