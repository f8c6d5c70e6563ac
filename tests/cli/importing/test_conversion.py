import itertools
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshbroker.broker.base.topic import Patterns
from meshbroker.broker.broker import trial_broker
from meshbroker.broker.queues.options import QueueSpec, options_for
from meshbroker.cli.importing.patterns import may_overlap, topic_patterns
from meshbroker.config.errors import ConfigError
from meshbroker.config.hashes import hash_password, matches
from meshbroker.config.load import load
from tests.support.paths import ROOT

QUORUM_BY_DEFAULT = {"default_queue_type": "quorum"}
NO_RETURNS = {"default_delivery_limit": 0}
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
        parameters=[upstream(queue="theirs"), upstream("same", queue="ours.1")],
        policies=[policy("p", "^ours", federation_upstream_set="all")],
    )
    assert [each.get("queues") for each in result.config["upstreams"]] == [None, ["ours.1"]]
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


@pytest.mark.parametrize(("product", "apply_to"), [("RabbitMQ", "quorum_queues"), ("meshbroker", "queues")])
def test_a_policy_keeps_what_guards_its_messages(imported, product, apply_to):
    keys = {"dead_letter_strategy": "at-least-once", "federated": False, "lend_to": []}
    keys |= {"overflow": "reject-publish"} if product == "RabbitMQ" else {}
    policies = [policy("p", "", consumer_timeout=5000, **keys)]
    [result] = imported(product_name=product, policies=policies).config["policies"]
    assert result == {"name": "p", "pattern": "", "apply_to": apply_to, "consumer_timeout_ms": 5000, **keys}


def operator_policy(name, *arguments, **definition):
    value = policy(name, *arguments, **definition)
    return {"component": "operator_policy", "name": value.pop("name"), "value": value}


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        ("classic", "a", {"max_length": 5, "delivery_limit": None}),  # all of "retried" is passed over
        ("quorum", "a", {"max_length": 1, "delivery_limit": 50, "keeps_dead_letters": False}),
        ("classic", "lazy", {"max_length": 2}),
        ("quorum", "lazy", {"max_length": 5, "delivery_limit": 20}),
        ("classic", "b", {"overflow": "reject-publish-dlx"}),
        ("quorum", "b", {"overflow": None, "max_length": 5}),
        ("classic", "b.CAP", {"max_length": 3, "message_ttl_ms": 7, "overflow": "reject-publish-dlx"}),
        ("quorum", "a.cap", {"max_length": 1, "delivery_limit": 50, "message_ttl_ms": 7}),
        ("classic", "z.cap", {"max_length": 3}),
        ("classic", "z.cap.more", {"max_length": 4, "message_ttl_ms": None}),
    ],
)
def test_a_later_queue_gets_from_the_policies_what_rabbitmq_gives(imported, tmp_path, kind, name, expected):
    policies = [
        policy(
            "retried", "^a", 2, "all", max_length=1, delivery_limit=50, dead_letter_strategy="at-least-once"
        ),
        policy("lazy", "lazy", 1, queue_mode="lazy", max_length=2),
        policy("rest", "^[a-l]", max_length=5, overflow="reject-publish-dlx"),
    ]
    caps = [
        operator_policy("cap", "(?i)cap", max_length=3, message_ttl=7),
        operator_policy("more", "more", 1, max_length=4),
    ]
    imported(rabbit_version="4.1.0", policies=policies, parameters=caps)
    vhost = trial_broker(load(tmp_path / "node.toml")).vhosts["/"]
    options = options_for(vhost, QueueSpec(name, True, False, 0, {"x-queue-type": kind}))
    assert {key: getattr(options, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("document", "vhosts"),
    [
        ({"vhosts": [{"name": "/", "default_queue_type": "undefined"}], "rabbit_version": "3.13.7"}, None),
        (
            {"vhosts": [{"name": "/", "default_queue_type": "undefined", "metadata": QUORUM_BY_DEFAULT}]},
            [{"name": "/", **QUORUM_BY_DEFAULT}],
        ),
        (
            {"queues": [], "original_vhost_name": "v", "metadata": QUORUM_BY_DEFAULT},
            [{"name": "v", **QUORUM_BY_DEFAULT}],
        ),
        ({"vhosts": [{"name": "/", **QUORUM_BY_DEFAULT}]}, None),
        ({"queues": [], "rabbitmq_version": "4.0.5"}, [{"name": "/", "default_delivery_limit": 20}]),
        ({"queues": [], "rabbitmq_version": "4.0.5", "product_name": "meshbroker"}, None),
        ({"vhosts": [{"name": "v", "metadata": NO_RETURNS}]}, [{"name": "v", **NO_RETURNS}]),
    ],
)
def test_a_vhost_keeps_its_defaults(imported, document, vhosts):
    assert imported(**document).config.get("vhosts") == vhosts


def test_a_nodes_own_export_keeps_its_meaning(imported):
    password_hash = hash_password(b"secret")
    user = {"name": "eu", "password_hash": password_hash, "tags": ["link"], "nodes": ["eu-*"]}
    limited = policy("stored", "", delivery_limit=1)
    result = imported(
        product_name="meshbroker",
        rabbit_version="4.0.5",
        vhosts=[{"name": "/", "source": "file", "metadata": {}, "tracing": False}],
        users=[user | {"hashing_algorithm": "argon2"}],
        policies=[limited, limited | {"name": "written", "source": "file"}],
    )
    assert result.config["users"] == [user | {"permissions": []}]
    assert [each["apply_to"] for each in result.config["policies"]] == ["quorum_queues", "queues"]
    assert "not read" not in result.output
    assert "it has no routes" in result.output


def test_of_two_with_one_name_the_later_counts(imported):
    result = imported(
        users=[{"name": "u", "password": "old", "tags": "administrator"}, {"name": "u", "password": "new"}],
        policies=[policy("p", "", max_length=1), policy("p", "", max_length=2)],
        parameters=[shovel(dest_queue="old"), upstream("s"), shovel(dest_queue="new")],
    )
    [user], [kept], [route], _ = (result.config[key] for key in ("users", "policies", "routes", "upstreams"))
    assert matches(user["password_hash"], b"new") and "tags" not in user
    assert (kept["max_length"], route["to_queue"]) == (2, "new")
    assert result.output.count("this earlier") == 3


def test_a_shovel_from_another_brokers_exchange_pulls_from_a_queue_to_be_made_there(imported):
    source = {"src_uri": "amqp://h", "src_queue": None, "src_exchange": "e", "src_exchange_key": "k.#"}
    result = imported(parameters=[shovel(**source, dest_uri="amqp://")])
    assert result.config["routes"][0].items() >= {"direction": "pull", "queue": "shovel.s"}.items()
    assert result.config["queues"] == [{"name": "b", "arguments": {}}]
    assert "'shovel.s' at the other broker, and bind that to 'e' with the key 'k.#'" in result.output


def test_a_plain_password_is_hashed_and_an_unfit_topic_pattern_allows_nothing(imported, tmp_path):
    result = imported(
        users=[{"name": "app", "password": "hunter2"}],
        permissions=[{"user": "app", "configure": "", "write": ".*", "read": ".*"}],
        topic_permissions=[{"user": "app", "exchange": "amq.topic", "write": "[[:alpha:]]", "read": "^a"}],
    )
    [user] = load(tmp_path / "node.toml").users
    assert matches(user.password_hash, b"hunter2")
    assert "hunter2" not in result.output + (tmp_path / "node.toml").read_text()
    assert [(each.write, each.read) for each in user.topic_permissions] == [("(?!)", "^a")]


@pytest.mark.parametrize(
    ("value", "expected", "made"),
    [
        ({"dest_uri": "amqp://"}, {"queue": "a", "to_queue": "b"}, ["a", "b"]),
        ({"dest_uri": "amqp://h/v", "dest_protocol": "local"}, {"to_vhost": "v"}, ["a", "b"]),
        ({"dest_uri": "amqp://u:hunter2@localhost", "dest_predeclared": True}, {"to_queue": "b"}, ["a"]),
        (
            {"dest_uri": "amqp:///v", "dest_queue": None, "src_queue": None, "src_exchange": "amq.topic"},
            {"queue": "shovel.s", "to_exchange": "amq.topic"},
            ["shovel.s"],
        ),
    ],
)
def test_a_shovel_within_the_broker_becomes_a_local_route_with_its_queues(imported, value, expected, made):
    config = imported(vhosts=[{"name": "v"}], parameters=[shovel(**value)]).config
    assert config["routes"][0].items() >= (expected | {"direction": "local"}).items()
    assert [queue["name"] for queue in config["queues"]] == made


def test_a_key_that_is_added_anywhere_in_a_real_export_is_reported(imported):
    def tables(value):
        if isinstance(value, dict):
            yield value
        for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from tables(each)

    document = json.loads((ROOT / "tests/e2e/cli/rabbitmq-4.json").read_bytes())
    # Their notes say that all of them is left out.
    for section in ("queues", "exchanges", "policies", "users"):
        gone = ("history", "dice", "retention", "guest")
        document[section] = [each for each in document[section] if each["name"] not in gone]
    document["global_parameters"] = []
    for binding in document["bindings"]:
        del binding["arguments"]  # which are copied whole
    places = list(tables(document))
    for number, table in enumerate(places):
        table[f"odd{number}z"] = 1
    output = imported(**document).output
    assert [table for number, table in enumerate(places) if f"odd{number}z" not in output] == []


@pytest.mark.parametrize(
    ("lists", "note"),
    [
        (
            {"parameters": [upstream(uri="amqp://u:hunter2/x@far.example")]},
            "left out: its URI must look like",
        ),
        ({"parameters": [upstream(uri="amqp://u:2222?hunter2@far.example")]}, "cut in two"),
        ({"parameters": [upstream(uri="amqp://u:hunter2@/v")]}, "names no host"),
        ({"parameters": [upstream(uri="amqp://u@h")]}, "has no password"),
        ({"parameters": [shovel(src_uri="amqp://u:hunter2@")]}, "rights of 'u' do not limit"),
        ({"vhosts": [{"name": "v", **QUORUM_BY_DEFAULT}]}, "outside its metadata is not read"),
        (
            {
                "vhosts": [{"name": "/", "metadata": QUORUM_BY_DEFAULT}],
                "queues": [{"name": "q", "type": "classic"}],
            },
            "must declare that as x-queue-type",
        ),
        ({"parameters": [upstream(uri=None)]}, "has no URI"),
        ({"parameters": [upstream(uri="amqp://u:hunter2%0Ax@h")]}, "not one line"),
        ({"parameters": [upstream(uri=["amqp://u:a@one", "amqp://u:hunter2@two"])]}, "another password"),
        ({"parameters": [upstream("../../x")]}, "now named '_x'"),
        ({"parameters": [upstream("local")]}, "now named 'local_'"),
        ({"parameters": [upstream(**{"max-hops": 999})]}, "max_hops must be from"),
        ({"parameters": [shovel(src_uri="amqp://h")]}, "an end on this node"),
        ({"parameters": [shovel(dest_uri="amqp://", dest_queue="a")]}, "into itself"),
        ({"parameters": [shovel(dest_uri="amqp:///gone")]}, "no vhost 'gone'"),
        ({"parameters": [shovel()], "queues": queues("a", **{"x-queue-type": "stream"})}, "bound to no"),
        ({"queues": queues("q", **{"x-delivery-limit": 1})}, "must stop declaring"),
        ({"queues": queues("q", **{"x-queue-type": "quorum"})}, "names no version"),
        ({"source": b'{"queues": [{"name": "q"}], "queues": []}'}, "all but its last 'queues'"),
        ({"parameters": [shovel(src_protocol="stomp")]}, "is not amqp091"),
        ({"parameters": [shovel(dest_protocol="amqp10", dest_address="/queues/")]}, "is not a name"),
        ({"parameters": [shovel(dest_protocol="amqp10", dest_uri="amqp://h?hostname=x")]}, "sets a hostname"),
        ({"parameters": [shovel(src_delete_after="queue-length")]}, "deletes itself"),
        ({"parameters": [shovel(dest_add_forward_headers=True)]}, "no dest-add-forward-headers"),
        ({"policies": [policy("p", "[[:alpha:]]")]}, "not a Python regular expression"),
        ({"policies": [policy("p", "", delivery_limit=-2)]}, "delivery-limit is left out"),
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
        ({"queues": [], "streams": [{}]}, "its key 'streams'"),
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
        (b'{"exchanges": [{"name": "e"}]}', r"exchanges\[0\]\.type is missing"),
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
