import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshbroker.broker.base.topic import Patterns
from meshbroker.cli.importing.patterns import may_overlap, topic_patterns
from meshbroker.config.errors import ConfigError
from meshbroker.config.load import load

NAMES = ["".join(each) for length in range(1, 6) for each in itertools.product("ab.", repeat=length)]
PIECES = st.lists(
    st.sampled_from(["a", "b", r"\.", r"\.", ".*", ".", "^", "$", "|", "(a|b)", r"(\.|$)", "a?"]), max_size=4
)
EXPRESSIONS = st.tuples(
    st.sampled_from(["^", "^", ""]), PIECES.map("".join), st.sampled_from(["$", r"\.", ""])
).map("".join)


def upstream(name="far", uri="amqp://u:hunter2@far.example/", **value):
    return {"component": "federation-upstream", "name": name, "value": {"uri": uri, **value}}


def shovel(**value):
    base = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://far.example", "dest-queue": "b"}
    return {
        "component": "shovel",
        "name": "s",
        "value": base | {k.replace("_", "-"): v for k, v in value.items()},
    }


def policy(name, pattern, priority=0, apply_to="queues", **definition):
    definition = {key.replace("_", "-"): value for key, value in definition.items()}
    return {
        "name": name,
        "pattern": pattern,
        "priority": priority,
        "apply-to": apply_to,
        "definition": definition,
    }


def queues(*names, **arguments):
    return [{"name": name, "durable": True, "arguments": arguments} for name in names]


@pytest.mark.parametrize(
    ("expression", "patterns"),
    [
        ("", ["#"]),
        (".*", ["#"]),
        (r"^jobs\.", ["jobs.*.#"]),
        (r"^(jobs\..*|eu\-events)$", ["jobs.*.#", "eu-events"]),
        (r"\.fed$", ["#.*.fed"]),
        (r"^jobs(\.|$)", ["jobs.*.#", "jobs"]),
        ("^jobs", None),
        ("^jobs.mail$", None),
        (r"^(?!amq\.).*", None),
        ("(a|b)" * 20, None),
    ],
)
def test_common_expressions_become_patterns_only_where_that_is_exact(expression, patterns):
    assert topic_patterns(expression) == patterns


@settings(max_examples=300)
@given(EXPRESSIONS, EXPRESSIONS)
def test_patterns_and_overlaps_agree_with_the_expressions_on_every_short_name(one, other):
    found = {name for name in NAMES if re.search(one, name)}
    if (patterns := topic_patterns(one)) is not None:
        assert set(filter(Patterns(patterns).matches, NAMES)) == found
    assert may_overlap(one, other) or not any(re.search(other, name) for name in found)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"dest_protocol": "amqp10", "dest_address": "a::b"}, {"direction": "push", "to_queue": "a::b"}),
        ({"dest_protocol": "amqp10", "dest_address": "/exchanges/x/k%2F"}, {"routing_key": "k/"}),
        (
            {
                "src_protocol": "amqp10",
                "src_address": "/queues/q",
                "src_uri": "amqp://h",
                "dest_uri": "amqp://",
            },
            {"direction": "pull", "queue": "q", "to_queue": "b"},
        ),
    ],
)
def test_a_shovel_whose_far_end_speaks_amqp_10_becomes_such_a_route(imported, value, expected):
    (route,) = imported(parameters=[shovel(**value)]).config["routes"]
    assert route.items() >= (expected | {"protocol": "1.0"}).items()


def test_a_better_policy_without_the_upstream_keeps_its_queues_unfederated(imported):
    policies = [policy("all", r"^jobs\.", federation_upstream="far"), policy("local", "local$", 1)]
    result = imported(
        parameters=[upstream()], policies=policies, queues=queues("jobs.a", "jobs.local", "jobs.#")
    )
    assert result.config["upstreams"][0]["queues"] == ["jobs.a"]
    assert "'jobs.#' is not federated" in result.output


def test_a_queue_with_another_name_upstream_is_not_federated_with_a_namesake(imported):
    result = imported(
        parameters=[upstream(queue="theirs")], policies=[policy("p", "", federation_upstream="far")]
    )
    assert "queues" not in result.config["upstreams"][0]
    assert "another name at 'far'" in result.output


@pytest.mark.parametrize(
    ("name", "tags", "write", "given"),
    [
        ("u", [], ".*", {"tags": ["link"]}),
        ("u", [], "^federation", {}),
        ("other", [], ".*", {}),
        ("other", ["link"], ".*", {"tags": ["link"]}),
        ("other", ["link"], "^events$", {}),
    ],
)
def test_a_link_s_user_gets_the_tag_only_if_it_could_write_to_every_queue(imported, name, tags, write, given):
    permissions = [{"user": name, "configure": "", "write": write, "read": ".*"}]
    result = imported(parameters=[upstream()], users=[{"name": name, "tags": tags}], permissions=permissions)
    [user] = result.config["users"]
    assert {key: user[key] for key in user.keys() & {"tags", "nodes"}} == given
    assert ("add the tag link" in result.output) == (write != ".*")


def test_a_policy_keeps_what_guards_its_messages(imported):
    keys = {"dead_letter_strategy": "at-least-once", "federated": False, "lend_to": []}
    [result] = imported(policies=[policy("p", "", consumer_timeout=5000, **keys)]).config["policies"]
    assert result == {"name": "p", "pattern": "", "apply_to": "queues", "consumer_timeout_ms": 5000, **keys}


def test_a_policy_for_one_queue_type_spares_the_other(imported):
    both = queues("a.1", **{"x-queue-type": "quorum"}) + queues("a.2")
    [result] = imported(queues=both, policies=[policy("p", "^a", 0, "quorum_queues", max_length=1)]).config[
        "policies"
    ]
    assert result == {"name": "p", "pattern": r"^(a\.1)$", "apply_to": "queues", "max_length": 1}


@pytest.mark.parametrize(
    ("lists", "note"),
    [
        (
            {"parameters": [upstream(uri="amqp://u:hunter2/x@far.example")]},
            "left out: its URI must look like",
        ),
        ({"parameters": [upstream(uri="amqp://u:2222?hunter2@far.example")]}, "cut in two"),
        ({"parameters": [upstream(uri="amqp://u:hunter2@/v")]}, "names no host"),
        ({"parameters": [upstream(uri=None)]}, "has no URI"),
        ({"parameters": [upstream(uri="amqp://u:hunter2%0Ax@h")]}, "not one line"),
        ({"parameters": [upstream(uri=["amqp://u:a@one", "amqp://u:hunter2@two"])]}, "another password"),
        ({"parameters": [upstream("../../x")]}, "now named '_x'"),
        ({"parameters": [upstream("local")]}, "now named 'local_'"),
        ({"parameters": [upstream(**{"max-hops": 999})]}, "max_hops must be from"),
        ({"parameters": [shovel(dest_uri="amqp://")]}, "one end on this node"),
        ({"parameters": [shovel(src_protocol="amqp10")]}, "local end must speak AMQP 0-9-1"),
        ({"parameters": [shovel(dest_protocol="amqp10", dest_address="/queues/")]}, "is not a name"),
        ({"parameters": [shovel(dest_protocol="amqp10", dest_uri="amqp://h?hostname=x")]}, "sets a hostname"),
        ({"parameters": [shovel(src_delete_after="queue-length")]}, "deletes itself"),
        ({"parameters": [shovel(dest_add_forward_headers=True)]}, "no dest-add-forward-headers"),
        ({"policies": [policy("p", "[[:alpha:]]")]}, "not a Python regular expression"),
        ({"policies": [policy("p", "", delivery_limit=-2)]}, "delivery-limit is left out"),
        ({"queues": queues("q", **{"x-quorum-initial-group-size": 3})}, "must stop declaring"),
        ({"policies": [policy("p", "", federation_upstream="gone")]}, "not in the export"),
        ({"queues": queues("q", odd=None)}, "holds a null"),
        (
            {"vhosts": [{"name": "a"}], "queues": [{"name": "q", "vhost": "A", "durable": True}]},
            "no vhost 'A'",
        ),
        ({"queues": queues("q", "q")}, "an earlier one has that name"),
        ({"queues": queues("\x1b[2J", **{"x-overflow": "no"})}, r"\x1b[2J"),
        ({"exchanges": [{"name": "e", "type": "x-delayed-message", "durable": True}]}, "x-delayed-message"),
        ({"users": [{"name": "old", "tags": "monitoring, odd"}]}, "no tag 'odd'"),
        ({"queues": [], "streams": [{}]}, "the list 'streams'"),
    ],
)
def test_what_does_not_fit_gets_a_note_and_the_rest_is_valid(imported, tmp_path, lists, note):
    output = imported(**lists).output
    assert note in output
    assert "hunter2" not in output and "\x1b" not in output
    load(tmp_path / "node.toml")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", r"not valid JSON \(line 1, column 1\)"),
        (b'{"error": "not_authorised"}', "holds no RabbitMQ definitions"),
        (b'{"users": {}}', "users must be a list of objects"),
        (b'{"users": [{"name": 5}]}', r"users\[0\]\.name must be a string"),
        (b'{"queues": [{"name": "q"}]}', r"queues\[0\]\.durable is missing"),
        (b'{"queues": [{"name": "q", "durable": "false"}]}', "must be true or false"),
        (b'{"queues": [{"name": "caf\xe9"}]}', "not UTF-8"),
        (b'{"vhosts": [{"name": "\\ud800"}]}', "not UTF-8"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_export_is_explained_and_nothing_is_written(imported, tmp_path, content, reason):
    with pytest.raises(ConfigError, match=reason):
        imported(content)
    assert [path.name for path in tmp_path.iterdir()] == ["in.json"]


def test_a_file_in_the_way_is_kept_and_nothing_is_written(imported, tmp_path):
    (tmp_path / "node.1-far.password").write_text("mine")
    with pytest.raises(ConfigError, match="overwrites nothing"):
        imported(parameters=[upstream()])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.json", "node.1-far.password"]
    assert (tmp_path / "node.1-far.password").read_text() == "mine"


def test_more_tables_can_be_appended_to_the_result(imported, tmp_path):
    imported(queues=queues("a"))
    with (tmp_path / "node.toml").open("a") as file:
        file.write('[[queues]]\nname = "b"\n')
    assert [queue.name for queue in load(tmp_path / "node.toml").queues] == ["a", "b"]


def test_a_policy_whose_pattern_takes_too_long_on_a_queue_is_left_out(imported):
    result = imported(queues=queues("a" * 80 + "!"), policies=[policy("slow", "^(a|aa)+$", max_length=1)])
    assert "policies" not in result.config
    assert "policy 'slow': left out: the pattern '^(a|aa)+$' takes too long" in result.output


def test_a_delayed_exchange_is_carried_over(imported, tmp_path):
    arguments = {"x-delayed-type": "topic"}
    exchange = {"name": "later", "type": "x-delayed-message", "durable": True, "arguments": arguments}
    assert "no effect" not in imported(exchanges=[exchange]).output
    [carried] = load(tmp_path / "node.toml").exchanges
    assert (carried.type, carried.arguments) == ("x-delayed-message", arguments)
