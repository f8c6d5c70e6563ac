import pytest

from meshbroker.config.addresses import Address
from meshbroker.config.hashes import hash_password, matches
from meshbroker.config.users import PermissionSettings

USER = '[[users]]\nname = "app"\n'
READER = USER + 'read = ".*"\n'
TOPIC = READER + '[[users.topic_permissions]]\nexchange = "events"\n'
TLS = '[tls]\ncertificate_file = "c"\nkey_file = "k"\n'
LINK = '[[upstreams]]\nname = "b"\n'
HASH = hash_password(b"hunter2")


def test_the_short_form_of_permissions_means_the_same_as_the_long(load_text):
    rights = 'vhost = "red"\nread = "^a"\n[[vhosts]]\nname = "red"'
    short, long = load_text(USER + rights), load_text(USER + "[[users.permissions]]\n" + rights)
    assert short.users[0].grants == long.users[0].grants == (PermissionSettings("red", "", "", "^a"),)


def test_a_links_user_may_name_the_nodes_that_it_vouches_for(load_text):
    (user,) = load_text(READER + 'tags = ["link"]\nnodes = ["eu-*", "hub"]').users
    assert (user.tags, user.nodes) == (("link",), ("eu-*", "hub"))


def test_settings_do_not_show_a_users_password_or_hash(load_text, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    assert "hunter2" not in repr(load_text(READER + 'password_env = "SECRET"'))
    assert HASH not in repr(load_text(READER + f'password_hash = "{HASH}"'))


def test_a_hash_in_rabbitmqs_form_matches_its_password_only():
    example = "rabbitmq-sha256:kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"
    assert matches(example, b"test12")
    assert not matches(example, b"test13")


def test_with_users_a_node_may_listen_anywhere(load_text):
    settings = load_text('amqp.listen = "0.0.0.0:5672"\n' + TLS + READER)
    assert settings.listeners == {"amqp": Address("0.0.0.0", 5672), "tls": Address("127.0.0.1", 5671)}


@pytest.mark.parametrize(("url", "external"), [("amqps://h", True), ("amqps://u:guest@h", False)])
def test_a_link_with_a_certificate_and_no_password_uses_external(load_text, url, external):
    (url,) = load_text(f'{LINK}url = "{url}"\ncertificate_file = "c"\nkey_file = "k"').upstreams[0].url
    assert (url.tls, url.port, url.external) == (True, 5671, external)


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (
            'amqp.listen = "0.0.0.0:1"',
            "amqp.listen is 0.0.0.0:1, beyond loopback, and there are no users; add",
        ),
        (TLS + 'listen = "[::]:1"', "tls.listen is [::]:1, beyond loopback"),
        (TLS + "require_client_certificate = true", "tls.require_client_certificate is true, with no"),
        ('[tls]\nkey_file = "k"', "tls.certificate_file is missing"),
        (READER + 'password = "hunter2"', "users[0].password would leave a password readable"),
        (READER + 'password_hash = "hunter2"', "users[0].password_hash is not a whole password hash"),
        (READER + f'password_hash = "{HASH[:-30]}"', "users[0].password_hash is not a whole"),
        (READER + 'password_hash = "rabbitmq-sha256:hunter2="', "users[0].password_hash is not a whole"),
        (READER + f'password_hash = "{HASH.replace("m=", "m=99")}"', "users[0].password_hash has costs"),
        (READER + 'password_env = "hunter2"', "users[0].password_env names an environment variable"),
        (READER + 'password_file = "a"\npassword_env = "b"', "users[0].password_env is set, and so is"),
        (READER + 'secret = "hunter2"', "users[0].secret is not a setting"),
        (READER + READER, "users[1].name is 'app', a duplicate"),
        (READER + 'tags = ["admin"]', "users[0].tags[0] is 'admin'; use one of: administrator"),
        (READER + 'nodes = ["a"]', 'users[0].nodes is set for a user that may open no link; add "link"'),
        (READER + 'tags = ["link"]\nnodes = ["a b"]', "users[0].nodes[0] must be a node's name"),
        (USER, "users[0] may do nothing; add"),
        (USER + 'write = "*"', "users[0].write is not a Python regular expression"),
        (USER + 'write = "[[:alpha:]]"', "users[0].write is not a Python regular expression"),
        (READER + 'vhost = "red"', "users[0].vhost is 'red', which is not declared"),
        (USER + 'permissions = [{ vhost = "red" }]', "users[0].permissions[0].vhost is 'red', which is not"),
        (USER + "permissions = [{}, {}]", "users[0].permissions[1].vhost is '/', a duplicate"),
        (READER + "permissions = [{}]", "users[0].read is set beside permissions"),
        (READER + "stored = true", "users[0].stored is not a setting"),
        (TOPIC + 'write = "*"', "users[0].topic_permissions[0].write is not a Python regular expression"),
        (TOPIC + 'read = "{username}{40000}"', "users[0].topic_permissions[0].read is a regular expression"),
        (TOPIC.replace('"events"', '""'), "users[0].topic_permissions[0].exchange is empty"),
        (TOPIC + TOPIC.removeprefix(READER), "users[0].topic_permissions[1].exchange is 'events', a dup"),
        (TOPIC + 'vhost = "red"', "users[0].topic_permissions[0].vhost is 'red', where this user has no"),
        (LINK + 'url = "amqp://h"\nca_file = "c"', "upstreams[0].ca_file is set, but amqp://"),
        (LINK + 'url = "amqps://h"\nkey_file = "k"', "upstreams[0].key_file is set without certificate_file"),
    ],
    ids=lambda value: "" if "=" in value else value,
)
def test_a_mistake_is_named_and_no_password_repeated(refusal, text, start):
    message = refusal(text)
    assert message.startswith(start)
    assert "hunter2" not in message
