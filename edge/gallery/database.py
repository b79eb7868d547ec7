"""SQLite connections and transactions for any number of threads and processes."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from edge.errors import GalleryError
from edge.gallery import schema
from edge.gallery.crypto import DamagedError
from edge.gallery.files import replacing

BUSY_MS = 30_000
_RESERVE_BYTES = 256 << 10


def connect(path: Path) -> sqlite3.Connection:
    """Open a file that exists. Transactions are the caller's to begin."""
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=rw", BUSY_MS / 1000, isolation_level=None, check_same_thread=False, uri=True
    )
    try:
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"
            "PRAGMA trusted_schema = OFF; PRAGMA journal_size_limit = 16777216"
        )
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def explain(error: sqlite3.Error, path: Path) -> GalleryError:
    if type(error) is sqlite3.DatabaseError or "no such" in str(error) or "decode" in str(error):
        return DamagedError(f"{path} is damaged ({error}); run `facelatch gallery restore`")
    if "locked" in str(error):
        return GalleryError(f"{path} is busy with another program's change; try again")
    hint = "; is the disk full or failing?" if "I/O" in str(error) else ""
    return GalleryError(f"{path}: {error}{hint}")


def create(path: Path, header: schema.Header) -> None:
    try:
        with replacing(path) as draft, closing(connect(draft)) as connection:
            connection.executescript(
                f"PRAGMA journal_mode = OFF; BEGIN; PRAGMA application_id = {schema.APPLICATION_ID};"
                f"PRAGMA user_version = {schema.FORMAT}; {schema.TABLES}"
            )
            connection.execute(f"INSERT INTO gallery VALUES ({','.join('?' * len(header))})", header)
            connection.execute("COMMIT")
            connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.Error as error:
        raise explain(error, path) from error
    keep_reserve(path.parent)


def keep_reserve(folder: Path) -> None:
    """Even reading needs room for SQLite's shared-memory file. This much is held back for a full disk."""
    reserve = folder / "reserve"
    if not reserve.exists() and _free_bytes(reserve) > 4 * _RESERVE_BYTES:
        with suppress(OSError), replacing(reserve) as draft:
            draft.write_bytes(os.urandom(_RESERVE_BYTES))


class _Current(threading.local):
    connection: sqlite3.Connection | None = None
    writing = False


class Database:
    """Lends each thread a connection for the length of a transaction, so readers never wait for a writer."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._current = _Current()
        self._closed = False
        try:
            self._inode = self.path.stat().st_ino
        except (FileNotFoundError, NotADirectoryError):
            raise GalleryError(
                f"there is no gallery in {path.parent}; `facelatch gallery add` or `import` makes one"
            ) from None
        self._idle: list[sqlite3.Connection] = []
        try:
            self._check_format()
        except GalleryError:
            self.close()
            raise

    def _check_format(self) -> None:
        reserve = self.path.with_name("reserve")
        if _free_bytes(reserve) < _RESERVE_BYTES // 4:
            with suppress(OSError):
                reserve.unlink()
        with self.connection() as connection:
            (application,) = connection.execute("PRAGMA application_id").fetchone()
            (version,) = connection.execute("PRAGMA user_version").fetchone()
        if application != schema.APPLICATION_ID:
            raise DamagedError(f"{self.path} is not a facelatch gallery")
        if version != schema.FORMAT:
            raise GalleryError(f"{self.path} has format {version} and this release reads {schema.FORMAT}; upgrade")

    @property
    def in_transaction(self) -> bool:
        return self._current.connection is not None

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        """The connection of this thread's transaction, or else an idle one."""
        own = self._current.connection
        try:
            connection = own or self._borrow()
            try:
                yield connection
            finally:
                if own is None:
                    self._idle.append(connection)
                    if self._closed:
                        self.close()
        except sqlite3.Error as error:
            raise explain(error, self.path) from error

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        """Writes nest: an inner one that fails is undone alone."""
        current = self._current
        with self.connection() as connection:
            if current.connection is None:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                current.connection, current.writing = connection, write
                try:
                    yield connection
                    self._check_alive(connection)
                    connection.execute("COMMIT")
                finally:
                    current.connection = None
                    connection.rollback()
                return
            self._check_alive(connection)
            if not write:
                yield connection
                return
            if not current.writing:
                raise RuntimeError("cannot write inside a read transaction")
            connection.execute("SAVEPOINT step")
            try:
                yield connection
            except BaseException:
                if connection.in_transaction:
                    connection.execute("ROLLBACK TO step")
                raise
            finally:
                if connection.in_transaction:
                    connection.execute("RELEASE step")

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Step out of this thread's transaction, to read what is committed."""
        current = self._current
        before = current.connection, current.writing
        current.connection = None
        try:
            yield
        finally:
            current.connection, current.writing = before

    def empty_log(self, wait_ms: int) -> bool:
        """Move the write-ahead log into the file and cut it to nothing. False if a reader still needs it."""
        with self.connection() as connection:
            connection.execute(f"PRAGMA busy_timeout = {wait_ms}")
            try:
                return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                connection.execute(f"PRAGMA busy_timeout = {BUSY_MS}")

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _check_alive(self, connection: sqlite3.Connection) -> None:
        # On a full disk SQLite ends the whole transaction. What follows must not be committed piece by piece.
        if not connection.in_transaction:
            raise GalleryError(f"{self.path}: an earlier error undid this whole batch of changes")

    def _borrow(self) -> sqlite3.Connection:
        if self._closed:
            raise GalleryError(f"{self.path} is closed")
        try:
            replaced = self.path.stat().st_ino != self._inode
        except OSError:
            replaced = True
        if replaced:  # an open connection would go on reading the old file, and miss every revocation
            raise GalleryError(f"{self.path} was moved, deleted or replaced while in use; start again")
        try:
            return self._idle.pop()
        except IndexError:
            return connect(self.path)


def _free_bytes(path: Path) -> int:
    status = os.statvfs(path.parent)
    return status.f_bavail * status.f_frsize
