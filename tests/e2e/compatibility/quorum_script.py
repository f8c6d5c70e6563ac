"""Random steps whose queues are quorum queues. Their dead-letter twins stay classic.

It leaves out what RabbitMQ's quorum queues refuse or ignore and a node's do not, which
docs/reference/compatibility.md lists. Also:
- A queue has one message out at a time, as RabbitMQ's requeues line up in the order of their return.
- Every queue has a delivery limit, without which they go to the very back. With RabbitMQ 3.10 none is
  reached, as that lets a consumer exceed its prefetch.
- Only a queue that takes no requeue has a length limit, as RabbitMQ applies that to publishes alone.
- No dead letter comes back, as RabbitMQ 4 would go on with its count of deliveries.
- No priority is above 4, as each version treats those in its own way.
"""

from pika.spec import Basic, Queue

from tests.e2e.compatibility.comparison import Step
from tests.e2e.compatibility.script import HOUR_MS, Script


class QuorumScript(Script):
    def _new_queue(self, queue):
        arguments = self._some(
            {
                "x-queue-type": (1, "quorum"),
                "x-delivery-limit": (1, 0, 1, 2, 1000) if self._is_modern else (1, 1000),
                "x-message-ttl": (0.15, HOUR_MS),
                "x-quorum-initial-group-size": (1, 1 + self.queues.index(queue)),
                "x-dead-letter-exchange": (0.7, f"{queue}.dlx"),
            }
        )
        if arguments["x-delivery-limit"] == 0:
            arguments["x-max-length"] = self._pick(1, 2, 3, 5, 1000)
        return Queue.Declare(queue=queue, durable=True, arguments=arguments)

    def _twin_arguments(self, queue):
        return {}

    def _variant(self, declare, other):
        return other

    def _publish(self, place):
        step = super()._publish(place)
        if step.properties is not None:
            step.properties.priority = self._pick(None, 0, 1, 4)
            step.properties.expiration = None
        return step

    def _get(self, place):
        return self._if_alone(super()._get(place))

    def _consume(self, place):
        if not self._channels[place].prefetch:
            return self._qos(place)
        step = super()._consume(place)
        step.method.exclusive = False
        return self._if_alone(step)

    def _if_alone(self, step):
        for channel in self._channels.values():
            held = [channel.takers[tag] for tag in channel.unacked + channel.settling]
            if any(queue == step.method.queue for queue, _ in [*held, *channel.consumers.values()]):
                return None
        return step

    def _qos(self, place):
        return Step(place, Basic.Qos(0, 1))

    def _delete(self, place):
        step = super()._delete(place)
        if isinstance(step.method, Queue.Delete):
            step.method.if_unused = step.method.if_empty = False
        return step
