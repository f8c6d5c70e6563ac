"""Whatever one connection does with its consumers, the node comes to rest, and in the end delivers all."""

from contextlib import suppress
from itertools import count
from random import Random

import pytest
from pika.spec import Basic, BasicProperties, Channel, Queue

from meshbroker.config.settings import LimitSettings, Settings
from tests.support.rig import encode, running_rig

CHANNELS = [1, 2]
KINDS = [{}, {}, {"x-max-priority": 3}, {"x-single-active-consumer": True}]


class Story:
    def __init__(self, rig, random):
        self.rig, self.random = rig, random
        self.queues = [f"q{number}" for number in range(random.randint(1, 4))]
        declares = (Queue.Declare(queue=q, durable=True, arguments=random.choice(KINDS)) for q in self.queues)
        self.publisher, self.worker = rig.open(*(encode(1, each) for each in declares)), rig.open()
        self.published, self.acked = 0, []
        self.consumers, self.unacked = {}, {}
        self._tags = map(str, count())

    def publish(self, size_bytes=None):
        random = self.random
        method = Basic.Publish(routing_key=random.choice(self.queues))
        for _ in range(5):
            body = self.published.to_bytes(4) + bytes(size_bytes or random.choice([0, 100, 50_000]))
            properties = BasicProperties(delivery_mode=random.randint(1, 2), priority=random.randrange(4))
            self.publisher.ask(encode(1, method, properties, body))
            self.published += 1

    def consume(self, queue=None):
        random, tag = self.random, next(self._tags)
        queue, channel = self.consumers[tag] = queue or random.choice(self.queues), random.choice(CHANNELS)
        arguments = {"x-priority": random.choice([0, 0, 1])}
        self.tell(channel, Basic.Consume(queue=queue, consumer_tag=tag, arguments=arguments))

    def cancel(self):
        with suppress(IndexError):
            tag = self.random.choice(list(self.consumers))
            self.tell(self.consumers.pop(tag)[1], Basic.Cancel(tag))

    def limit(self):
        choice = self.random.choice
        self.tell(choice(CHANNELS), Basic.Qos(choice([0, 0, 500, 60_000]), choice([0, 1, 2, 5]), True))

    def flow(self):
        self.tell(self.random.choice(CHANNELS), Channel.Flow(self.random.random() < 0.7))

    def stall(self):
        self.worker.stalled = not self.worker.stalled
        self.read()

    def settle(self, requeue_rate=0.25):
        if self.unacked:
            channel, tag = key = self.random.choice(list(self.unacked))
            number = self.unacked.pop(key)
            requeue = self.random.random() < requeue_rate
            self.acked += [] if requeue else [number]
            self.tell(channel, Basic.Reject(tag, True) if requeue else Basic.Ack(tag))

    def read(self):
        self.worker.read_once()
        for channel, answers in self.worker.answers().items():
            for method, _, body in answers:
                if isinstance(method, Basic.Deliver):
                    self.unacked[channel, method.delivery_tag] = int.from_bytes(body[:4])
        self.worker.output.clear()

    def tell(self, channel, method):
        self.worker.ask(encode(channel, method))


@pytest.mark.parametrize("seed", range(40))
def test_every_message_is_delivered(seed):
    random = Random(seed)
    with running_rig(Settings(limits=LimitSettings(max_message_bytes=1 << 20, memory_bytes=4 << 20))) as rig:
        rig.node.clock.steps_per_turn = random.choice([3, 200, 10_000])
        story = Story(rig, random)
        for _ in range(random.choice([0, 20])):  # a backlog that leaves memory
            story.publish(50_000)
        acts = [story.publish, story.consume, story.read, story.settle] * 2
        for act in random.choices([*acts, story.cancel, story.limit, story.flow, story.stall], k=80):
            act()

        for channel in CHANNELS:
            story.tell(channel, Channel.Flow(True))
        for queue in sorted(set(story.queues) - {queue for queue, _ in story.consumers.values()}):
            story.consume(queue)
        for _ in range(2 * story.published):
            story.read()
            story.settle(requeue_rate=0)
        assert sorted(story.acked) == list(range(story.published))
        rig.check_connections_are_freed()
