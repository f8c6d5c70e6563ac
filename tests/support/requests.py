"""Frames for a rig's clients to send, and looks at what came of them."""

from pika.spec import Basic, BasicProperties, Queue

from tests.support.rig import encode


def declare(name, **arguments):
    arguments = {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}
    return encode(1, Queue.Declare(queue=name, durable=True, arguments=arguments))


def bound_to_fanout(name, **arguments):
    return declare(name, **arguments) + encode(1, Queue.Bind(queue=name, exchange="amq.fanout"))


def publish(key, body=b"", exchange="", **properties):
    return encode(1, Basic.Publish(exchange=exchange, routing_key=key), BasicProperties(**properties), body)


def consume(name, channel=1, **flags):
    return encode(channel, Basic.Consume(queue=name, consumer_tag=name, **flags))


def delivered(wire, channel=1):
    return [each.consumer_tag for each, *_ in wire.answers()[channel] if isinstance(each, Basic.Deliver)]


def queue(rig, name):
    return rig.node.broker.vhosts["/"].queues[name]
