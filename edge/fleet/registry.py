"""Format 1 of fleet.db, on the administration host: its settings, doors and groups, each sealed to its row."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Literal, TypeVar

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import msgpack
from msgspec.structs import replace

from edge.fleet import subjects
from edge.fleet.certificates import CLIENT, Authority, user_name
from edge.fleet.wire import Credentials, Enrolment, FleetError, Report
from edge.gallery.crypto import Sealer, derive
from edge.gallery.lease import REGISTRY_FILE
from edge.gallery.records import Person, clean_text
from edge.gallery.store import Gallery
from edge.system.sqlite import Database, Format

_ROOM_FOR_A_CHANGE = 1 << 10
_TABLES = """
CREATE TABLE records (kind TEXT NOT NULL, id TEXT NOT NULL, sealed BLOB NOT NULL, PRIMARY KEY (kind, id));

-- Rises with each change to a door or a group.
CREATE TABLE edits (count INTEGER NOT NULL);
INSERT INTO edits VALUES (0);

-- What each door group's stream holds, or is to hold.
CREATE TABLE items (
    grp TEXT NOT NULL, id TEXT NOT NULL,
    kind TEXT NOT NULL DEFAULT 'left', version INTEGER NOT NULL DEFAULT 0, terms BLOB NOT NULL DEFAULT x'',
    seq INTEGER NOT NULL DEFAULT 0,   -- its place in the stream
    due INTEGER NOT NULL,             -- 0: published; 1: waiting; 2: waiting, and ahead of the others
    revision INTEGER NOT NULL DEFAULT 0, -- the gallery's, when the record was made
    PRIMARY KEY (id, grp)
) WITHOUT ROWID;
CREATE INDEX items_due ON items (due, version) WHERE due;
CREATE INDEX items_due_by_group ON items (grp) WHERE due;
CREATE INDEX items_by_seq ON items (grp, seq);

-- Messages that a newer one has replaced, to be overwritten on the server.
CREATE TABLE replaced (grp TEXT NOT NULL, seq INTEGER NOT NULL, PRIMARY KEY (grp, seq)) WITHOUT ROWID;
"""
FORMAT = Format(name="fleet registry", tag=b"FLfl", tables=_TABLES, error=FleetError)


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """A subclass's name and its fields' names are part of the format."""

    id: str = ""


class Settings(Record, frozen=True, kw_only=True):
    fleet: str
    servers: tuple[str, ...]
    folder: str  # where the servers' files are written
    max_age_s: float


class Group(Record, frozen=True, kw_only=True):
    """Doors that admit the same people, and so share a key and a stream."""

    name: str
    admits: tuple[str, ...] | None  # people's groups; None is everybody
    epoch: int = 1  # of its key

    def takes(self, person: Person) -> bool:
        return self.admits is None or any(name in person.groups for name in self.admits)


class Door(Record, frozen=True, kw_only=True):
    name: str
    group: str
    revoked: bool = False


class Sighting(Record, frozen=True, kw_only=True):
    """A door's latest report."""

    at: datetime
    report: Report
    admits_until: datetime | None = None  # when the last confirmation that it was sent runs out


class Request(Record, frozen=True, kw_only=True):
    """An enrolment made at a door, by the person's id. Once it is decided, only the decision is kept."""

    door: str
    at: datetime
    enrolment: Enrolment | None
    state: Literal["waiting", "approved", "rejected"] = "waiting"
    digest: str = ""  # of the enrolment, until its door has heard the decision


class Pulse(Record, frozen=True, kw_only=True):
    """The last sign of life from `fleet sync`."""

    at: datetime
    problem: str | None


Kept = TypeVar("Kept", bound=Record)


class Registry:
    """Borrows the host's gallery, from whose secret every key of the fleet is derived. Threads may share it."""

    def __init__(self, gallery: Gallery) -> None:
        if not gallery.is_fleet_host:
            raise FleetError(f"{gallery.folder} is not a fleet's administration host; see `facelatch fleet init`")
        self.gallery, self._sealer = gallery, _sealer(gallery)
        self.database = Database(gallery.folder / REGISTRY_FILE, FORMAT, gallery.reserve)
        try:
            self._root = gallery.subkey(f"fleet {self.settings.fleet}")
        except BaseException:
            self.close()
            raise
        self.signing_key = Ed25519PrivateKey.from_private_bytes(derive(self._root, "signing"))

    @classmethod
    def create(cls, gallery: Gallery, settings: Settings) -> "Registry":
        FORMAT.create(gallery.folder / REGISTRY_FILE, lambda sql: _put(sql, _sealer(gallery), settings))
        return cls(gallery)

    def __enter__(self) -> "Registry":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    @property
    def settings(self) -> Settings:
        return self.all(Settings)[0]

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self.database.transaction(write=True) as sql:
            self.database.make_room(_ROOM_FOR_A_CHANGE)  # a revocation is published even from a full disk
            yield sql

    def edits(self) -> int:
        return self.database.value("SELECT count FROM edits")

    def get(self, kind: type[Kept], name: str = "") -> Kept | None:
        return next(iter(self._where(kind, "AND id = ?", name)), None) if name.isascii() else None

    def all(self, kind: type[Kept]) -> list[Kept]:
        return self._where(kind, "ORDER BY rowid")

    def group_named(self, name: str) -> Group | None:
        name = clean_text(name, "a door group's name")
        return next((group for group in self.all(Group) if group.name == name), None)

    def put(self, *records: Record) -> None:
        with self.writing() as sql:
            for record in records:
                _put(sql, self._sealer, record)

    def delete(self, record: Record) -> None:
        with self.writing() as sql:
            sql.execute("DELETE FROM records WHERE kind = ? AND id = ?", (type(record).__name__, record.id))
            _count_edit(sql, record)

    def apply_revocations(self) -> None:
        """Revoke the doors, and replace the keys, that the gallery knows to be revoked. No restore makes it forget."""
        is_revoked = self.gallery.is_revoked
        with self.writing():
            for door in self.all(Door):
                if not door.revoked and is_revoked(f"door {door.id}"):
                    self.put(replace(door, revoked=True))
            for group in self.all(Group):
                while is_revoked(f"key {group.id} {group.epoch}"):
                    self.put(group := replace(group, epoch=group.epoch + 1))

    def authority(self, purpose: Literal["clients", "routes"]) -> Authority:
        return Authority(derive(self._root, f"authority {purpose}"), f"facelatch {purpose}")

    def credentials(self, user: str = subjects.HOST) -> Credentials:
        authority = self.authority("clients")
        return Credentials(
            user=user,
            servers=self.settings.servers,
            authority=authority.certificate,
            certificate_and_key=authority.issue([user_name(user)], CLIENT),
        )

    def door_secret(self, door: str) -> bytes:
        return derive(self._root, f"door {door}")

    def group_key(self, group: str, epoch: int) -> bytes:
        return derive(self._root, f"group {group} {epoch}")

    def terms(self, person: Person) -> bytes:
        withdrawn = person.withdrew_consent
        terms = (person.suspended, withdrawn, person.valid_from, person.valid_until, person.schedule, person.card)
        card_alone = (person.without_face, person.pin_hash) if person.without_face else ()
        return derive(self._root, f"terms {person.id} {msgpack.encode(terms + card_alone).hex()}")[:8]

    def _where(self, kind: type[Kept], clause: str, *values: object) -> list[Kept]:
        rows = self.database.read(f"SELECT id, sealed FROM records WHERE kind = ? {clause}", kind.__name__, *values)
        return [
            msgpack.decode(self._sealer.unseal(sealed, f"the fleet's {kind.__name__} {name}"), type=kind)
            for name, sealed in rows
        ]


def _sealer(gallery: Gallery) -> Sealer:
    return Sealer(gallery.subkey("fleet registry"))


def _put(sql: sqlite3.Connection, sealer: Sealer, record: Record) -> None:
    kind = type(record).__name__
    sealed = sealer.seal(msgpack.encode(record), f"the fleet's {kind} {record.id}")
    sql.execute("REPLACE INTO records VALUES (?, ?, ?)", (kind, record.id, sealed))
    _count_edit(sql, record)


def _count_edit(sql: sqlite3.Connection, record: Record) -> None:
    if isinstance(record, Door | Group | Settings):
        sql.execute("UPDATE edits SET count = count + 1")
