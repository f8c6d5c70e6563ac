import pytest

UPSTREAM = '[[upstreams]]\nname = "a"\n'
TWO_URLS = UPSTREAM + 'url = ["amqp://u@a", "amqp://u:old@b"]\n'


def passwords(settings):
    return [url.password for url in settings.upstreams[0].url]


@pytest.mark.parametrize("content", [b"p%20 w", b"p%20 w\n", b"\xef\xbb\xbfp%20 w\r\n"])
def test_a_password_file_beside_the_config_fills_every_url(load_text, tmp_path, content):
    (tmp_path / "secret").write_bytes(content)
    assert passwords(load_text(TWO_URLS + 'password_file = "secret"')) == ["p%20 w"] * 2


def test_a_password_from_the_environment_fills_every_url(load_text, monkeypatch):
    monkeypatch.setenv("LINK_PASSWORD", "p/w")
    assert passwords(load_text(TWO_URLS + 'password_env = "LINK_PASSWORD"')) == ["p/w"] * 2


@pytest.mark.parametrize("content", ["", "\n", "one\ntwo\n"])
def test_a_password_file_must_hold_one_line(refusal, tmp_path, content):
    (tmp_path / "secret").write_text(content)
    assert "password_file names a file that is not one line" in refusal(TWO_URLS + 'password_file = "secret"')


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('password_file = "missing"', "upstreams[0].password_file names a file that cannot be read (No such"),
        ('password_env = "MESHBROKER_UNSET"', "upstreams[0].password_env names an environment variable that"),
        (
            'password_env = "A"\npassword_file = "b"',
            "upstreams[0].password_env is set, and so is password_file",
        ),
    ],
)
def test_a_missing_or_ambiguous_secret_is_refused(refusal, lines, message):
    assert refusal(TWO_URLS + lines).startswith(message)


def test_printing_the_settings_shows_no_password(load_text):
    settings = load_text(UPSTREAM + 'url = "amqp://u:hunter2@h:1/v"')
    assert passwords(settings) == ["hunter2"]
    assert "hunter2" not in repr(settings)
    assert str(settings.upstreams[0].url[0]) == "amqp://u@h:1/v"


@pytest.mark.parametrize(
    "lines",
    [
        'url = "amqp://u:hunter2"',
        'url = "amqpx://u:hunter2@h"',
        'url = "u:hunter2@h"',
        'url = "amqp://u:12/hunter2@h"',
        'url = "amqp://u:12?hunter2@h"',
        'url = "amqp://u:12#hunter2@h"',
        'url = "amqp://u:[hunter2]@h"',
        'url = "amqp://u:hunter2\u2100@h"',
        'url = "amqp://u:hunter2@h',
        "url = amqp://u:hunter2@h",
        'url = [["amqp://u:hunter2@h"]]',
        '"amqp://u:hunter2@h" = 1',
        "hunter2==",
        'url = "amqp://h"\npassword = "hunter2"',
        'url = "amqp://h"\npassword_env = "hunter2"',
        'url = "amqp://h"\npassword_file = "hunter2"',
        'url = "amqp://h"\npriority = "amqp://u:hunter2@h"',
    ],
)
def test_no_error_repeats_a_password(refusal, lines):
    assert "hunter2" not in refusal(UPSTREAM + lines)
