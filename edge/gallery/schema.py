"""The format of gallery.db. Every BLOB is ciphertext or a keyed hash."""

import sqlite3
from typing import NamedTuple

from edge.errors import GalleryError
from edge.gallery.crypto import DamagedError
from edge.system.sqlite import Format

FILE_NAME = "gallery.db"

_TABLES = """
CREATE TABLE gallery (
    id TEXT NOT NULL,
    key_fingerprint TEXT NOT NULL,
    secret BLOB NOT NULL,             -- the root of every subkey, under the master key
    feature_space TEXT NOT NULL,
    keep_crops INTEGER NOT NULL,
    generation TEXT NOT NULL,         -- new after a restore or a re-embedding
    map_size INTEGER,                 -- set by the first template
    revision INTEGER NOT NULL,
    deleted_at INTEGER NOT NULL,      -- the revision of the last deletion
    scrubbed_at INTEGER NOT NULL,     -- the last revision known to have left the write-ahead log
    journal_sequence INTEGER NOT NULL
);

-- Rows are only appended, or overwritten at the same size. SQLite then never moves one between pages,
-- which can leave a copy behind that secure_delete does not clear.
CREATE TABLE keys (slot INTEGER PRIMARY KEY, wrapped BLOB NOT NULL);

CREATE TABLE people (
    slot INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    changed INTEGER NOT NULL UNIQUE,  -- the gallery's revision
    erased INTEGER NOT NULL DEFAULT 0,-- on a tombstone: 1 is for good, 0 may come back from a backup or the fleet
    card_tag BLOB UNIQUE,
    external_tag BLOB UNIQUE,
    schedule_tag BLOB,
    purge_day INTEGER,                -- days since 1970; the exact time is in the record
    roster BLOB,                      -- the list of the person's templates: their ids and patterns
    record BLOB                       -- NULL on a tombstone
);
CREATE INDEX people_by_purge_day ON people (purge_day) WHERE purge_day IS NOT NULL;
CREATE INDEX people_by_schedule ON people (schedule_tag) WHERE schedule_tag IS NOT NULL;

CREATE TABLE templates (id TEXT NOT NULL UNIQUE, slot INTEGER NOT NULL, record BLOB NOT NULL, crop BLOB);
CREATE INDEX templates_by_person ON templates (slot);

CREATE TABLE sketches (slot INTEGER NOT NULL, template TEXT NOT NULL, sketch BLOB NOT NULL, UNIQUE (slot, template));

CREATE TABLE schedules (tag BLOB PRIMARY KEY, changed INTEGER NOT NULL, removed INTEGER NOT NULL, record BLOB NOT NULL);

-- Small values of other parts, such as a door's place in a fleet's stream. Slot 0 is nobody's.
CREATE TABLE state (slot INTEGER NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL, UNIQUE (slot, name));

CREATE TABLE journal (sequence INTEGER PRIMARY KEY, entry BLOB NOT NULL);
"""

# Records have gained fields too. A release that would overlook them, and so admit too many, refuses this format.
_FORMAT_2 = (
    "ALTER TABLE gallery ADD COLUMN is_copy INTEGER NOT NULL DEFAULT 0",  # restored, and not declared the replacement
    "ALTER TABLE templates ADD COLUMN expiry_day INTEGER",  # of a learned look
    "CREATE INDEX templates_by_expiry ON templates (expiry_day) WHERE expiry_day IS NOT NULL",
    "CREATE TABLE revoked (name TEXT PRIMARY KEY, changed INTEGER NOT NULL)",  # tokens, passwords and doors
    "CREATE TABLE holidays (changed INTEGER NOT NULL, record BLOB NOT NULL)",  # one row at most
)

FORMAT = Format(
    name="gallery", tag=b"FLgy", tables=_TABLES, upgrades=[_FORMAT_2], error=GalleryError, damaged=DamagedError
)


class Header(NamedTuple):
    """The one row of the `gallery` table."""

    id: str
    key_fingerprint: str
    secret: bytes
    feature_space: str
    keep_crops: bool
    generation: str
    map_size: int | None = None
    revision: int = 0
    deleted_at: int = 0
    scrubbed_at: int = 0
    journal_sequence: int = 0
    is_copy: bool = False

    def insert(self, sql: sqlite3.Connection) -> None:
        sql.execute(f"INSERT INTO gallery VALUES ({','.join('?' * len(self))})", self)
