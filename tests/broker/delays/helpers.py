from pika.spec import Basic, Exchange, Queue

from tests.support.requests import consume, declare, publish
from tests.support.rig import encode


def delayed_exchange(name="later", kind="direct", durable=True, **arguments):
    arguments = arguments if kind is None else {"x-delayed-type": kind, **arguments}
    return encode(
        1, Exchange.Declare(exchange=name, type="x-delayed-message", durable=durable, arguments=arguments)
    )


def bind(queue, exchange="later", key=None):
    return encode(1, Queue.Bind(queue=queue, exchange=exchange, routing_key=key or queue))


def set_up(rig, *more, **arguments):
    """A client that has bound the queue "jobs" to the delayed exchange "later"."""
    return rig.open(delayed_exchange(), declare("jobs", **arguments), bind("jobs"), *more)


def later(delay, body=b"", key="jobs", exchange="later", headers=None, **properties):
    headers = {"x-delay": delay, **(headers or {})}
    return publish(key, body, exchange, headers=headers, **{"delivery_mode": 2, **properties})


def reader(rig, name="jobs"):
    return rig.open(consume(name, no_ack=True))


def answers(wire, kind):
    return [each for each in wire.answers()[1] if isinstance(each[0], kind)]


def bodies(wire):
    return [body for *_, body in answers(wire, Basic.Deliver)]


def schedule(rig, name="later"):
    return rig.node.broker.vhosts["/"].delays[name].schedule
