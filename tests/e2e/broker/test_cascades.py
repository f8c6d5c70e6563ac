"""Dead letters that cause more dead letters cannot stop the node."""

import pytest

from tests.support.waiting import wait_until

PASS_ON = {"x-max-length": 0, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": ""}


def test_a_long_chain_of_full_queues_ends_with_a_complaint(node, channel, name):
    for number in range(400):
        channel.queue_declare(
            f"{name}-{number}",
            exclusive=True,
            arguments=PASS_ON | {"x-dead-letter-routing-key": f"{name}-{number + 1}"},
        )
    channel.basic_publish("", f"{name}-0", b"body")
    node.wait_log(f"queue '{name}-32' drops dead letters: they are refused by one full queue after another")


@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish-dlx"])
def test_full_queues_that_feed_each_other_leave_the_node_serving(mesh, overflow):
    node = mesh.node("solo").start()
    channel = node.channel()
    arguments = {"x-max-length": 1, "x-overflow": overflow, "x-dead-letter-exchange": "amq.fanout"}
    for name in "abcdefghijkl":
        channel.queue_declare(name, arguments=arguments)
        channel.queue_bind(name, "amq.fanout")
        channel.basic_publish("", name, b"fills it")
    channel.basic_publish("", "a", b"one too many")
    wait_until(lambda: "drops dead letters" in node.log, "the cascade to begin")
    assert node.channel().queue_declare("other").method.queue == "other"
