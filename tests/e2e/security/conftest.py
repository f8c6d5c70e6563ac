from contextlib import ExitStack

import pytest

from tests.e2e.security.helpers import Authority, log_in
from tests.support.clients import close_quietly


@pytest.fixture
def channel_as():
    """Opens a confirming channel on a connection of its own; the arguments are those of `log_in`."""
    with ExitStack() as connections:

        def channel_as(*arguments, **options):
            connection = log_in(*arguments, **options)
            connections.callback(close_quietly, connection)
            channel = connection.channel()
            channel.confirm_delivery()
            return channel

        yield channel_as


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


@pytest.fixture
def stranger(tmp_path):
    """An authority that nobody is told to trust."""
    return Authority(tmp_path / "stranger")
