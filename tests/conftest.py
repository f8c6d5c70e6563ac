import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

settings.register_profile("repeatable", derandomize=True, deadline=None)
settings.load_profile("repeatable")


def pytest_configure(config):
    # Most applications use this adapter of pika's, so the tests do too.
    config.addinivalue_line("filterwarnings", "ignore:BlockingConnection is deprecated:DeprecationWarning")


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import running_server

    with running_server() as server:
        yield server


@pytest.fixture
def database(postgres):
    """The URL of an empty PostgreSQL database."""
    return postgres.empty_database()
