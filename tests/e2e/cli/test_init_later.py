"""`init --add`, `init --renew` and `check --no-secrets`, on the files alone."""

import shlex
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from cryptography import x509

from meshbroker.cli.init import adding, certificates, files
from meshbroker.config.hashes import matches
from meshbroker.config.load import load
from tests.e2e.cli.test_init import contents

MESH = Path("mesh")


def certificate(name):
    return x509.load_pem_x509_certificate((MESH / name).read_bytes())


def assert_every_link_can_log_in(names):
    nodes = {name: load(MESH / name / "node.toml") for name in names}
    for name, node in nodes.items():
        assert {each.name for each in node.upstreams} == nodes.keys() - {name}
        for each in node.upstreams:
            (user,) = (user for user in nodes[each.name].users if user.name == each.url[0].user)
            assert matches(user.password_hash, each.url[0].password.encode())
            assert (user.nodes, user.tags) == ((name,), ("link", "observer"))
    return nodes


def test_an_added_node_is_like_the_others_and_edits_stay(cli):
    made = cli(
        "init", "eu-a=a.example", "us-b=b.example", "--queue=q", "--expose-http", "--data-dir=/v", "--json"
    )
    assert [each["clients"] for each in made.json["nodes"]] == [
        "amqps://a.example:5671/",
        "amqps://b.example:5671/",
    ]
    own = MESH / "eu-a/node.toml"
    own.write_text(edited := own.read_text() + "[limits]\ngrace_s = 5 # mine")
    own.chmod(0o640)
    added = cli("init", "--add", "eu-c=a.example", "--json").json
    assert (added["added"], added["node"]["console"]) == (True, "https://a.example:15673/")
    assert added["reload"] == ["mesh/eu-a/node.toml", "mesh/us-b/node.toml"]
    assert own.read_text().startswith(edited)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (own, MESH / "eu-a/link-to-eu-c.password")]
    assert modes == [0o640, 0o600]

    nodes = assert_every_link_can_log_in(["eu-a", "us-b", "eu-c"])
    assert [[each.priority for each in node.upstreams] for node in nodes.values()] == [
        [-1, 0],
        [-1, -1],
        [0, -1],
    ]
    new = nodes["eu-c"]
    assert (new.node.data_dir, new.tls.listen.port, new.users[0].grants[0].read) == (
        Path("/v/eu-c"),
        5672,
        "^(q)$",
    )
    certificate("eu-c/node.pem").verify_directly_issued_by(certificate("ca.pem"))

    before = contents(MESH)
    assert cli("init", "--add", "eu-c=a.example", "--json").json["added"] is False
    assert contents(MESH) == before


def test_an_addition_that_is_cut_short_at_any_file_is_finished_by_the_next(cli, monkeypatch):
    assert cli("init", "a", "--dir=start").status == 0
    for written in range(1, 8):
        shutil.rmtree(MESH, ignore_errors=True)
        shutil.copytree("start", MESH, symlinks=True)

        def cut_short(folder, planned, written=written):
            assert len(planned) == 8
            files.replace_files(folder, planned[:written])

        with monkeypatch.context() as patch:
            patch.setattr(adding, "replace_files", cut_short)
            assert cli("init", "--add", "b").status == 0
        assert load(MESH / "a/node.toml").upstreams == ()
        assert cli("init", "--add", "b", "--json").json["added"]
        assert_every_link_can_log_in("ab")


def test_what_cannot_be_done_is_named_and_changes_nothing(cli):
    assert cli("init", "a", "b").status == 0
    with (MESH / "b/node.toml").open("a") as file:
        file.write(
            '[[users]]\nname = "link-old"\nread = "."\n[[upstreams]]\nname = "far"\nurl = "amqp://far"\n'
        )
    (MESH / "used").mkdir()
    (MESH / "used/node.toml").write_text("mine")
    before = contents(MESH)
    for arguments, status, message in [
        ("", 2, "name the nodes"),
        ("--add", 2, "takes one node"),
        ("--add c --queue=q", 2, "leave out --queue"),
        ("--add c --no-tls", 2, "leave out --no-tls"),
        ("--add c --renew", 2, "leave out --add"),
        ("--add c --dir=none", 1, "there is no none/init.toml"),
        ("--add a --port=7000", 1, "has a node a already"),
        ("--add A", 1, "given twice"),
        ("--add shared", 1, "something else that init writes"),
        ("--add ../c", 1, 'must be like "eu-west"'),
        ("--add c=mq.example", 1, "could not reach the other nodes"),
        ("--add c --port=15682", 1, "port 15682 is not free"),
        ("--add used", 1, "exists with other settings"),
        ("--add old", 1, "has a user 'link-old' already"),
        ("--add far", 1, "has an upstream named 'far' already"),
        ("--renew", 1, "that init wrote with TLS"),
        ("c", 1, "add a node to a mesh with --add"),
    ]:
        assert message in cli("init", *arguments.split()).failure(status)
    assert contents(MESH) == before


def test_an_addition_is_refused_while_a_node_has_a_copy_in_place_of_the_shared_file(cli):
    assert cli("init", "a").status == 0
    (MESH / "a/mesh.toml").unlink()
    shutil.copy(MESH / "shared/mesh.toml", MESH / "a")
    mend = cli("init", "--add", "b").failure(1).partition("and run: ")[2]
    assert not (MESH / "b").exists()
    subprocess.run(shlex.split(mend), check=True)
    assert cli("init", "--add", "b").status == 0
    assert_every_link_can_log_in("ab")


def test_a_renewal_changes_only_the_dates_of_the_named_certificates(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "NODE_DAYS", 0.5)
        assert cli("init", "a=a.example", "b=b.example").status == 0
    before, old = contents(MESH), certificate("a/node.pem")
    assert "no mesh/c/node.pem to renew" in cli("init", "--renew", "a", "c").failure(1)
    assert cli("init", "--renew", "a", "--json").json["files"] == ["mesh/a/node.pem"]
    assert [path for path, text in contents(MESH).items() if text != before[path]] == [MESH / "a/node.pem"]
    new = certificate("a/node.pem")
    new.verify_directly_issued_by(certificate("ca.pem"))
    assert (new.not_valid_after_utc - old.not_valid_after_utc).days == 824
    assert (new.public_key(), list(new.extensions)) == (old.public_key(), list(old.extensions))


def test_an_authority_near_its_end_is_renewed_so_that_old_and_new_agree(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "_AUTHORITY_DAYS", 100)
        assert cli("init", "a", "--tls").status == 0
    old_authority, old = certificate("ca.pem"), certificate("a/node.pem")
    assert "Renewed the CA too" in cli("init", "--renew").text
    authority, new = certificate("ca.pem"), certificate("a/node.pem")
    assert certificate("a/ca.pem") == authority
    assert authority.not_valid_after_utc > new.not_valid_after_utc
    old.verify_directly_issued_by(authority)
    new.verify_directly_issued_by(old_authority)


@pytest.mark.parametrize(
    ("name", "message"), [("a/node.pem", "another authority"), ("secrets/ca.key", "not the key")]
)
def test_a_file_from_another_mesh_stops_a_renewal(cli, name, message):
    for folder in ("mesh", "other"):
        assert cli("init", "a", "--tls", "--dir", folder).status == 0
    shutil.copy(Path("other", name), MESH / name)
    assert message in cli("init", "--renew").failure(1)


def test_a_check_without_secrets_passes_what_git_would_hold_and_still_finds_mistakes(cli):
    assert cli("init", "a=192.0.2.1", "b=192.0.2.2").status == 0
    for pattern in ("*.password", "*.key", "*.pem"):
        for path in list(MESH.rglob(pattern)):
            path.unlink()
    assert "mesh/a/mesh.toml: upstreams[1].password_file names" in cli("check", "mesh/a/node.toml").failure(1)
    found = cli("check", "--no-secrets", "mesh/a/node.toml", "--json").json
    assert (found["node"], found["secrets_checked"], found["ports_checked"]) == ("a", False, False)

    team = MESH / "shared/teams/billing.toml"
    shutil.copy(MESH / "shared/teams/team.toml.sample", team)
    said = cli("check", "--no-secrets", "mesh/a/node.toml").failure(1)
    assert "mesh/a/teams/billing.toml: users[0].password_hash is not a whole" in said
    team.write_text('[[exchanges]]\nname = "x"\ntype = "none"')
    assert "billing.toml: exchanges[0]: " in cli("check", "--no-secrets", "mesh/a/node.toml").failure(1)
