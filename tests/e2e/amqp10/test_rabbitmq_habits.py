"""What RabbitMQ's Java, .NET and Go clients expect in answers, as their sources have it."""

import pytest
from proton import Link, int32, symbol

from tests.support.proton import section

PROPERTIES, VALUE = 0x73, 0x77


@pytest.fixture
def manage(client):
    link = {"snd_settle_mode": Link.SND_SETTLED, "properties": {symbol("paired"): True}}
    requests = client.sender("/management", name="pair", link=link)
    answers = client.receiver("/management", 100, name="pair", link=link)

    def manage(verb, path, body=None):
        requests.start(section(PROPERTIES, ["id", None, path, verb, "$me"]) + section(VALUE, body))
        answer = answers.get()
        return answer.message.subject, answer.body

    return manage


def test_the_node_has_the_same_name_as_a_queues_leader(node, client, manage, queue):
    _, described = manage("GET", f"/queues/{queue}")
    assert client.connection.remote_properties["node"] == described["leader"] == node.name


def test_a_queues_arguments_always_have_its_type_and_declare_it_again(manage, name):
    status, described = manage("PUT", f"/queues/{name}", {"arguments": {}})
    assert (status, described["arguments"]) == ("201", {"x-queue-type": "classic"})
    assert manage("PUT", f"/queues/{name}", {"arguments": described["arguments"]})[0] == "200"


@pytest.mark.parametrize("number", [int32(-7), -7, 1 << 40])
def test_a_binding_is_found_by_a_client_that_tells_an_int_from_a_long(manage, queue, number):
    arguments = {"n": number, "x-match": "any", "flag": True}
    binding = {"source": "amq.headers", "destination_queue": queue, "binding_key": "", "arguments": arguments}
    assert manage("POST", "/bindings", binding)[0] == "204"
    listing = f"/bindings?src=amq.headers&dstq={queue}&key="
    [row] = [each for each in manage("GET", listing)[1] if type(each["arguments"]["n"]) is type(number)]
    assert (row["arguments"], row["arguments"]["flag"] is True) == (arguments, True)
    assert manage("DELETE", row["location"])[0] == "204"
    assert manage("GET", listing) == ("200", [])
