"""web.db: accounts, sessions and tokens, beside the gallery. No secret is stored, only keyed hashes."""

from functools import partial
from pathlib import Path

from edge.system.files import Reserve
from edge.system.sqlite import Database, Format
from edge.web.errors import WebError

FORMAT = Format(
    name="file of accounts",
    tag=b"FLWB",
    tables="""
    CREATE TABLE accounts (name TEXT PRIMARY KEY, role TEXT NOT NULL, password TEXT NOT NULL, created REAL NOT NULL);
    CREATE TABLE sessions (digest BLOB PRIMARY KEY, account TEXT NOT NULL, expires REAL NOT NULL);
    CREATE TABLE tokens (
        digest BLOB PRIMARY KEY, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL, role TEXT NOT NULL, maker TEXT NOT NULL,
        created REAL NOT NULL, expires REAL
    );
    CREATE TABLE invitations (digest BLOB PRIMARY KEY, expires REAL NOT NULL);
    CREATE TABLE failures (source BLOB NOT NULL, time REAL NOT NULL);
    CREATE INDEX failures_by_source ON failures (source);
    """,
    upgrades=[
        # Each change gives an account a new stamp and revokes the old one, so that a backup's copy of it is void.
        ["ALTER TABLE accounts ADD COLUMN stamp TEXT", "UPDATE accounts SET stamp = printf('%.6f', created)"],
        ["CREATE TABLE restores (time TEXT PRIMARY KEY)"],  # those in the audit log that have been dealt with
    ],
    error=partial(WebError, 503),
    cure="move it away, and make a new administrator with `facelatch web reset-admin`",
)


def open_database(folder: Path) -> Database:
    path = folder / "web.db"
    FORMAT.create_if_missing(path)
    return Database(path, FORMAT, Reserve(folder / "web.reserve", 0))  # it draws on the others' reserves
