from contextlib import ExitStack

import pytest

from tests.e2e.auth.conftest import authority, channel_as, stranger  # noqa: F401


@pytest.fixture
def start():
    """Starts a meshbroker.testing node or mesh, for as long as the test lasts."""
    with ExitStack() as stack:
        yield stack.enter_context
