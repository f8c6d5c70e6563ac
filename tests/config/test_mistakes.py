import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from meshbroker.config.document import MAX_FILE_BYTES
from meshbroker.config.load import ConfigError, load
from meshbroker.config.settings import Settings
from meshbroker.config.structure import all_keys

UPSTREAM = '[[upstreams]]\nname = "a"\nurl = "amqp://a"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (UPSTREAM + "prority = 1", "upstreams[0].prority is not a setting; did you mean priority?"),
        ('[[queues]]\nnmae = "q"', "queues[0].nmae is not a setting; did you mean name?"),
        ("[[upstream]]", "upstream is not a setting; did you mean upstreams?"),
        ("[AMQP]", "AMQP is not a setting; did you mean amqp?"),
        ('listen = "a:1"', "listen is not a setting; move it under [amqp] or [tls] or [http]"),
        ("node.zzz = 1", "node.zzz is not a setting; remove it, or use one of: name, data_dir"),
        ('source = "x"', "source is not a setting"),
        ('"\\u001b[2J" = 1', "'\\x1b[2J' is not a setting"),
        ('[[upstreams]]\nname = "a"', 'upstreams[0].url is missing; add url = "..."'),
        ("[[queues]]", "queues[0].name is missing"),
    ],
)
def test_an_unknown_or_missing_key_is_named_with_its_mend(refusal, text, message):
    assert refusal(text).startswith(message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            UPSTREAM + 'priority = "5"',
            "upstreams[0].priority must be an integer without quotes, not a string",
        ),
        (UPSTREAM + "priority = true", "upstreams[0].priority must be an integer"),
        (UPSTREAM + "priority = 1.0", "upstreams[0].priority must be an integer"),
        (UPSTREAM + "overflow = 1", "upstreams[0].overflow must be true or false"),
        (UPSTREAM + 'queues = "jobs"', "upstreams[0].queues must be a list in [brackets], not a string"),
        (UPSTREAM + 'queues = ["a", 1]', "upstreams[0].queues[1] must be a string"),
        (UPSTREAM + "password_env = 1", "upstreams[0].password_env must be a string"),
        ('[[queues]]\nname = "q"\nfederated = "false"', "queues[0].federated must be true or false"),
        ("limits.handshake_s = true", "limits.handshake_s must be a number"),
        ("node.name = 2024-01-01", "node.name must be a string in quotes, not a date or time"),
        ("amqp.listen = 5672", "amqp.listen must be a string"),
        ("[[node]]", "node must be a table, not a list"),
        ('[queues]\nname = "q"', "queues must be a list of tables; put each item under a header in [[double"),
        ('queues = ["q"]', "queues[0] must be a table, not a string"),
    ],
)
def test_a_value_of_the_wrong_type_is_never_coerced(refusal, text, message):
    assert refusal(text).startswith(message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (UPSTREAM + "priority = 2147483648", "upstreams[0].priority must be from -2147483648 to 2147483647"),
        (UPSTREAM + "max_hops = 0", "upstreams[0].max_hops must be from 1 to 255"),
        (UPSTREAM + 'exclude = [""]', "upstreams[0].exclude[0] is empty"),
        (UPSTREAM * 2, "upstreams[1].name is 'a', a duplicate of upstreams[0].name"),
        ('node.name = "a"\n' + UPSTREAM, "upstreams[0].name is 'a', this node's own name"),
        ('[[upstreams]]\nname = "a"\nurl = []', "upstreams[0].url is an empty list"),
        ('[[upstreams]]\nname = "a"\nurl = ["amqp://a", "http://b"]', "upstreams[0].url[1] must look like"),
        ('[[queues]]\nname = "q"\n' * 2, "queues[1].name is 'q', a duplicate of queues[0].name"),
        ('[[queues]]\nname = "amq.q"', 'queues[0].name starts with "amq."'),
        (f'[[queues]]\nname = "{"é" * 128}"', "queues[0].name is longer than 255 bytes"),
        ("limits.max_message_bytes = 0", "limits.max_message_bytes must be from 1 to"),
        ("limits.handshake_s = 0", "limits.handshake_s must be a finite number"),
        ("limits.handshake_s = nan", "limits.handshake_s must be a finite number"),
        ("limits.handshake_s = 1" + "0" * 400, "limits.handshake_s must be a finite number"),
        ('amqp.listen = "5672"', "amqp.listen must be a host and a port"),
        ('node.data_dir = ""', "node.data_dir is empty"),
        (r'node.data_dir = "C:\temp\new"', "node.data_dir holds a control character"),
    ],
    ids=lambda text: text[-40:],
)
def test_a_value_that_a_setting_cannot_take_is_refused(refusal, text, message):
    assert refusal(text).startswith(message)


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "a\\b", "/etc", "a b", "a\n", "c:", "x" * 256])
def test_a_node_name_must_be_safe_as_one_part_of_a_path(refusal, name):
    assert refusal(f"node.name = {json.dumps(name)}").startswith("node.name ")


@pytest.mark.parametrize(
    ("line", "place", "mend"),
    [
        ("name = eu-west", "line 2, column 8, at name", "quotes"),
        ('name = "eu-west\n', "line 2, column 16, at name", "close the quotes"),
        (r'data_dir = "C:\data"', "at data_dir", "write a path with /"),
        ("[node]", "line 2", "only once"),
        ('name =\u00a0"a"', "at name", "invisible character U+00A0"),
        ("name: x", "line 2", "key = value"),
    ],
)
def test_a_syntax_error_gives_its_place_and_a_mend(refusal, line, place, mend):
    message = refusal(f"[node]\n{line}")
    assert message.startswith("is not valid TOML")
    assert place in message
    assert mend in message


def test_a_file_in_another_encoding_is_refused(refusal):
    assert refusal("[node]\n# zürich".encode("latin-1")) == "is not UTF-8 text (line 2); save it as UTF-8"
    assert refusal("[node]".encode("utf-16")).startswith("is not UTF-8")


def test_an_absurd_file_is_refused(refusal):
    assert refusal("#" * (MAX_FILE_BYTES + 1)).startswith("is larger than")
    assert "nested too deeply" in refusal("a = " + "[" * 5000)


@pytest.mark.parametrize(("name", "cause"), [("missing.toml", "No such file"), ("", "Is a directory")])
def test_a_path_that_cannot_be_read_is_refused_with_the_cause(tmp_path, name, cause):
    with pytest.raises(ConfigError) as caught:
        load(tmp_path / name)
    assert str(caught.value).startswith(f"{tmp_path / name} cannot be read ({cause}")


# JSON's scalars and lists are also TOML's, so long as there is no null and no surrogate pair.
_scalars = st.booleans() | st.integers() | st.text(st.characters(max_codepoint=0x7E), max_size=8)
_values = (_scalars | st.lists(_scalars, max_size=2)).map(json.dumps)
_keys = st.sampled_from(sorted(set(all_keys(Settings)) - {"password_file"}))
_headers = st.sampled_from(["", "[node]", "[amqp]", "[limits]", "[[queues]]", UPSTREAM])


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(header=_headers, key=_keys, value=_values)
def test_any_value_under_any_key_gives_settings_or_a_config_error(load_text, header, key, value):
    with contextlib.suppress(ConfigError):
        assert load_text(f"{header}\n{key} = {value}").node.data_dir.is_absolute()
