import pytest

from meshbroker.config.topology import BindingSettings, ExchangeSettings, PolicySettings, QueueSettings

RED = '[[vhosts]]\nname = "red"\n'
QUEUE = '[[queues]]\nname = "q"\n'
BINDING = QUEUE + '[[bindings]]\nsource = "amq.topic"\n'
POLICY = '[[policies]]\nname = "p"\npattern = "^q"\n'


def test_the_tables_reach_their_settings(load_text):
    settings = load_text(
        f"""{RED}{QUEUE}{QUEUE}vhost = "red"
        arguments = {{ x-max-length = 5, nested = {{ list = [1.5, true, "a"] }} }}
        [[exchanges]]
        name = "x"
        type = "topic"
        vhost = "red"
        [[bindings]]
        source = "amq.topic"
        exchange = "x"
        vhost = "red"
        {POLICY}max_length = 0
        """
    )
    assert {vhost.name for vhost in settings.vhosts} == {"/", "red"}
    arguments = {"x-max-length": 5, "nested": {"list": [1.5, True, "a"]}}
    assert settings.queues == (QueueSettings("q"), QueueSettings("q", vhost="red", arguments=arguments))
    assert settings.exchanges == (ExchangeSettings("x", "topic", "red"),)
    assert settings.bindings == (BindingSettings("amq.topic", exchange="x", vhost="red"),)
    assert settings.policies == (PolicySettings("p", "^q", max_length=0),)


def test_the_keys_that_say_what_may_cross_a_link_reach_their_settings(load_text):
    settings = load_text(
        f'[[exchanges]]\nname = "x"\nfederated = true\n{POLICY}federated = false\nlend_to = ["eu-*", "hub"]'
    )
    assert settings.exchanges == (ExchangeSettings("x", federated=True),)
    assert settings.policies == (PolicySettings("p", "^q", federated=False, lend_to=("eu-*", "hub")),)


@pytest.mark.parametrize(
    ("keys", "only_for_links"),
    [
        ("federated = false", True),
        ("lend_to = []", True),
        ('lend_to = ["a"]\ndead_letter_strategy = "at-least-once"', False),
        ("", False),
    ],
)
def test_a_policy_stands_apart_only_if_it_says_nothing_but_what_may_cross(load_text, keys, only_for_links):
    assert load_text(POLICY + keys).policies[0].only_for_links == only_for_links


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (RED + RED, "vhosts[1].name is 'red', a duplicate"),
        (QUEUE + 'vhost = "red"', "queues[0].vhost is 'red', which is not declared"),
        ('[[upstreams]]\nname = "b"\nurl = "amqp://b"\nvhost = ""', "upstreams[0].vhost is ''"),
        (QUEUE + "arguments = 5", "queues[0].arguments must be a table"),
        (QUEUE + "arguments.a = [2020-01-01]", "queues[0].arguments.a[0] is a date"),
        (QUEUE + f"arguments.a = {2**63}", "queues[0].arguments.a must be from"),
        (QUEUE + f"arguments.{'a' * 256} = 1", "queues[0].arguments.aaa"),
        (QUEUE + f"arguments{'.a' * 40} = 1", "queues[0].arguments.a.a.a"),
        ('[[exchanges]]\nname = "amq.x"', 'exchanges[0].name starts with "amq."'),
        ('[[exchanges]]\nname = "x"\ntype = "Topic"', "exchanges[0].type is 'Topic'; use one of"),
        (BINDING, "bindings[0] has no destination"),
        (BINDING + 'queue = "q"\nexchange = "amq.direct"', "bindings[0].exchange is set, and so is queue"),
        (BINDING + 'exchange = "q"', "bindings[0].exchange is 'q', which is not declared"),
        (BINDING + 'exchange = ""', "bindings[0].exchange is the default exchange"),
        (RED + BINDING + 'queue = "q"\nvhost = "red"', "bindings[0].queue is 'q', which is not declared"),
        (POLICY.replace("^q", "*"), "policies[0].pattern is not a Python regular expression"),
        (POLICY + 'overflow = "drop"', "policies[0].overflow is 'drop'"),
        (POLICY + "expires_ms = 0", "policies[0].expires_ms must be from 1"),
        (POLICY + "consumer_timeout_ms = 0", "policies[0].consumer_timeout_ms must be from 1"),
        (POLICY + 'max_length = "5"', "policies[0].max_length must be an integer"),
        (POLICY + "message-ttl = 5", "policies[0].message-ttl is not a setting; did you mean message_ttl_ms"),
        (POLICY + 'dead_letter_strategy = "once"', "policies[0].dead_letter_strategy is 'once'; use one of"),
        (POLICY + 'federated = "true"', "policies[0].federated must be"),
        (POLICY + 'lend_to = ["eu-*", ""]', "policies[0].lend_to[1] must be a node's name"),
        (POLICY + 'lend_to = ["eu-west, eu-east"]', "policies[0].lend_to[0] must be a node's name"),
        (POLICY + 'lend_to = ["^eu-"]', "policies[0].lend_to[0] must be a node's name"),
        (POLICY + 'lend_to = ["eu.#"]', "policies[0].lend_to[0] must be a node's name"),
        (POLICY + 'lend-to = ["eu-*"]', "policies[0].lend-to is not a setting; did you mean lend_to"),
        ("limits.memory_bytes = 256", "limits.memory_bytes must be from 4194304"),
        ("limits.ack_timeout_s = 0", "limits.ack_timeout_s must be a finite number"),
        ("limits.max_connections = 0", "limits.max_connections must be from 1"),
    ],
)
def test_a_mistake_is_named(refusal, text, start):
    assert refusal(text).startswith(start)
