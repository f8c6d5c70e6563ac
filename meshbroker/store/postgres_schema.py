"""The tables in PostgreSQL, which every node of a database shares."""

from meshbroker.store.interface import StoreError
from meshbroker.store.postgres_session import Session

FORMAT = 1
LOCK_CLASS = int.from_bytes(b"mesh")  # an advisory lock's first key. The second is a node's id, or 0

_SCHEMA = f"""
CREATE TABLE meshbroker.format (version integer NOT NULL);
INSERT INTO meshbroker.format VALUES ({FORMAT});
CREATE TABLE meshbroker.nodes (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    leased boolean NOT NULL DEFAULT false
);
-- A binding's key can be longer than an index entry.
CREATE TABLE meshbroker.definitions (
    node integer, key bytea NOT NULL, value bytea NOT NULL,
    digest bytea GENERATED ALWAYS AS (sha256(key)) STORED, PRIMARY KEY (node, digest)
);
CREATE TABLE meshbroker.pages (
    node integer, id bigint, checksum bigint NOT NULL, state bytea NOT NULL, PRIMARY KEY (node, id)
) WITH (fillfactor = 50, vacuum_truncate = false);
CREATE TABLE meshbroker.batches (
    node integer, id bigint, last bigint NOT NULL, checksum bigint NOT NULL, payload bytea NOT NULL,
    PRIMARY KEY (node, id)
);
ALTER TABLE meshbroker.batches ALTER payload SET STORAGE EXTERNAL;
CREATE TABLE meshbroker.damaged (
    node integer NOT NULL, batch bigint NOT NULL, last bigint NOT NULL, checksum bigint NOT NULL,
    payload bytea NOT NULL
);
"""
_PRESENT = """
SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'meshbroker'),
       EXISTS (SELECT FROM pg_tables WHERE schemaname = 'meshbroker' AND tablename = 'format')
"""


def prepare(session: Session, name: str) -> int:
    """Create what is missing, and return the node's id."""
    with session.use() as db, db.transaction():
        db.execute(f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, 0)")
        [(has_schema, has_tables)] = db.execute(_PRESENT)
        if not has_schema:
            db.execute("CREATE SCHEMA meshbroker")
        if not has_tables:
            db.execute(_SCHEMA)
        check_format(session, db.execute("SELECT version FROM meshbroker.format").fetchall()[0][0])
        found = db.execute("SELECT id FROM meshbroker.nodes WHERE name = %s", [name]).fetchall()
        add = "INSERT INTO meshbroker.nodes (name) VALUES (%s) RETURNING id"
        return int((found or db.execute(add, [name]).fetchall())[0][0])


def check_format(session: Session, version: int) -> None:
    if version > FORMAT:
        raise StoreError(
            f"{session.database} has format {version}, newer than format {FORMAT} that this meshbroker "
            "reads; upgrade meshbroker"
        )
