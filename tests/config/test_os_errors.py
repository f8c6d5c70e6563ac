import errno
import socket
import ssl

import pytest

from meshbroker.config.os_errors import in_words


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OSError(errno.EADDRINUSE, "In use (while attempting to bind)"), "address already in use"),
        (socket.gaierror(-2, "Name or service not known"), "name or service not known"),
        (ssl.SSLError(1, "TLS alert"), "TLS alert"),
        (TimeoutError("timed out"), "timed out"),
        (EOFError(), "EOFError"),
    ],
)
def test_an_error_is_put_in_its_own_words(error, words):
    assert in_words(error) == words


def test_a_dial_of_several_addresses_is_told_by_its_first_failure():
    error = OSError("all attempts failed")
    error.__cause__ = ExceptionGroup("", [OSError(errno.ECONNREFUSED, ""), OSError(errno.ENETUNREACH, "")])
    assert in_words(error) == "connection refused"
