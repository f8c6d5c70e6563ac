"""The pace of password checks, on a clock that the test moves."""

import pytest

from meshbroker.auth.pacing import (
    FORGET_AFTER_S,
    FREE_FAILURES,
    LONGEST_PAUSE_S,
    MAX_HELD,
    MAX_LANES,
    Applicant,
)
from meshbroker.auth.password_checks import PasswordChecks
from meshbroker.auth.users import Users
from meshbroker.broker.base.clock import Clock
from meshbroker.config.settings import Settings
from meshbroker.config.users import UserSettings

HOST = "192.0.2.1"


class Door:
    """No hash is ever finished, so only a remembered password is answered."""

    def __init__(self):
        self.clock = Clock(1000.0)
        users = Users(Settings(users=(UserSettings("app", read=".*", secret="right"),)), b"key")
        self.checks = PasswordChecks(self.clock, users)

    def knock(self, password, host=HOST, name="app"):
        applicant = Applicant(lambda: None)
        self.checks.submit(host, name, password.encode(), applicant)
        return applicant

    def wait(self, seconds):
        self.clock.now += seconds
        self.clock.run_timers()

    def guess(self, count, host=HOST):
        """It ends as the last guess has been looked at."""
        for number in range(count):
            self.wait(LONGEST_PAUSE_S)
            self.knock(f"guess-{number}", host)
        return self


@pytest.fixture
def door():
    return Door()


def test_a_few_mistakes_cost_nothing_and_many_cost_no_more_than_the_longest_pause(door):
    assert door.guess(FREE_FAILURES).knock("right").user
    right = door.guess(2000).knock("right")
    assert not right.user
    door.wait(LONGEST_PAUSE_S)
    assert right.user


def test_a_guesser_that_leaves_when_it_is_not_let_in_at_once_learns_nothing(door):
    for number in range(100):
        door.knock(f"guess-{number}").waiting = False
    assert not door.knock("right").user


def test_guesses_that_were_abandoned_take_no_turn_and_no_place(door):
    right = door.guess(20).knock("right")
    for number in range(3 * MAX_HELD):
        door.knock(f"more-{number}").waiting = False
    second = door.knock("right")
    door.wait(LONGEST_PAUSE_S)
    assert right.user and second.user


def test_a_right_password_does_not_clear_a_guessers_record(door):
    door.guess(20).wait(LONGEST_PAUSE_S)
    assert door.knock("right").user
    door.knock("another guess")
    right = door.knock("right")
    door.wait(LONGEST_PAUSE_S / 2)
    assert not right.user


def test_clients_that_retry_an_old_password_cost_the_others_one_pause(door):
    door.guess(20).wait(LONGEST_PAUSE_S)
    fleet = [door.knock(password) for _ in range(200) for password in ("old", "right")]
    door.wait(LONGEST_PAUSE_S)
    assert [each.user is not None for each in fleet] == [False, True] * 200


@pytest.mark.parametrize(
    ("guesser", "client", "waits"),
    [
        (HOST, "192.0.2.2", False),
        (HOST, f"[::ffff:{HOST}]", True),
        ("[2001:db8::1]", "2001:db8::2", True),
        ("[2001:db8::1]", "2001:db8:0:1::1", False),
    ],
)
def test_only_the_guessers_address_waits(door, guesser, client, waits):
    assert (door.guess(20, guesser).knock("right", client).user is None) == waits


def test_failures_are_forgotten_in_time(door):
    door.guess(20).wait(FORGET_AFTER_S + 1)
    door.knock("a slip")
    assert door.knock("right").user


def test_the_stalest_record_makes_room_for_a_new_one(door):
    door.guess(20)
    for number in range(MAX_LANES):
        door.knock("wrong", name=f"stranger-{number}")
    assert door.knock("right").user
