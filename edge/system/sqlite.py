"""SQLite files of a known format, and transactions on them for any number of threads and processes."""

import sqlite3
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from edge.errors import FacelatchError
from edge.system.files import SLICE_BYTES, Reserve, locked, replacing

BUSY_MS = 30_000
_MOST_RECALLED = 64

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Format:
    """One kind of database. A new file gets `tables` and then every upgrade, so old and new files end up alike."""

    name: str  # as in "is not a facelatch gallery"
    tag: bytes  # four bytes, stored as SQLite's application id
    tables: str  # of format 1
    upgrades: Sequence[Sequence[str]] = ()  # the statements that lead to format 2, those that lead to 3, and so on
    error: Callable[[str], FacelatchError]
    damaged: Callable[[str], FacelatchError] | None = None  # if damage has an error of its own
    cure: str = "run `facelatch gallery restore`"  # for damage
    busy_ms: int = BUSY_MS
    lenient_text: bool = False  # read text that is not UTF-8, where something else checks for damage

    @property
    def version(self) -> int:
        return 1 + len(self.upgrades)

    @contextmanager
    def explained(self, path: Path) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self.explain(error, path) from error

    def explain(self, error: sqlite3.Error, path: Path) -> FacelatchError:
        if type(error) is sqlite3.DatabaseError or "no such" in str(error) or "decode" in str(error):
            return (self.damaged or self.error)(f"{path} is damaged ({error}); {self.cure}")
        if "locked" in str(error):
            return self.error(f"{path} is busy with another program's change; try again")
        return self.error(f"{path}: {error}{'; is the disk full or failing?' if 'I/O' in str(error) else ''}")

    def create(self, path: Path, fill: Callable[[sqlite3.Connection], object] = lambda _: None) -> None:
        """The file appears whole or not at all."""
        with self.explained(path), replacing(path) as draft, closing(connect(draft)) as sql:
            application_id = int.from_bytes(self.tag, "big")
            sql.executescript(
                f"PRAGMA journal_mode = OFF; BEGIN; PRAGMA application_id = {application_id}; {self.tables}"
            )
            self.upgrade(sql, 1)
            fill(sql)
            sql.execute("COMMIT")
            sql.execute("PRAGMA journal_mode = WAL")
            remove_logs(path)

    def create_if_missing(self, path: Path, fill: Callable[[sqlite3.Connection], object] = lambda _: None) -> None:
        """Another process may be doing the same."""
        if not path.exists():
            with locked(path.parent):
                if not path.exists():
                    self.create(path, fill)

    def upgrade(self, sql: sqlite3.Connection, version: int) -> None:
        for statements in self.upgrades[version - 1 :]:
            for statement in statements:
                sql.execute(statement)
        sql.execute(f"PRAGMA user_version = {self.version}")


def connect(path: Path, busy_ms: int = BUSY_MS) -> sqlite3.Connection:
    """Open a file that exists. Transactions are the caller's to begin."""
    connection = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=rw", busy_ms / 1000, isolation_level=None, check_same_thread=False, uri=True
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


def remove_logs(path: Path) -> None:
    """Before another file takes this name: the old one's write-ahead log would be replayed into it."""
    for suffix in ("-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


class _Current(threading.local):
    connection: sqlite3.Connection | None = None
    writing = False
    room = 0  # bytes that this transaction has asked for


class Database:
    """Lends each thread a connection for the length of a transaction, so readers never wait for a writer.

    A file of an earlier format is upgraded when it is opened.
    """

    def __init__(self, path: Path, kind: Format, reserve: Reserve | None = None) -> None:
        self.path, self.reserve, self._kind = path.absolute(), reserve, kind
        self._current = _Current()
        self._closed = False
        self._inode = self.path.stat().st_ino
        self._idle: list[sqlite3.Connection] = []
        self._turn = threading.RLock()  # SQLite's own lock has no queue
        self._watching = threading.Lock()
        self._watcher: sqlite3.Connection | None = None  # it never writes, so it sees every commit as another's
        self._recalled: tuple[int | None, dict[Hashable, Any]] = (None, {})
        try:
            self.make_room()  # even reading needs room for SQLite's shared-memory file
            self.was_upgraded = self._version() < kind.version
            if self.was_upgraded:
                with self.transaction(write=True) as sql:
                    kind.upgrade(sql, self._version())
        except BaseException:
            self.close()
            raise

    def _version(self) -> int:
        kind = self._kind
        [(application_id,)], [(version,)] = self.read("PRAGMA application_id"), self.read("PRAGMA user_version")
        if application_id != int.from_bytes(kind.tag, "big") or version < 1:
            raise (kind.damaged or kind.error)(f"{self.path} is not a facelatch {kind.name}; {kind.cure}")
        if version > kind.version:
            raise kind.error(f"{self.path} has format {version} and this release reads {kind.version}; upgrade")
        return version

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
            raise self._kind.explain(error, self.path) from error

    def read(self, query: str, *values: object) -> list[Any]:
        with self.connection() as sql:
            return sql.execute(query, values).fetchall()

    def recall(self, key: Hashable, read: Callable[[], Result]) -> Result:
        """What `read` gives now, which must be immutable. It is called only if anything has been committed since."""
        if self._current.connection is not None:
            return read()
        with self._watching:
            self._check_in_place()
            try:
                self._watcher = self._watcher or connect(self.path, self._kind.busy_ms)
                [(version,)] = self._watcher.execute("PRAGMA data_version")
            except sqlite3.Error as error:
                raise self._kind.explain(error, self.path) from error
            if version != self._recalled[0] or len(self._recalled[1]) > _MOST_RECALLED:
                self._recalled = version, {}
            recalled = self._recalled[1]
        if key not in recalled:
            recalled[key] = read()
        return recalled[key]

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        """Writes nest: an inner one that fails is undone alone."""
        current = self._current
        with self.connection() as connection:
            if current.connection is None:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                current.connection, current.writing, current.room = connection, write, 0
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

    def value(self, query: str, *values: object) -> Any:
        """Of a query that gives exactly one."""
        return self.read(query, *values)[0][0]

    def write(self, change: Callable[[sqlite3.Connection], Result], *, keep: int = 0) -> Result:
        """A transaction that outlasts a full disk: `change` is run again with more of the reserve, down to `keep`."""
        reserve = self.reserve
        assert reserve is not None
        with self._turn:
            while True:
                if reserve.left < reserve.size:  # reuse the write-ahead log, which would else grow with each commit
                    with suppress(FacelatchError):
                        self.read("PRAGMA wal_checkpoint(PASSIVE)")
                try:
                    with self.transaction(write=True) as sql:
                        result = change(sql)
                except FacelatchError as error:
                    if not _is_full(error.__cause__, reserve):
                        raise
                    if not reserve.release(keep):
                        raise self._kind.error(f"the disk that holds {self.path} is full; free some space") from error
                else:
                    reserve.refill()
                    return result

    def make_room(self, size: int = 0) -> None:
        """See that this transaction can write `size` more bytes, from any reserve in the folder if the disk is full."""
        self._current.room = size + self._current.room * self.in_transaction
        wanted = self._current.room + SLICE_BYTES // 2
        if self.reserve and self.reserve.disk_free < wanted:
            for reserve in (self.reserve, *(Reserve(path, 0) for path in self.path.parent.glob("*reserve"))):
                with suppress(OSError):
                    while reserve.disk_free < wanted and reserve.release():
                        pass

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Step out of this thread's transaction, to read what is committed."""
        current = self._current
        before = current.connection, current.writing, current.room
        current.connection = None
        try:
            yield
        finally:
            current.connection, current.writing, current.room = before

    def empty_log(self, wait_ms: int) -> bool:
        """Move the write-ahead log into the file and cut it to nothing. False if a reader still needs it."""
        with self.connection() as connection:
            connection.execute(f"PRAGMA busy_timeout = {wait_ms}")
            try:
                return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                connection.execute(f"PRAGMA busy_timeout = {self._kind.busy_ms}")

    def close(self) -> None:
        self._closed = True
        with self._watching:
            if self._watcher:
                self._watcher.close()
            self._watcher, self._recalled = None, (None, {})
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _check_alive(self, connection: sqlite3.Connection) -> None:
        # On a full disk SQLite ends the whole transaction. What follows must not be committed piece by piece.
        if not connection.in_transaction:
            raise self._kind.error(f"{self.path}: an earlier error undid this whole batch of changes")

    def _check_in_place(self) -> None:
        if self._closed:
            raise self._kind.error(f"{self.path} is closed")
        try:
            replaced = self.path.stat().st_ino != self._inode
        except OSError:
            replaced = True
        if replaced:  # an open connection would go on using the old file, and miss every revocation
            raise self._kind.error(f"{self.path} was moved, deleted or replaced while in use; start again")

    def _borrow(self) -> sqlite3.Connection:
        self._check_in_place()
        with suppress(IndexError):
            return self._idle.pop()
        connection = connect(self.path, self._kind.busy_ms)
        if self._kind.lenient_text:
            connection.text_factory = lambda raw: raw.decode(errors="replace")
        return connection


def _is_full(error: BaseException | None, reserve: Reserve) -> bool:
    if not isinstance(error, sqlite3.OperationalError):
        return False
    return "full" in str(error) or ("locked" not in str(error) and reserve.disk_free < SLICE_BYTES)
