"""A time to live runs in true time, whatever is done to the wall clock."""

import time

import pytest

from tests.support.clients import batch, dead_letter_to

HOUR_S = 3600


@pytest.mark.parametrize("published", ["before", "after"])
def test_correcting_a_slow_clock_expires_nothing_at_the_next_start(solo, restart, published):
    solo.set_clock_error(-2 * HOUR_S)
    solo.start().declare("jobs", {"x-message-ttl": HOUR_S * 1000})
    if published == "before":
        solo.publish("jobs", batch("job", 100))
    solo.set_clock_error(0)
    solo.wait_log("clock has moved by +7200")
    if published == "after":
        solo.publish("jobs", batch("job", 100))
    restart(solo)
    assert len(solo.drain("jobs")) == 100


@pytest.mark.parametrize("when", ["running", "stopped"])
def test_setting_the_clock_back_delays_no_expiry(solo, when):
    solo.set_clock_error(2 * HOUR_S)
    solo.start().declare("dead")
    solo.declare("jobs", dead_letter_to("dead") | {"x-message-ttl": 2000})
    solo.publish("jobs", [b"job"])
    if when == "running":
        solo.set_clock_error(0)
        solo.wait_log("clock has moved by -7200")
    solo.stop()
    solo.set_clock_error(0)
    solo.start().wait_ready_count("dead", 1)


@pytest.mark.parametrize("when", ["running", "stopped"])
def test_a_clock_that_is_slow_for_a_while_and_corrected_during_a_stop_expires_nothing(solo, restart, when):
    solo.set_clock_error(0)
    solo.start().declare("jobs", {"x-message-ttl": HOUR_S * 1000})
    solo.publish("jobs", batch("job", 5))
    if when == "stopped":
        solo.stop()
    solo.set_clock_error(-2 * HOUR_S)
    if when == "stopped":
        solo.start()
    else:
        solo.wait_log("clock has moved by -7200")
    solo.publish("jobs", batch("job", 5))
    restart(solo)
    solo.stop()
    solo.set_clock_error(0)
    assert len(solo.start().drain("jobs")) == 10


def test_a_long_stop_before_a_slow_boot_is_not_charged_to_later_messages(solo):
    solo.set_clock_error(0)
    solo.start().declare("jobs", {"x-message-ttl": 600_000})
    solo.stop()
    solo.set_clock_error(HOUR_S / 2 - 2 * HOUR_S)  # half an hour has passed
    solo.start().publish("jobs", [b"job"])
    solo.stop()
    solo.set_clock_error(HOUR_S / 2)
    assert len(solo.start().drain("jobs")) == 1


@pytest.mark.parametrize(
    "down_s", [[HOUR_S / 2], [2 * HOUR_S, HOUR_S]], ids=["short", "after the correction"]
)
def test_time_spent_stopped_still_counts_after_the_clock_was_set_back(solo, down_s):
    solo.set_clock_error(0)
    solo.start().declare("jobs", {"x-message-ttl": 600_000})
    solo.publish("jobs", [b"job"])
    error_s = 0
    for step_s in [-2 * HOUR_S, *down_s]:
        solo.stop()
        error_s += step_s
        solo.set_clock_error(error_s)
        solo.start()
    assert solo.drain("jobs") == []


def test_a_death_is_dated_by_the_corrected_clock(solo):
    solo.set_clock_error(-2 * HOUR_S)
    solo.start().declare("dead")
    solo.declare("jobs", dead_letter_to("dead") | {"x-message-ttl": 0})
    solo.set_clock_error(0)
    solo.publish("jobs", [b"job"])
    [letter] = solo.collect("dead", 1)
    assert abs(letter.properties.headers["x-death"][0]["time"].timestamp() - time.time()) < 60
