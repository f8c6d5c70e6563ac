"""The x-local-random exchange."""

from tests.support.clients import batch, bodies, refused


def test_each_message_goes_to_one_of_the_bound_queues(node, channel, name):
    channel.exchange_declare(name, "x-local-random")
    queues = [node.declare(f"{name}-{number}") for number in range(3)]
    for queue in queues:
        node.bind(queue, name)
    channel.queue_unbind(queues[2], name, "")
    node.publish("any", batch("job", 60), exchange=name)
    first, second, unbound = (bodies(node.drain(queue)) for queue in queues)
    assert sorted(first + second) == batch("job", 60)
    assert (bool(first), bool(second), unbound) == (True, True, [])
    with refused(406, "must be empty"):
        node.bind(queues[0], name, "key")
