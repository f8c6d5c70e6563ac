"""What a queue's consumers would take, which a link borrows."""

from random import Random

import pytest
from pika.spec import Basic, BasicProperties

from meshbroker.config.settings import Settings
from meshbroker.config.topology import QueueSettings
from tests.support.rig import OPENING, encode, running_rig


@pytest.mark.parametrize("seed", range(20))
def test_the_running_total_of_appetites_is_what_asking_everyone_would_give(seed):
    random = Random(seed)
    with running_rig(Settings(queues=(QueueSettings("q"),))) as rig:
        wire = rig.connect()
        wire.send(b"".join(OPENING))
        consumers = rig.node.broker.vhosts["/"].queues["q"].consumers
        consuming = wire.endpoint.handler.channels[1].consuming
        tags = []
        for step in range(200):
            action = random.choices(["consume", "cancel", "publish", "ack"], [2, 1, 5, 5])[0]
            if action == "consume":
                tags.append(str(step))
                frames = encode(1, Basic.Qos(prefetch_count=random.choice([1, 3, 20])))
                frames += encode(1, Basic.Consume(queue="q", consumer_tag=tags[-1]))
            elif action == "cancel" and tags:
                frames = encode(1, Basic.Cancel(tags.pop(random.randrange(len(tags)))))
            elif action == "ack" and consuming.unacked:
                frames = encode(
                    1, Basic.Ack(random.choice(list(consuming.unacked)), multiple=random.random() < 0.2)
                )
            else:
                frames = encode(2, Basic.Publish(routing_key="q"), BasicProperties()) * random.randint(1, 5)
            wire.send(b"".join(frames))
            assert consumers.appetite(7) == 7 + sum(each.appetite() for each in consumers.all)
