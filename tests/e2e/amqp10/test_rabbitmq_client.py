"""RabbitMQ's own client of AMQP 1.0, and the identity that it insists on."""

import pytest
import rabbitmq_amqp_python_client as rabbit
from rabbitmq_amqp_python_client.qpid.proton.utils import SendException

from tests.support.mesh import Mesh
from tests.support.waiting import TIMEOUT_S

pytestmark = pytest.mark.xdist_group("rabbitmq-client")


@pytest.fixture(scope="module")
def shared_node(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("disguised")) as mesh:
        node = mesh.node("disguised").serve_http()
        node.config["node"]["identify_as"] = "rabbitmq"
        yield node


@pytest.fixture
def connection(node):
    environment = rabbit.Environment(uri=node.url)
    connection = environment.connection()
    connection.dial()
    yield connection
    environment.close()


@pytest.fixture
def management(connection):
    return connection.management()


class Done(Exception):
    pass


class Handler(rabbit.AMQPMessagingHandler):
    """Answers each message with the next of these methods of its delivery context."""

    def __init__(self, *answers):
        super().__init__()
        self.answers = list(answers)
        self.messages = []

    def on_amqp_message(self, event):
        self.messages.append(event.message)
        answer, *arguments = self.answers.pop(0)
        getattr(self.delivery_context, answer)(event, *arguments)
        if not self.answers:
            raise Done


def test_the_node_says_that_it_is_rabbitmq_in_both_protocols(client, channel):
    for said in (client.connection.remote_properties, channel.connection._impl.server_properties):
        assert (said["product"], said["version"][:2]) == ("RabbitMQ", "4.")


@pytest.mark.parametrize("kind", [rabbit.QuorumQueueSpecification, rabbit.ClassicQueueSpecification])
def test_it_declares_binds_publishes_purges_and_deletes(node, connection, management, name, kind):
    queue, key = f"{name} /é", "a key/+"
    management.declare_exchange(rabbit.ExchangeSpecification(name=name))
    for _ in range(2):
        management.declare_queue(kind(name=queue))
    binding = management.bind(rabbit.ExchangeToQueueBindingSpecification(name, queue, key))
    publisher = connection.publisher(rabbit.AddressHelper.exchange_address(name, key))
    assert publisher.publish(rabbit.Message(body=b"1")).remote_state == rabbit.OutcomeState.ACCEPTED
    assert management.queue_info(queue).message_count == 1
    management.unbind(binding)
    with pytest.raises(SendException) as caught:
        publisher.publish(rabbit.Message(body=b"2"))
    assert caught.value.state == rabbit.OutcomeState.RELEASED
    assert management.purge_queue(queue) == 1
    management.delete_queue(queue)
    management.delete_exchange(name)
    assert not node.has_queue(queue) and not node.has_exchange(name)


def test_a_different_declaration_is_refused(management, name):
    management.declare_queue(rabbit.QuorumQueueSpecification(name=name, max_len=1))
    with pytest.raises(rabbit.ValidationCodeException, match="PreconditionFailed"):
        management.declare_queue(rabbit.QuorumQueueSpecification(name=name, max_len=2))


def test_it_publishes_by_address_through_two_exchanges(node, connection, management, queue):
    management.declare_exchange(rabbit.ExchangeSpecification(queue, exchange_type=rabbit.ExchangeType.fanout))
    management.bind(rabbit.ExchangeToExchangeBindingSpecification(queue, "amq.direct", queue))
    node.bind(queue, "amq.direct", queue)
    message = rabbit.Message(body=b"routed", application_properties={"n": 1})
    address = rabbit.AddressHelper.exchange_address(queue, queue)
    connection.publisher().publish(rabbit.AddressHelper.message_to_address_helper(message, address))
    [delivery] = node.drain(queue)
    assert (delivery.body, delivery.properties.headers) == (b"routed", {"n": 1})


@pytest.mark.timeout(2 * TIMEOUT_S)
def test_it_consumes_requeues_and_discards(node, connection, management, name):
    dead, address = node.declare(f"{name}-dead"), rabbit.AddressHelper.queue_address(name)
    node.bind(dead, "amq.direct", name)
    letters = {"dead_letter_exchange": "amq.direct", "dead_letter_routing_key": name}
    management.declare_queue(rabbit.QuorumQueueSpecification(name=name, **letters))
    connection.publisher(address).publish(rabbit.Message(body=b"job"))
    handler = Handler(
        ["requeue"],
        ["requeue_with_annotations", {rabbit.symbol("x-opt-try"): 1}],
        ["discard_with_annotations", {rabbit.symbol("x-opt-why"): "bad"}],
    )
    consumer = connection.consumer(address, message_handler=handler)
    with pytest.raises(Done):
        consumer.run()
    consumer.close()
    assert [bytes(each.body) for each in handler.messages] == [b"job"] * 3
    assert node.collect(dead, 1)[0].properties.headers.items() >= {"x-opt-try": 1, "x-opt-why": "bad"}.items()
