"""The cost of a refusal, which timing on a real node could show only unreliably."""

import argon2
import pytest

from meshbroker.auth.users import Users
from meshbroker.config.settings import Settings
from meshbroker.config.users import UserSettings
from tests.e2e.auth.helpers import hashed, rabbitmq_hash


@pytest.fixture
def users():
    odd = argon2.PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash("odd")
    hashes = {"odd": odd, "a": hashed(), "b": hashed(), "sha": rabbitmq_hash("sha256"), "certificate": None}
    table = tuple(UserSettings(name, password_hash=each, read=".*") for name, each in hashes.items())
    return Users(Settings(users=table), b"key")


@pytest.mark.parametrize("name", ["nobody", "sha", "certificate"])
def test_a_name_with_no_argon2_hash_costs_a_typical_one(users, name):
    assert users.decoy_for(users.by_name.get(name)) == hashed()
    assert users.decoy_for(users.by_name["a"]) is None
