"""web.db: accounts, sessions and tokens, beside the gallery. No secret is stored, only keyed hashes."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from edge.gallery.database import connect
from edge.gallery.files import locked, replacing
from edge.web.errors import WebError

FILE_NAME = "web.db"
FORMAT = 1
APPLICATION_ID = 0x464C5742  # FLWB
_TABLES = """
CREATE TABLE accounts (name TEXT PRIMARY KEY, role TEXT NOT NULL, password TEXT NOT NULL, created REAL NOT NULL);
CREATE TABLE sessions (digest BLOB PRIMARY KEY, account TEXT NOT NULL, expires REAL NOT NULL);
CREATE TABLE tokens (
    digest BLOB PRIMARY KEY, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL, role TEXT NOT NULL, maker TEXT NOT NULL,
    created REAL NOT NULL, expires REAL
);
CREATE TABLE invitations (digest BLOB PRIMARY KEY, expires REAL NOT NULL);
CREATE TABLE failures (source BLOB NOT NULL, time REAL NOT NULL);
CREATE INDEX failures_by_source ON failures (source);
"""


class WebDatabase:
    """Safe to share between threads. A read never waits for a write."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._reading, self._writing = threading.Lock(), threading.Lock()
        with self._explained():
            if not self._path.exists():
                self._create()
            self._reader, self._writer = connect(self._path), connect(self._path)
        found = self.read("SELECT * FROM pragma_application_id, pragma_user_version")[0]
        if found != (APPLICATION_ID, FORMAT):
            self.close()
            raise WebError(503, f"{self._path} has format {found[1]}, and this release reads format {FORMAT}")

    def read(self, query: str, *values: object) -> list[Any]:
        with self._reading, self._explained():
            return self._reader.execute(query, values).fetchall()

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        with self._writing, self._explained(), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer

    def close(self) -> None:
        with self._reading, self._writing:
            self._reader.close()
            self._writer.close()

    def _create(self) -> None:
        with locked(self._path.parent):
            if not self._path.exists():
                with replacing(self._path) as draft, closing(connect(draft)) as sql:
                    sql.executescript(
                        f"BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
                        f"{_TABLES} COMMIT; PRAGMA journal_mode = WAL"
                    )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise WebError(503, f"the accounts in {FILE_NAME} cannot be used: {error}") from error
