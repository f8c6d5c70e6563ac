from contextlib import ExitStack

import argon2
import pytest

from tests.e2e.auth.helpers import PASSWORD, Authority, log_in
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


@pytest.fixture(scope="session")
def slow_hash():
    """Costly enough that a few hundred checks, one after another, would pass any limit in these tests."""
    return argon2.PasswordHasher(time_cost=8, memory_cost=64 * 1024, parallelism=1).hash(PASSWORD)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


@pytest.fixture
def stranger(tmp_path):
    """An authority that nobody is told to trust."""
    return Authority(tmp_path / "stranger")
