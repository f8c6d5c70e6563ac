"""Waiting to become a node's leader."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

import trio

from meshbroker.log import log
from meshbroker.store.interface import CommitError, SessionLost, Snapshot
from meshbroker.store.lease import LEASE_S, SILENCE_S
from meshbroker.store.postgres.session import Database
from meshbroker.store.postgres.store import PostgresStore

_ASK_EVERY_S = 0.25
_RECONNECT_S = 0.5

Value = TypeVar("Value")


async def off_thread(call: Callable[[], Value]) -> Value:
    """Closing the store frees a call that was abandoned."""
    return await trio.to_thread.run_sync(call, abandon_on_cancel=True)


class Election:
    def __init__(self, database: Database, name: str) -> None:
        self.reason = "it is connecting to its database"  # for anyone who asks, so it names nothing
        self._database = database
        self._name = name
        self._logged = ""

    async def win(self, stack: ExitStack) -> tuple[PostgresStore, Snapshot]:
        """Returns once no other process can be serving. The stack closes the store."""
        while True:
            try:
                with ExitStack() as attempt:
                    store = await off_thread(lambda: PostgresStore(self._database, self._name))
                    attempt.callback(store.close)
                    snapshot = await self._take_over(store)
                    stack.enter_context(attempt.pop_all())
                    return store, snapshot
            except (SessionLost, CommitError) as error:
                self._note("it is waiting for its database", logging.WARNING, f": {error}")
                await trio.sleep(_RECONNECT_S)

    async def _take_over(self, store: PostgresStore) -> Snapshot:
        while not await _promptly(store.lock.take):
            self._note("another process leads")
            if await _promptly(store.lock.evict_stuck_holder):
                log.warning("ended the database session of a leader that was silent for %g s", SILENCE_S)
            await trio.sleep(_ASK_EVERY_S)
        safe_at = trio.current_time()
        if await _promptly(store.lock.is_leased):
            safe_at += LEASE_S
            self._note("it takes over once the last leader's lease has run out")
        snapshot = await off_thread(store.load)
        await trio.sleep_until(safe_at)
        await _promptly(lambda: store.lock.set_leased(True))
        return snapshot

    def _note(self, reason: str, level: int = logging.INFO, detail: str = "") -> None:
        self.reason = reason
        if reason + detail != self._logged:
            self._logged = reason + detail
            log.log(level, "node %s is a standby: %s", self._name, self._logged)


async def _promptly(call: Callable[[], Value]) -> Value:
    with trio.move_on_after(SILENCE_S):
        return await off_thread(call)
    raise SessionLost(f"no answer within {SILENCE_S:g} s")
