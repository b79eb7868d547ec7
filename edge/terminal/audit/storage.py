"""Format 1 of audit.db."""

import sqlite3
from pathlib import Path

from edge.system.files import Reserve
from edge.system.sqlite import Database, Format
from edge.terminal.audit.chain import Checkpoint
from edge.terminal.audit.records import AuditError

FILE_NAME = "audit.db"
RESERVE_BYTES = 32 << 20
DAY_US = 86_400_000_000

TABLES = f"""
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY, time INTEGER NOT NULL, type TEXT NOT NULL, door TEXT NOT NULL, reason TEXT NOT NULL,
    person_id TEXT, journal INTEGER, personal BLOB, body BLOB NOT NULL, link BLOB NOT NULL
);
CREATE TABLE checkpoint (seq INTEGER NOT NULL, link BLOB NOT NULL, journal INTEGER NOT NULL, signature BLOB NOT NULL);

-- Within one key an index is in the order of seq, which is the order of every page.
CREATE INDEX by_type ON entries (type);
CREATE INDEX by_reason ON entries (reason, type);
CREATE INDEX by_door ON entries (door);
CREATE INDEX by_day ON entries (time / {DAY_US});
CREATE INDEX by_person ON entries (person_id) WHERE person_id IS NOT NULL;
CREATE UNIQUE INDEX by_journal ON entries (journal) WHERE journal IS NOT NULL;
"""


FORMAT = Format(
    name="audit log",
    tag=b"FLau",
    tables=TABLES,
    error=AuditError,
    cure="move it aside to start a new log",
    busy_ms=5000,
    lenient_text=True,  # damage is for the chain to find
)


def open_database(folder: Path, start: Checkpoint, reserve_bytes: int) -> Database:
    path, reserve = folder.absolute() / FILE_NAME, Reserve(folder.absolute() / "audit.reserve", reserve_bytes)
    try:
        FORMAT.create_if_missing(path, lambda sql: sql.execute("INSERT INTO checkpoint VALUES (?, ?, ?, ?)", start))
        database = Database(path, FORMAT, reserve)
    except OSError as error:
        raise AuditError(f"{path}: {error.strerror}") from error
    reserve.refill()
    return database


def read_checkpoint(sql: sqlite3.Connection) -> Checkpoint:
    row = sql.execute("SELECT * FROM checkpoint").fetchone()
    if row is None:
        raise sqlite3.DatabaseError("its checkpoint is gone")
    return Checkpoint(*row)


def last_link(sql: sqlite3.Connection) -> tuple[int, bytes]:
    query = "SELECT seq, CAST(link AS BLOB) FROM entries ORDER BY seq DESC LIMIT 1"
    return sql.execute(query).fetchone() or read_checkpoint(sql)[:2]


def last_journal(sql: sqlite3.Connection) -> int:
    """How far the gallery's journal has been taken in. The chain itself says, so this cannot drift from it."""
    query = "SELECT max(journal) FROM entries WHERE journal IS NOT NULL"
    return sql.execute(query).fetchone()[0] or read_checkpoint(sql).journal
