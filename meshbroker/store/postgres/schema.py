"""The tables in PostgreSQL, which every node of a database shares.

Those nodes are upgraded one at a time, so each has a format of its own. From format 2 on it follows the name
in the node's row, as in `eu-west/2`, which hides the row from a process of format 1. The table `format` holds
the oldest format that a process must know to use the database at all.
"""

from meshbroker.store.formats import FORMAT, check_format
from meshbroker.store.interface import SessionLost
from meshbroker.store.postgres.session import Session
from meshbroker.store.postgres.tls import Connection

LOCK_CLASS = int.from_bytes(b"mesh")  # an advisory lock's first key. The second is a node's id, or 0

_LOCK_SCHEMA = f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, 0)"
_SCHEMA = """
CREATE TABLE meshbroker.format (version integer NOT NULL);
INSERT INTO meshbroker.format VALUES (1);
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
_FIND = "SELECT id FROM meshbroker.nodes WHERE split_part(name, '/', 1) = %s"
# A process of format 1 adds its node if it finds none of that name, and sets `leased` before it serves.
_FENCE = """
CREATE FUNCTION meshbroker.refuse_format_1() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    node text := split_part(NEW.name, '/', 1);
    version text;
BEGIN
    SELECT split_part(name, '/', 2) INTO version FROM meshbroker.nodes WHERE starts_with(name, node || '/');
    IF version IS NOT NULL AND current_setting('meshbroker.format', true) IS NULL THEN
        RAISE 'node % has format %, newer than format 1 that this meshbroker reads; upgrade meshbroker',
            node, version;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER refuse_format_1 BEFORE INSERT OR UPDATE OF leased ON meshbroker.nodes
FOR EACH ROW EXECUTE FUNCTION meshbroker.refuse_format_1();
"""


def prepare(session: Session, name: str) -> int:
    """Create what is missing, and return the node's id."""
    with session.use() as db, db.transaction():
        db.execute(f"SET meshbroker.format = {FORMAT}")
        db.execute(_LOCK_SCHEMA)
        [(has_schema, has_tables)] = db.execute(_PRESENT)
        if not has_schema:
            db.execute("CREATE SCHEMA meshbroker")
        if not has_tables:
            db.execute(_SCHEMA)
        _check_tables(session, db)
        found = db.execute(_FIND, [name]).fetchall()
        add = "INSERT INTO meshbroker.nodes (name) VALUES (%s) RETURNING id"
        node = int((found or db.execute(add, [name]).fetchall())[0][0])
        checked_format(session, db, node)
        return node


def checked_format(session: Session, db: Connection, node: int) -> int:
    """The format of the node's rows, if this process can read them."""
    _check_tables(session, db)
    found = db.execute("SELECT name FROM meshbroker.nodes WHERE id = %s", [node]).fetchone()
    if found is None:
        raise SessionLost(f"this node was deleted from {session.database}")
    name, _, version = found[0].partition("/")
    check_format(int(version or 1), f"node {name} in {session.database}")
    return int(version or 1)


def mark_format(session: Session, node: int) -> None:
    """Only for the holder of the node's lock."""
    with session.use() as db, db.transaction():
        if checked_format(session, db, node) == FORMAT:
            return
        db.execute(_LOCK_SCHEMA)
        [(fenced,)] = db.execute("SELECT to_regproc('meshbroker.refuse_format_1') IS NOT NULL")
        if not fenced:
            db.execute(_FENCE)
        rename = "UPDATE meshbroker.nodes SET name = split_part(name, '/', 1) || %s WHERE id = %s"
        db.execute(rename, [f"/{FORMAT}", node])


def _check_tables(session: Session, db: Connection) -> None:
    [(version,)] = db.execute("SELECT version FROM meshbroker.format")
    check_format(version, session.database)
