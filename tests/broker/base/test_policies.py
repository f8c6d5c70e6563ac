from dataclasses import replace
from random import Random

import pytest
from pika.spec import Channel, Exchange, Queue

from meshbroker.broker.queues.options import QueueSpec
from meshbroker.config import patterns
from meshbroker.config.errors import ConfigError
from meshbroker.config.patterns import Pattern, shared_pattern
from meshbroker.config.settings import Settings
from meshbroker.config.topology import PolicySettings, QueueSettings
from meshbroker.config.users import UserSettings
from meshbroker.node import Node
from tests.support.rig import OPENING, Rig, encode

ENDLESS, NAME = "^(a|aa)+$", "a" * 80 + "!"


def with_policy(pattern, **keys):
    return Settings(policies=(PolicySettings("p", pattern, max_length=5, **keys),))


def answer(rig, method):
    wire = rig.connect()
    wire.send(b"".join([*OPENING, *encode(1, method)]))
    return wire.answers()[1][-1][0]


def held(rig):
    return {name for names in rig.node.broker.vhosts["/"].policies._held.values() for name in names}


@pytest.fixture
def searches(monkeypatch):
    """The pattern and the name of each match that is run."""
    shared_pattern.cache_clear()
    made, search = [], Pattern._search

    def counting(self, name, limit_s):
        made.append((self.text, name, limit_s))
        return search(self, name, limit_s)

    monkeypatch.setattr(Pattern, "_search", counting)
    yield made
    patterns.begin_turn()


@pytest.mark.parametrize(
    "declare", [Queue.Declare(queue=NAME, durable=True), Exchange.Declare(exchange=NAME, durable=True)]
)
def test_a_declare_on_which_a_policy_overruns_is_refused_and_leaves_nothing(declare):
    rig = Rig(with_policy(ENDLESS))
    before = dict(rig.store.load().definitions)
    refusal = answer(rig, declare)
    assert refusal.reply_code == 406
    assert all(part in refusal.reply_text for part in ("policy 'p'", ENDLESS, NAME))
    vhost = rig.node.broker.vhosts["/"]
    assert NAME not in {*vhost.queues, *vhost.exchanges, *held(rig)}
    assert rig.store.load().definitions == before
    rig.check_another_client_is_served()


def test_a_policy_for_exchanges_is_not_tried_on_a_queue():
    rig = Rig(with_policy(ENDLESS, apply_to="exchanges"))
    assert isinstance(answer(rig, Queue.Declare(queue=NAME)), Queue.DeclareOk)


def test_a_turn_full_of_overruns_runs_few_of_them(searches):
    rig = Rig(with_policy(ENDLESS))
    searches.clear()
    frames = list(OPENING)
    for number in range(3, 2000):
        frames += encode(number, Channel.Open()) + encode(number, Queue.Declare(queue=f"{NAME}{number}"))
    wire = rig.connect()
    wire.send(b"".join(frames))
    answers = wire.answers()
    assert {answers[number][-1][0].reply_code for number in range(3, 2000)} == {406}
    assert sum(limit_s for _, _, limit_s in searches) < 0.1
    assert isinstance(answer(rig, Queue.Declare(queue="aaa")), Queue.DeclareOk)


def test_a_name_that_exists_is_never_matched_again(searches):
    rig = Rig(with_policy("^q"))
    vhost = rig.node.broker.vhosts["/"]
    for n in range(2000):  # more than a pattern remembers
        vhost.declare_queue(QueueSpec(f"q{n}", False, False, 0, {}))
    settings = Settings(policies=(*vhost.policies.all, PolicySettings("new", "0$", lend_to=("eu",))))
    searches.clear()
    rig.node.check(settings)
    assert {text for text, _, _ in searches} == {"0$"}
    searches.clear()
    rig.run(rig.node.reconfigure, settings)
    assert all(vhost.policies.find("queue", name).name == "p" for name in vhost.queues)
    assert (vhost.queues["q10"].lend_to, vhost.queues["q11"].lend_to) == ("eu\n", "")
    assert searches == []


def test_nothing_is_held_for_a_name_that_is_gone_or_was_refused():
    rig = Rig(with_policy("x"))
    before = held(rig)
    answer(rig, Queue.Declare(queue="x1"))
    answer(rig, Exchange.Declare(exchange="x2"))
    assert answer(rig, Queue.Declare(queue="x3", arguments={"x-max-length": "many"})).reply_code == 406
    assert answer(rig, Exchange.Declare(exchange="x4", arguments={"alternate-exchange": 1})).reply_code == 406
    assert held(rig) - before == {"x1", "x2"}
    answer(rig, Queue.Delete(queue="x1"))
    answer(rig, Exchange.Delete(exchange="x2"))
    assert held(rig) == before


@pytest.mark.parametrize(
    "settings",
    [with_policy(ENDLESS), Settings(users=(UserSettings("u", secret="s", password_env="P", read=ENDLESS),))],
    ids=["policy", "permission"],
)
@pytest.mark.parametrize("declare", [Queue.Declare(queue=NAME), Exchange.Declare(exchange=NAME)])
def test_a_reload_whose_pattern_overruns_on_a_name_that_exists_is_refused(settings, declare):
    rig = Rig(Settings())
    answer(rig, declare)
    with pytest.raises(ConfigError, match=f"takes too long on the name '{NAME}'"):
        rig.node.check(settings)
    assert rig.node.broker.vhosts["/"].policies.all == []
    rig.check_another_client_is_served()


@pytest.mark.parametrize(
    "declare", [Queue.Declare(queue=NAME, durable=True), Exchange.Declare(exchange=NAME, durable=True)]
)
def test_a_stored_name_on_which_a_policy_overruns_is_a_mistake_in_the_file(declare):
    rig = Rig(Settings())
    answer(rig, declare)
    with pytest.raises(ConfigError, match=f"policy 'p'.*'{NAME}'.*simplify the pattern"):
        Node(with_policy(ENDLESS), rig.store.load(), rig.now, Random(0))


def test_so_is_a_configured_name():
    with pytest.raises(ConfigError, match=r"queues\[0\]: policy 'p'.*takes too long"):
        Rig(replace(with_policy(ENDLESS), queues=(QueueSettings(NAME),)))


def test_the_stand_in_for_a_deleted_queue_is_restricted_where_a_policy_overruns():
    rig = Rig(with_policy(ENDLESS, lend_to=("eu",)))
    assert rig.node.broker.vhosts["/"].stand_in_for(NAME).lend_to == "eu\n"
    assert NAME not in held(rig)


def test_many_slow_matches_of_the_files_own_names_do_not_stop_a_start(monkeypatch):
    shared_pattern.cache_clear()
    monkeypatch.setattr(Pattern, "_search", lambda self, name, limit_s: (True, patterns.MATCH_S / 2))
    queues = tuple(QueueSettings(f"q{number}") for number in range(100))
    assert {each.name for each in queues} <= held(Rig(replace(with_policy("^q"), queues=queues)))
    shared_pattern.cache_clear()
