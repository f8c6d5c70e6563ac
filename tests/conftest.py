import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

settings.register_profile("repeatable", derandomize=True, deadline=None)
settings.load_profile("repeatable")


def pytest_configure(config):
    # Most applications use this adapter of pika's, so the tests do too.
    config.addinivalue_line("filterwarnings", "ignore:BlockingConnection is deprecated:DeprecationWarning")
