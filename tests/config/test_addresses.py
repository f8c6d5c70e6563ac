from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshbroker.config.addresses import Address, Url
from meshbroker.config.errors import BadValue


@pytest.mark.parametrize(
    ("text", "host", "is_loopback"),
    [
        ("127.0.0.1:5672", "127.0.0.1", True),
        ("127.8.8.8:5672", "127.8.8.8", True),
        ("[::1]:5672", "::1", True),
        ("localhost:5672", "localhost", True),
        ("0.0.0.0:5672", "0.0.0.0", False),
        ("[::]:5672", "::", False),
        ("127.0.0.1.example.com:5672", "127.0.0.1.example.com", False),
    ],
)
def test_an_address_is_parsed_and_printed_back(text, host, is_loopback):
    address = Address.parse(text)
    assert (address.host, address.port, address.is_loopback, str(address)) == (host, 5672, is_loopback, text)


@pytest.mark.parametrize("text", ["", "a", ":1", "a:", "a:-1", "a:65536", "::1:5672", "a b:1", "amqp://a:1"])
def test_a_malformed_address_is_refused(text):
    with pytest.raises(BadValue):
        Address.parse(text)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("amqp://", ("localhost", 5672, "guest", "guest", "/")),
        ("amqp://h/", ("h", 5672, "guest", "guest", "/")),
        ("amqp://h/%2f", ("h", 5672, "guest", "guest", "/")),
        ("amqp://u@h", ("h", 5672, "u", "guest", "/")),
        ("amqp://u:@h", ("h", 5672, "u", "", "/")),
        ("AMQP://u:p@[::1]:1/v", ("::1", 1, "u", "p", "v")),
        ("amqp://u%40x:p%2F+:@h/a%2Fb", ("h", 5672, "u@x", "p/+:", "a/b")),
    ],
)
def test_a_url_is_decoded_and_its_missing_parts_take_defaults(text, parts):
    assert Url.parse(text) == Url(*parts)


@pytest.mark.parametrize(
    "text",
    [
        "h:5672",
        "http://h",
        "amqpx://h",
        "amqp://h:0",
        "amqp://h:65536",
        "amqp://h:x",
        "amqp://[::1",
        "amqp://h/a/b",
        "amqp://h/?heartbeat=5",
        "amqp://h\n",
        "amqp://a,b",
        "amqp://u:%ff@h",
    ],
)
def test_a_malformed_or_unsupported_url_is_refused(text):
    with pytest.raises(BadValue):
        Url.parse(text)


@settings(derandomize=True, deadline=None)
@given(user=st.text(), password=st.text(), vhost=st.text(min_size=1))
def test_any_percent_encoded_login_survives_and_prints_without_its_password(user, password, vhost):
    url = Url.parse("amqp://{}:{}@h/{}".format(*(quote(part, safe="") for part in (user, password, vhost))))
    assert (url.user, url.password, url.vhost) == (user, password, vhost)
    assert Url.parse(str(url)) == Url("h", user=user, vhost=vhost)
