"""Format 1 of audit.db, and transactions on it that outlast a full disk."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from edge.gallery.database import connect
from edge.gallery.files import locked, replacing
from edge.terminal.audit.chain import Checkpoint
from edge.terminal.audit.records import AuditError
from edge.terminal.audit.reserve import SLICE_BYTES, Reserve

FILE_NAME = "audit.db"
FORMAT = 1
APPLICATION_ID = int.from_bytes(b"FLau", "big")
BUSY_MS = 5000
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

Result = TypeVar("Result")


class Storage:
    def __init__(self, folder: Path, start: Checkpoint, reserve_bytes: int) -> None:
        self.path = folder.absolute() / FILE_NAME
        self.reserve = Reserve(self.path.with_name("audit.reserve"), reserve_bytes)
        self._write_lock = threading.Lock()
        self._idle: list[sqlite3.Connection] = []
        self._closed = False
        with self._explained():
            if not self.path.exists():
                self._create(start)
            self._inode = self.path.stat().st_ino
            self._writer = self._with_room(self._connect, keep=0)
        self.reserve.refill()

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """One moment of the log. Readers never hold up a writer."""
        with self._explained():
            self._check_in_place()
            try:
                sql = self._idle.pop()
            except IndexError:
                sql = self._connect()
            try:
                sql.execute("BEGIN")
                yield sql
            finally:
                sql.rollback()
                self._idle.append(sql)

    def write(self, change: Callable[[sqlite3.Connection], Result], *, urgent: bool = True) -> Result:
        """On disk when it returns. `change` may be run again. Only what is urgent gets the reserve's second half."""

        def commit() -> Result:
            if self.reserve.left < self.reserve.size:
                # Short of space: reuse the write-ahead log, which would else grow by several pages for each entry.
                with suppress(sqlite3.OperationalError):
                    self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            self._writer.execute("BEGIN IMMEDIATE")
            try:
                result = change(self._writer)
                self._writer.execute("COMMIT")
                return result
            finally:
                self._writer.rollback()

        with self._write_lock, self._explained():
            self._check_in_place()
            result = self._with_room(commit, keep=0 if urgent else self.reserve.size // 2)
            self.reserve.refill()
            return result

    def close(self) -> None:
        with self._write_lock:
            self._closed = True
            self._writer.close()
            with suppress(IndexError):
                while True:
                    self._idle.pop().close()

    def _create(self, start: Checkpoint) -> None:
        with locked(self.path.parent):
            if self.path.exists():
                return
            for suffix in ("-wal", "-shm"):  # a lost log's would be replayed into the new one
                self.path.with_name(FILE_NAME + suffix).unlink(missing_ok=True)
            with replacing(self.path) as draft, closing(connect(draft)) as sql:
                sql.executescript(
                    f"PRAGMA journal_mode = OFF; BEGIN; PRAGMA application_id = {APPLICATION_ID};"
                    f"PRAGMA user_version = {FORMAT}; {TABLES}"
                )
                sql.execute("INSERT INTO checkpoint VALUES (?, ?, ?, ?)", start)
                sql.execute("COMMIT")
                sql.execute("PRAGMA journal_mode = WAL")

    def _connect(self) -> sqlite3.Connection:
        sql = connect(self.path)
        sql.text_factory = lambda raw: raw.decode(errors="replace")  # damage is for the chain to find
        try:
            sql.execute(f"PRAGMA busy_timeout = {BUSY_MS}")
            if sql.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise sqlite3.DatabaseError("it is not an audit log")
            if (version := sql.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
                raise AuditError(f"{self.path} has format {version} and this release reads {FORMAT}; upgrade")
        except BaseException:
            sql.close()
            raise
        return sql

    def _check_in_place(self) -> None:
        if self._closed:
            raise AuditError(f"{self.path} is closed")
        if not self.path.exists() or self.path.stat().st_ino != self._inode:  # entries would go to a nameless file
            raise AuditError(f"{self.path} was moved, deleted or replaced while in use; start again")

    def _with_room(self, action: Callable[[], Result], keep: int) -> Result:
        while True:
            try:
                return action()
            except sqlite3.OperationalError as error:
                if not self._is_full(error):
                    raise
                if not self.reserve.release(keep):
                    raise AuditError(f"the disk that holds {self.path} is full; free some space") from error

    def _is_full(self, error: sqlite3.OperationalError) -> bool:
        message = str(error)
        return "full" in message or ("locked" not in message and self.reserve.disk_free < SLICE_BYTES)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AuditError(f"{self.path}: {error.strerror}") from error
        except sqlite3.Error as error:
            if type(error) is sqlite3.DatabaseError:
                raise AuditError(f"{self.path} is damaged ({error}); move it aside to start a new log") from error
            raise AuditError(f"{self.path}: {error}") from error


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
