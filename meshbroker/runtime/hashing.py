"""The threads that check passwords, so that the event loop never does."""

from collections.abc import Callable

import trio

from meshbroker.auth.password_checks import Check, PasswordChecks
from meshbroker.config.hashes import matches

# Each takes a core, and as much memory as its hash asks for.
THREADS = 2


class Hashing:
    def __init__(self, checks: PasswordChecks, turn: Callable[..., None], nursery: trio.Nursery) -> None:
        self._checks = checks
        self._turn = turn
        self._nursery = nursery
        self._running = 0

    def start_more(self) -> None:
        while self._running < THREADS and (check := self._checks.take()):
            self._running += 1
            self._nursery.start_soon(self._run, check)

    async def _run(self, check: Check) -> None:
        matched = await trio.to_thread.run_sync(_matching_hash, check)
        self._running -= 1
        self._turn(self._checks.finish, check, matched)


def _matching_hash(check: Check) -> str | None:
    for password_hash in check.hashes:
        if matches(password_hash, check.password):
            return password_hash
    if check.decoy is not None:
        matches(check.decoy, check.password)
    return None
