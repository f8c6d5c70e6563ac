"""Files that include others, and entries that are written once for every node."""

import os

import pytest

from meshbroker.config import includes
from meshbroker.config.load import ConfigError, load, load_node
from meshbroker.runtime.controls import rehearse
from meshbroker.runtime.net.certificates import Contexts

NODE = 'include = ["mesh.toml", "teams/*.toml"]\n[node]\nname = "eu-west"\n'
TEAMS = '[[vhosts]]\nname = "shop"\n[[vhosts]]\nname = "shop-[1]"\n[[vhosts]]\nname = "hr"\n'


def queue(name, more=""):
    return f'[[queues]]\nname = "{name}"\n{more}\n'


def upstream(name, more=""):
    return f'[[upstreams]]\nname = "{name}"\nurl = "amqps://link-{{node}}@{name}.example/"\n{more}\n'


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        (tmp_path / "teams").mkdir(exist_ok=True)
        for name, text in ({"node.toml": NODE, "mesh.toml": ""} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return "node.toml"

    return write


def mistake(file):
    with pytest.raises(ConfigError) as caught:
        settings = load(file)
        Contexts(settings)
        rehearse(settings)
    return str(caught.value)


def test_lists_add_up_in_order_and_tables_key_by_key(write):
    files = {
        "node.toml": NODE + "[limits]\ngrace_s = 5\n" + queue("own"),
        "mesh.toml": 'include = ["more/*/q.toml"]\n[limits]\nhandshake_s = 7\n' + queue("mesh"),
        "more/x/q.toml": queue("nested"),
        "more/y/other.toml": "no",
        "more/README": "no",
        "teams/b.toml": queue("b"),
        "teams/a.toml": queue("a"),
        "teams/.#a.toml": "no",
        "teams/a.toml~": "no",
    }
    settings = load(write(files))
    assert [each.name for each in settings.queues] == ["own", "mesh", "nested", "a", "b"]
    assert (settings.limits.grace_s, settings.limits.handshake_s) == (5, 7)


def test_a_file_that_is_reached_twice_is_read_once(write):
    files = {
        "node.toml": 'include = ["*.toml", "teams/../mesh.toml"]\n' + queue("a"),
        "mesh.toml": queue("b"),
    }
    assert [each.name for each in load(write(files)).queues] == ["a", "b"]


def test_a_path_starts_at_its_own_file_or_the_link_to_it(write, tmp_path):
    user = '[[users]]\nname = "{}"\nread = ".*"\npassword_file = "password"\n'
    passwords = {"password": "beside the node", "teams/password": "beside the team"}
    file = write({"teams/a.toml": user.format("team"), "far/mesh.toml": user.format("mesh"), **passwords})
    os.remove("mesh.toml")
    os.symlink("far/mesh.toml", "mesh.toml")
    assert [each.secret for each in load(file).users] == ["beside the node", "beside the team"]
    os.remove("far/mesh.toml")
    assert mistake(file).endswith("copy the file that it links to")


@pytest.mark.parametrize(
    ("team", "message"),
    [
        (queue("x", "federatd = true"), "queues[0].federatd is not a setting; did you mean federated?"),
        (queue("orders"), "queues[0].name is 'orders', a duplicate of queues[0].name in mesh.toml;"),
        (queue("x") + queue("x"), "queues[1].name is 'x', a duplicate of queues[0].name; rename"),
        (queue("x", 'vhost = "shop"'), "queues[0].vhost is 'shop', which is not declared"),
        (queue("x", 'vhost = "*"'), "queues[0].vhost is '*', which is not declared"),
        (queue("x", "arguments = { x-max-length = -1 }"), "queues[0]: "),
        (queue("x", 'include = ["y"]'), "queues[0].include is not a setting; move it to the top"),
        ('[queues]\nname = "x"', "queues must be a list of tables"),
        ("queues = [1]", "queues[0] must be a table"),
        ("limits = 1", "limits must be a table"),
        ('[[queus]]\nname = "x"', "queus is not a setting; did you mean queues?"),
        ("[limits]\ngrace_s = 1", "limits.grace_s is set in mesh.toml too"),
        ("[limits]\nhandshake_s = 0", "limits.handshake_s must be a finite number"),
        ('[node]\nname = "x"', "node belongs in the node's own file; move it to node.toml"),
        ('[[users]]\nname = "u"\nread = "."\npassword_file = "none"', "users[0].password_file names a file"),
        (upstream("us", 'vhosts = ["*"]\nca_file = "none"'), "upstreams[0].ca_file names a file that cannot"),
        (upstream("us", 'password_env = "UNSET_"'), "upstreams[0].password_env names an environment"),
        (upstream("ap", 'vhosts = ["h*"]'), "upstreams[0].name is 'ap', a duplicate of upstreams[1].name in"),
        (upstream("us", 'vhosts = ["shop"]'), "upstreams[0].vhosts[0] is 'shop', which is not declared"),
        (upstream("us", "vhosts = []"), "upstreams[0].vhosts is an empty list"),
        (upstream("us", 'vhosts = ["*"]\nvhost = "hr"'), "upstreams[0].vhosts is set, and so is vhost"),
        (upstream("us", 'vhosts = ["*"]').replace('/"', '/hr"'), "upstreams[0].vhosts links each"),
        (upstream("us", 'priority_for = { "eu-*" = "1" }'), "upstreams[0].priority_for must give integers"),
        ('include = "x.toml"', "include must be a list"),
        ('include = ["x.toml"]', "include[0] names teams/x.toml, which cannot be read"),
        ('include = ["none/*.toml"]', "include[0] names the folder teams/none, which cannot be read"),
        ('include = [".."]', "include[0] names teams/.., which is not a plain file"),
        ('include = ["**/*.toml"]', "include[0] holds **"),
        ('include = [""]', "include[0] is empty"),
        (
            'include = ["../node.toml"]',
            "include[0] closes a circle: node.toml includes teams/a.toml includes",
        ),
    ],
)
def test_a_mistake_names_the_included_file_and_the_key_as_it_is_there(write, team, message):
    mesh = '[limits]\ngrace_s = 5\n[[vhosts]]\nname = "hr"\n' + queue("orders")
    mesh += upstream("eu-west") + upstream("ap", 'vhosts = ["*"]')
    assert mistake(write({"mesh.toml": mesh, "teams/a.toml": team})).startswith(f"teams/a.toml: {message}")


def test_a_command_finds_its_node_despite_a_broken_included_file(write, tmp_path):
    assert mistake(write({"teams/a.toml": "\n\nno"})).startswith("teams/a.toml is not valid TOML (line 3")
    assert load_node(tmp_path / "node.toml").name == "eu-west"


def test_includes_are_bounded(write, monkeypatch):
    chain = {f"{n}.toml": f'include = ["{n + 1}.toml"]' for n in range(1, 12)}
    assert mistake(write({"node.toml": 'include = ["1.toml"]', **chain})).startswith(
        "8.toml: include[0] nests"
    )
    file = write({f"teams/{n}.toml": "# five" for n in range(3)})
    monkeypatch.setattr(includes, "MOST_FILES", 4)
    load(file)
    for bounds in ({"MOST_FILES": 3}, {"MOST_FILES": 4, "MAX_FILE_BYTES": 17}):
        for name, value in bounds.items():
            monkeypatch.setattr(includes, name, value)
        assert "include[1] brings the included files to more than" in mistake(file)


def test_only_an_included_upstream_that_names_this_node_is_skipped(write):
    mesh = upstream("eu-west", 'password_file = "none"') + upstream("us")
    (link,) = load(write({"mesh.toml": mesh})).upstreams
    assert str(link.url[0]) == "amqps://link-eu-west@us.example:5671/"
    assert "this node's own name" in mistake(write({"node.toml": NODE + upstream("eu-west")}))


@pytest.mark.parametrize(
    ("patterns", "vhosts"),
    [
        ('"*"', ["shop", "shop-[1]", "hr", "/"]),
        ('"/", "shop*"', ["shop", "shop-[1]", "/"]),
        ('"*[1]"', ["shop-[1]"]),
    ],
)
def test_an_upstream_links_each_of_its_vhosts_to_its_namesake(write, patterns, vhosts):
    settings = load(write({"mesh.toml": upstream("us", f"vhosts = [{patterns}]"), "teams/a.toml": TEAMS}))
    assert [(each.vhost, each.url[0].vhost) for each in settings.upstreams] == [
        (name, name) for name in vhosts
    ]


def test_an_upstream_for_one_vhost_wins_and_a_priority_follows_the_node_s_name(write):
    mesh = upstream(
        "us", 'vhosts = ["/", "hr"]\npriority = -1\npriority_for = { "us-*" = 1, "eu-*" = 2, "*" = 3 }'
    )
    team = TEAMS + upstream("us", 'vhost = "hr"\npriority = 9\npriority_for = { eu = 1 }')
    settings = load(write({"mesh.toml": mesh, "teams/a.toml": team}))
    assert [(each.vhost, each.priority) for each in settings.upstreams] == [("/", 2), ("hr", 9)]


def test_a_permission_for_every_vhost_yields_to_a_vhost_s_own_and_to_one_called_so(write):
    user = '[[users]]\nname = "u"\npermissions = [{ vhost = "*", read = "any" }, { vhost = "hr" }]\n'

    def rights(vhosts):
        settings = load(write({"mesh.toml": user, "teams/a.toml": vhosts}))
        return {each.vhost: each.read for each in settings.users[0].grants}

    assert rights(TEAMS) == {"/": "any", "shop": "any", "shop-[1]": "any", "hr": ""}
    assert rights(TEAMS + '[[vhosts]]\nname = "*"') == {"*": "any", "hr": ""}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('old_password_env = "A"', "old_password_env is set without a new password"),
        ('password_env = "PATH"\nold_password = "hunter2"', "old_password would leave a password readable"),
        ('password_env = "PATH"\nold_password_hash = "hunter2"', "old_password_hash is not a whole"),
        (
            'password_env = "PATH"\nold_password_file = "hunter2"',
            "old_password_file names a file that cannot",
        ),
        (
            'password_env = "A"\nold_password_file = "a"\nold_password_env = "A"',
            "old_password_env is set, and so",
        ),
    ],
)
def test_a_bad_second_password_is_named_but_not_shown(write, keys, message):
    said = mistake(write({"mesh.toml": f'[[users]]\nname = "u"\nread = "."\n{keys}'}))
    assert said.startswith(f"mesh.toml: users[0].{message}")
    assert "hunter2" not in said
