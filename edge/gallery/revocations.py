"""The revocation list: everybody's latest record, kept apart from the gallery so that no restore can undo it.

It holds records as they are sealed under people's own keys, and none of those keys, so it is of use only together with
a backup. There is one in the gallery's folder and one beside the master key.
"""

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge.errors import GalleryError
from edge.gallery.crypto import DamagedError
from edge.gallery.schema import Header
from edge.system.sqlite import Database, Format

FILE_NAME = "revocations"
FORMAT = Format(
    name="revocation list",
    tag=b"FLrv",
    tables="""
    CREATE TABLE source (gallery TEXT, folder BLOB, is_copy INTEGER, generation TEXT, revision INTEGER);
    CREATE TABLE people (id TEXT PRIMARY KEY, erased INTEGER NOT NULL, record BLOB);
    CREATE TABLE schedules (tag BLOB PRIMARY KEY, removed INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE TABLE revoked (name TEXT PRIMARY KEY);
    CREATE TABLE holidays (one INTEGER PRIMARY KEY, record BLOB NOT NULL);
    """,
    error=GalleryError,
    damaged=DamagedError,
)
# What is kept of each of the gallery's tables, which have the same names.
_COLUMNS = {
    "people": "id, erased, record",
    "schedules": "tag, removed, record",
    "revoked": "name",
    "holidays": "1, record",
}


@dataclass
class Evidence:
    """What a revocation list, or a gallery's own file, says of the present."""

    folder: Path  # of the gallery
    is_copy: bool
    revision: int
    is_present: bool = False  # it is the original's own file, and sound
    is_foreign: bool = False  # it is of another copy, where somebody may only have been trying things out
    people: dict[str, tuple[bool, bytes | None]] = field(default_factory=dict)  # erased, and the sealed record
    schedules: list[tuple[bytes, bool, bytes]] = field(default_factory=list)
    revoked: list[str] = field(default_factory=list)
    holidays: list[bytes] = field(default_factory=list)

    def lacks(self, person_id: str) -> bool:
        """Whether it is sure that the present gallery has no record of them."""
        return self.is_present and self.people.get(person_id, (False, None))[1] is None

    def read(self, sql: sqlite3.Connection) -> "Evidence":
        """As much as can be read."""
        rows: dict[str, list[Any]] = {table: [] for table in _COLUMNS}
        for table, columns in _COLUMNS.items():
            with suppress(sqlite3.DatabaseError):
                for row in sql.execute(f"SELECT {columns} FROM {table}"):
                    rows[table].append(row)
        self.people = {row[0]: row[1:] for row in rows["people"]}
        self.schedules = rows["schedules"]
        self.revoked, self.holidays = ([row[-1] for row in rows[table]] for table in ("revoked", "holidays"))
        return self


def update(path: Path, snapshot: Callable[[], AbstractContextManager[Sequence[Any]]], folder: Path) -> None:
    """Bring the list up to a `snapshot` of the gallery, taken under the list's lock. A damaged list is written anew."""
    for attempt in range(2):
        try:
            FORMAT.create_if_missing(path)
            with closing(Database(path, FORMAT)) as file, file.transaction(write=True) as sql, snapshot() as session:
                gallery, header, _ = session
                _copy(gallery, header, folder, sql)
            return
        except DamagedError as error:
            if attempt or str(path) not in str(error):
                raise
            path.unlink()


def read(path: Path, gallery_id: str, after_revision: int = -1) -> Evidence | None:
    """None if there is no list here that can be read, or it goes no further than that revision."""
    query = "SELECT folder, is_copy, revision FROM source WHERE gallery = ? AND revision > ?"
    with suppress(GalleryError, OSError), closing(Database(path, FORMAT)) as file, file.transaction(write=False) as sql:
        if row := sql.execute(query, (gallery_id, after_revision)).fetchone():
            return Evidence(Path(os.fsdecode(row[0])), bool(row[1]), row[2]).read(sql)
    return None


def _copy(gallery: sqlite3.Connection, header: Header, folder: Path, sql: sqlite3.Connection) -> None:
    query = "SELECT revision FROM source WHERE gallery = ? AND generation = ? AND revision <= ?"
    (since,) = sql.execute(query, (header.id, header.generation, header.revision)).fetchone() or (0,)
    for table, columns in _COLUMNS.items():
        # Somebody who was dropped by a restore keeps their last record here, in case a later backup brings them back.
        known = "AND (erased OR record IS NOT NULL)" if table == "people" else ""
        rows = gallery.execute(f"SELECT {columns} FROM {table} WHERE changed > ? {known}", (since,))
        sql.executemany(f"REPLACE INTO {table} VALUES ({','.join('?' * len(rows.description))})", rows)
    sql.execute("DELETE FROM source")
    source = (header.id, os.fsencode(folder), header.is_copy, header.generation, header.revision)
    sql.execute("INSERT INTO source VALUES (?, ?, ?, ?, ?)", source)
