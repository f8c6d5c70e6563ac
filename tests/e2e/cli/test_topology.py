import pytest

from tests.e2e.cli.helpers import HOSTILE, HOSTILE_AS_TEXT, command, on_terminal
from tests.support.clients import batch, bodies, take
from tests.support.waiting import wait_until


def listed(ask, noun, name):
    return next(each for each in ask(noun, "list", "--json").json if each["name"] == name)


def test_a_declared_queue_is_durable_and_has_its_arguments(ask, name):
    declare = ("queue", "declare", name, "--federated", "-a", "x-max-length=5", "-a", "x-overflow=drop-head")
    assert ask(*declare).text == f"declared queue '{name}'\n"
    assert ask(*declare).text == f"queue '{name}' already exists\n"
    queue = listed(ask, "queue", name)
    assert (queue["durable"], queue["federated"]) == (True, True)
    assert queue["arguments"].items() >= {"x-max-length": 5, "x-overflow": "drop-head"}.items()


def test_a_conflicting_declare_fails_with_the_node_s_reason(ask, queue):
    assert "durable" in ask("queue", "declare", queue, "--transient").failure(1)


def test_the_queue_table_shows_depths_and_consumers(ask, node, channel, queue):
    node.publish(queue, batch("m", 3))
    take(channel, queue)
    assert ask("queue", "list").row(queue) == [queue, "2", "1", "0", "-", "0", "durable"]


def test_purge_says_how_many_it_removed_and_spares_the_unacked(ask, node, channel, queue):
    node.publish(queue, batch("m", 3))
    take(channel, queue)
    assert ask("queue", "purge", queue).text == f"purged 2 messages from queue '{queue}'\n"
    channel.close()
    assert node.ready_count(queue) == 1


def test_delete_says_what_went_with_the_queue(ask, node, channel, queue):
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume(queue, lambda *_: None)
    node.publish(queue, batch("m", 3))
    said = ask("queue", "delete", queue).text
    assert said == f"deleted queue '{queue}' with 3 messages, and cancelled 1 consumer\n"
    assert not node.has_queue(queue)


@pytest.mark.parametrize("condition", ["--if-empty", "--if-unused"])
def test_a_conditional_delete_spares_a_busy_queue(ask, node, channel, queue, condition):
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume(queue, lambda *_: None)
    node.publish(queue, batch("m", 2))
    assert queue in ask("queue", "delete", queue, condition).failure(1)
    assert node.ready_count(queue) == 1


@pytest.mark.parametrize(
    "words", ["queue purge", "queue delete", "exchange delete", "explain", "consume", "link pause"]
)
def test_a_missing_object_is_status_5_and_an_empty_name_status_2(ask, name, words):
    assert name in ask(*words.split(), name).failure(5)
    assert "empty" in ask(*words.split(), "").failure(2)


@pytest.mark.parametrize("odd", ["a/b", "..", "100%2F", "a?b#c", "é ü", "x/contents"])
def test_a_name_is_never_read_as_part_of_a_url(ask, node, odd):
    assert ask("queue", "declare", odd, "--json").json == {"vhost": "/", "name": odd, "created": True}
    assert node.has_queue(odd)
    assert ask("queue", "delete", odd, "--json").json["messages"] == 0
    assert not node.has_queue(odd)


def test_a_long_name_is_whole_and_does_not_widen_other_lines(ask, node, queue):
    long = node.declare(queue * 10)
    listing = ask("queue", "list")
    assert listing.row(long)[1] == "0"
    assert len(listing.text.splitlines()[0]) < len(long)


def test_names_stay_text_in_tables_json_and_errors(ask, node, name):
    node.declare(name + HOSTILE)
    assert ask("queue", "list").row(name + HOSTILE_AS_TEXT)
    assert listed(ask, "queue", name + HOSTILE)
    outputs = [
        ask("queue", "list", "--json").text,
        ask("explain", name + HOSTILE).data.decode(),
        ask("queue", "purge", HOSTILE).failure(5),
    ]
    assert all(output.replace("\n", "").isprintable() for output in outputs)
    with on_terminal(command(node, "queue", "list")) as terminal:
        assert terminal.wait_exit() == 0
    assert name + HOSTILE_AS_TEXT in terminal.text
    assert b"\x1b]" not in terminal.received
    assert HOSTILE_AS_TEXT in ask("queue", "delete", name + HOSTILE).text


def test_an_exchange_is_declared_listed_and_deleted_with_its_bindings(ask, node, name, queue):
    assert ask("exchange", "declare", name, "--type", "topic").text == f"declared topic exchange '{name}'\n"
    assert ask("exchange", "list").row(name) == [name, "topic", "durable"]
    node.bind(queue, name, "a.*")
    assert "in use" in ask("exchange", "delete", name, "--if-unused").failure(1)
    assert ask("exchange", "delete", name).text == f"deleted exchange '{name}' with 1 binding\n"
    assert not node.has_exchange(name)


def test_unbind_removes_only_the_binding_that_it_names(ask, node, queue):
    keys = [f"{queue}/50%.#", f"{queue}.kept"]
    for key in keys:
        ask("bind", "amq.direct", queue, key)
    said = ask("unbind", "amq.direct", queue, keys[0]).text
    assert said == f"removed the binding from exchange 'amq.direct' to queue '{queue}' with key '{keys[0]}'\n"
    for key in keys:
        node.publish(key, [key.encode()], exchange="amq.direct")
    assert bodies(node.drain(queue)) == [keys[1].encode()]
    assert f"bound with key '{keys[1]}'" in ask("unbind", "amq.direct", queue, keys[0]).failure(5)


def test_bindings_between_exchanges_are_told_apart_by_their_arguments(ask, node, name, queue):
    ask("exchange", "declare", name, "--type", "fanout")
    ask("bind", name, queue)
    ends = ("amq.headers", name, "--to-exchange")
    for size in (1, 2):
        ask("bind", *ends, "-a", f"{name}={size}")
    assert ask("unbind", *ends, "-a", f"{name}=1", "--json").json["arguments"] == {name: 1}
    statuses = [
        ask("publish", "", "m", "-e", "amq.headers", "-H", f"{name}={size}").status for size in (1, 2)
    ]
    assert (statuses, node.ready_count(queue)) == ([7, 0], 1)


def test_closing_a_connection_requeues_what_it_held(ask, node, name, queue):
    node.publish(queue, [b"m"])
    take(node.channel(client_properties={"connection_name": name + HOSTILE}), queue)
    line = next(line for line in ask("connection", "list").text.splitlines() if name in line)
    assert line.endswith(name + HOSTILE_AS_TEXT)
    peer = line.split()[0]
    said = ask("connection", "close", peer).text
    assert said == f"closed the connection of user 'guest' from {peer}, with 1 channel\n"
    node.wait_ready_count(queue, 1)
    wait_until(lambda: ask("connection", "close", peer).status == 5, "the connection to go")


def test_a_virtual_host_gets_a_column_and_can_be_chosen(cli, mesh):
    node = mesh.node("a")
    node.add("vhosts", name="billing")
    node.add_queue("plain")
    node.start()
    cli("queue", "declare", "invoices", "--vhost", "billing", at=node)
    assert cli("queue", "list", at=node).row("invoices")[1] == "billing"
    only = cli("queue", "list", "--vhost", "billing", "--json", at=node).json
    assert [each["name"] for each in only] == ["invoices"]
    assert "nowhere" in cli("queue", "list", "--vhost", "nowhere", at=node).failure(5)
