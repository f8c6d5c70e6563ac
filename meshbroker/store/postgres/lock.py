"""The advisory lock that makes one process a node's leader."""

from meshbroker.store.lease import SILENCE_S
from meshbroker.store.postgres.schema import LOCK_CLASS, checked_format
from meshbroker.store.postgres.session import Session

# The server's idle timeouts miss a backend that waits for its client within a statement or a pipeline.
# One that waits for anything else, such as its disk, is left to finish.
_EVICT = f"""
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND classid = {LOCK_CLASS} AND objid = %s::oid AND objsubid = 2
  AND database = datid AND datname = current_database() AND usename = current_user
  AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '{SILENCE_S} s'
"""


class Lock:
    def __init__(self, session: Session, node: int) -> None:
        self._session = session
        self._node = node

    def take(self) -> bool:
        """Does not wait. Once taken, it is held until the session ends."""
        with self._session.use() as db:
            [(taken,)] = db.execute(f"SELECT pg_try_advisory_lock({LOCK_CLASS}, %s)", [self._node])
            if taken:  # a newer leader may have changed it while this process waited
                checked_format(self._session, db, self._node)
                self._session.keep_proving()
        return bool(taken)

    def evict_stuck_holder(self) -> bool:
        with self._session.use() as db:
            return any(ended for (ended,) in db.execute(_EVICT, [self._node]))

    def is_leased(self) -> bool:
        """Whether the last leader left without resigning, and so may not know yet that it has."""
        with self._session.use() as db:
            [(leased,)] = db.execute("SELECT leased FROM meshbroker.nodes WHERE id = %s", [self._node])
        return bool(leased)

    def set_leased(self, leased: bool) -> None:
        with self._session.use() as db:
            db.execute("UPDATE meshbroker.nodes SET leased = %s WHERE id = %s", [leased, self._node])
