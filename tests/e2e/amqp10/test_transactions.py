import pytest
from proton import Described, symbol, ulong
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import Container

from tests.support.clients import bodies, dead_letter_to
from tests.support.proton import ACCEPTED, REJECTED, RELEASED

UNKNOWN = "amqp:transaction:unknown-id"


@pytest.fixture
def coordinator(client):
    return client.coordinator()


def test_sends_take_effect_at_the_commit_and_are_answered_in_the_transaction(
    node, client, coordinator, queue
):
    sender, transaction = client.sender(queue, session=client.begin()), coordinator.declare()
    delivery = sender.start(body=b"first", durable=True, transaction=transaction)
    sender.start(body=b"second", transaction=transaction, settled=True)
    assert sender.outcome(delivery) == 0x34
    named, outcome = delivery.remote.data
    assert (bytes(named), outcome.descriptor, node.ready_count(queue)) == (transaction, ACCEPTED, 0)
    sender.put(b"outside")
    coordinator.commit(transaction)
    assert bodies(node.drain(queue)) == [b"outside", b"first", b"second"]


def test_two_transactions_end_apart(node, client, coordinator, queue):
    sender, kept, undone = client.sender(queue), coordinator.declare(), coordinator.declare()
    sender.send(body=b"undone", transaction=undone)
    sender.send(body=b"kept", transaction=kept)
    coordinator.roll_back(undone)
    coordinator.commit(kept)
    assert bodies(node.drain(queue)) == [b"kept"]


def test_accepts_come_back_in_order_on_a_rollback(node, client, coordinator, queue):
    client.sender(queue).put(1, 2)
    receiver = client.receiver(queue)
    for end, history in ((coordinator.roll_back, (True, 0)), (coordinator.commit, (False, 1))):
        transaction = coordinator.declare()
        received = [each.settle(transaction=transaction) for each in receiver.take(2)]
        assert [(each.body, each.history) for each in received] == [(1, history), (2, history)]
        assert receiver.drain() == []
        end(transaction)
    receiver.close()
    assert node.ready_count(queue) == 0


def test_an_accept_is_committed_after_its_link_has_closed(node, client, coordinator, queue):
    client.sender(queue).put("once")
    receiver, transaction = client.receiver(queue), coordinator.declare()
    receiver.get().settle(transaction=transaction)
    receiver.close()
    assert node.ready_count(queue) == 0
    coordinator.commit(transaction)
    client.close()
    assert node.ready_count(queue) == 0


def test_protons_own_transactions_move_a_message_once(node, queue):
    node.publish(queue, [b"job"])
    seen, results = [], node.declare(f"{queue}-results")

    class Mover(MessagingHandler, TransactionHandler):
        """It leaves its accepts unsettled, and releases them after a rollback."""

        def on_start(self, event):
            self.connection = event.container.connect(node.url, reconnect=False)
            self.sender = event.container.create_sender(self.connection, results)
            self.receiver = event.container.create_receiver(self.connection, queue)
            self.on_transaction_aborted(event)

        def on_transaction_aborted(self, event):
            event.container.declare_transaction(self.connection, handler=self)

        def on_transaction_declared(self, event):
            self.transaction = event.transaction
            self.receiver.flow(1)

        def on_message(self, event):
            seen.append(event.message.first_acquirer)
            self.transaction.send(self.sender, event.message)
            self.transaction.accept(event.delivery)
            self.transaction.discharge(len(seen) == 1)

        def on_transaction_committed(self, event):
            self.connection.close()

    Container(Mover(prefetch=0, auto_accept=False)).run()
    assert (seen, node.ready_count(queue), bodies(node.drain(results))) == ([True, False], 0, [b"job"])


def test_other_outcomes_wait_for_the_commit_too(node, client, coordinator, name):
    dead = node.declare(f"{name}-dead")
    client.sender(node.declare(name, dead_letter_to(dead))).put(b"rejected", b"released")
    transaction = coordinator.declare()
    for each, outcome in zip(client.receiver(name).take(2), (REJECTED, RELEASED), strict=True):
        each.settle(outcome, transaction=transaction)
    client.sync()
    assert (node.ready_count(dead), node.ready_count(name)) == (0, 0)
    coordinator.commit(transaction)
    assert (bodies(node.collect(dead, 1)), bodies(node.drain(name))) == ([b"rejected"], [b"released"])


@pytest.mark.parametrize("loss", ["link", "session", "socket"])
def test_losing_the_coordinator_rolls_back(node, client, queue, loss):
    coordinator = client.coordinator(session=client.begin())
    sender, transaction = client.sender(queue), coordinator.declare()
    sender.put(b"taken")
    client.receiver(queue).get().settle(transaction=transaction)
    sender.send(body=b"sent", transaction=transaction)
    {"link": coordinator.close, "session": lambda: client.end(coordinator.session), "socket": client.drop}[
        loss
    ]()
    assert bodies(node.collect(queue, 1)) == [b"taken"]


def test_a_transaction_that_a_queue_cannot_take_is_undone_whole(node, client, coordinator, queue):
    small = node.declare(f"{queue}-small", {"x-max-length": 1, "x-overflow": "reject-publish"})
    relay, transaction = client.sender(None), coordinator.declare()
    for address in (queue, small, small):
        relay.send(address=address, transaction=transaction)
    assert coordinator.discharge(transaction, False).name == "amqp:transaction:rollback"
    assert (node.ready_count(queue), node.ready_count(small)) == (0, 0)
    coordinator.commit(coordinator.declare())


def test_a_transaction_with_a_rejected_send_is_undone_whole(node, client, coordinator, queue):
    """JMS does not wait for the outcome of a send in a transaction."""
    sender, transaction = client.sender(queue), coordinator.declare()
    sender.put(b"input")
    receiver = client.receiver(queue)
    receiver.get().settle(transaction=transaction)
    sender.start(body=b"output", user_id=b"another", transaction=transaction)
    sender.start(body=b"more", transaction=transaction)
    assert coordinator.discharge(transaction, False).name == "amqp:transaction:rollback"
    assert bodies(receiver.drain()) == [b"input"]


def test_an_unknown_transaction_and_a_global_one_are_refused(node, client, connect, coordinator, queue):
    over, foreign = coordinator.declare(), connect(node).coordinator().declare()
    coordinator.commit(over)
    for transaction in (over, foreign):
        assert coordinator.discharge(transaction, False).name == UNKNOWN
        assert client.sender(queue).rejection(transaction=transaction).name == UNKNOWN
    assert coordinator.rejection(body=Described(ulong(0x31), [b"xid"])).name == "amqp:not-implemented"
    assert node.ready_count(queue) == 0


def test_topics_schedules_and_large_bodies_take_part(client, coordinator, name):
    subscriber, sender = (each(name, capabilities=["topic"]) for each in (client.receiver, client.sender))
    for end in (coordinator.roll_back, coordinator.commit):
        transaction = coordinator.declare()
        sender.send(body=bytes(500_000), durable=True, transaction=transaction)
        sender.send(body="late", annotations={symbol("x-opt-delivery-delay"): 50}, transaction=transaction)
        assert subscriber.drain() == []
        end(transaction)
    assert [len(body) for body in bodies(subscriber.take(2))] == [500_000, 4]
    assert subscriber.drain() == []


def test_a_scheduled_message_for_a_queue_is_not_delivered_at_the_commit(client, coordinator, queue):
    transaction, later = coordinator.declare(), {symbol("x-opt-delivery-delay"): 3_600_000}
    client.sender(queue).send(annotations=later, transaction=transaction)
    coordinator.commit(transaction)
    assert client.receiver(queue).drain() == []


def test_a_group_is_held_by_a_transaction_after_its_receiver_has_gone(client, coordinator, queue):
    client.sender(queue).put(1, 2, 3, group_id="g")
    first, second, transaction = client.receiver(queue), client.receiver(queue), coordinator.declare()
    first.get().settle(transaction=transaction)
    first.close()
    assert second.drain() == []
    coordinator.roll_back(transaction)
    assert bodies(second.drain()) == [1, 2, 3]
