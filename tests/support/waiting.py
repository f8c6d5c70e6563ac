"""Waiting for conditions."""

import time

# Generous, because only a failing test waits this long.
TIMEOUT_S = 20
POLL_S = 0.02


def wait_until(condition, what, timeout_s=TIMEOUT_S):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}"
        time.sleep(POLL_S)
    return value


def stays_true(condition, for_s=0.5):
    """Watch for something that must not happen, where no later event can prove that it did not."""
    deadline = time.monotonic() + for_s
    while condition():
        if time.monotonic() >= deadline:
            return True
        time.sleep(POLL_S)
    return False


def wait_quiet(proxies, for_s=1.5):
    """Wait until these proxies have carried only heartbeats for longer than a link pauses between pings."""

    def is_quiet():
        before = [len(proxy.traffic) for proxy in proxies]
        return stays_true(lambda: [len(proxy.traffic) for proxy in proxies] == before, for_s)

    wait_until(is_quiet, "the links to go quiet")
