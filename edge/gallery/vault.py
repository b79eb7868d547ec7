"""The gallery's lowest layer: its keys, its transactions and the journal that each change is written to."""

import getpass
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from edge.errors import GalleryError
from edge.gallery import revocations, schema
from edge.gallery.crypto import DamagedError, Sealer, derive
from edge.gallery.keys import HeldKey, KeyFile, fingerprint
from edge.gallery.records import MAX_NOTE, JournalEntry, Person, clean_text, utc_now
from edge.system.files import Reserve, locked
from edge.system.sqlite import Database

RESERVE_BYTES = 4 << 20
RESTORE_FOLDER = ".restoring"
_SCRUB_WAIT_MS = 5000
_ROOM_FOR_A_CHANGE = 16 << 10
_PREFIXED = "slot = 0 AND instr(name, ?) = 1"
_decode_person = msgspec.msgpack.Decoder(Person).decode
_decode_template_list = msgspec.msgpack.Decoder(list[tuple[str, int]]).decode


class UnknownPersonError(GalleryError):
    """Nobody has this id, or they were erased."""

    def __init__(self, person_id: str) -> None:
        super().__init__(f"nobody in the gallery has the id {person_id[:64]!r}")


def wrapper(master: bytes) -> Sealer:
    return Sealer(derive(master, "wrap"))


class Owner(NamedTuple):
    """A person's place in the tables, and their key."""

    id: str
    slot: int
    sealer: Sealer

    def seal_record(self, person: Person) -> bytes:
        return self.sealer.seal(msgspec.msgpack.encode(person), f"person {self.id}")

    def open_record(self, sealed: bytes) -> Person:
        return _decode_person(self.sealer.unseal(sealed, f"person {self.id}"))

    def seal_template_list(self, templates: list[tuple[str, int]]) -> bytes:
        """Each id with its pattern. Format 1 calls this list the roster."""
        return self.sealer.seal(msgspec.msgpack.encode(templates), f"roster {self.id}")

    def open_template_list(self, sealed: bytes) -> list[tuple[str, int]]:
        return _decode_template_list(self.sealer.unseal(sealed, f"roster {self.id}"))


class Session(NamedTuple):
    """One transaction, with the master key that fits what it sees."""

    sql: sqlite3.Connection
    header: schema.Header
    master: Sealer

    def unwrap(self, person_id: str, wrapped: bytes) -> bytes:
        return self.master.unseal(wrapped, f"key {person_id}")

    def find(self, person_id: str) -> Owner | None:
        query = "SELECT slot, wrapped FROM people JOIN keys USING (slot) WHERE id = ? AND record IS NOT NULL"
        row = self.sql.execute(query, (person_id,)).fetchone() if person_id.isascii() else None
        return Owner(person_id, row[0], Sealer(self.unwrap(person_id, row[1]))) if row else None

    def owner(self, person_id: str) -> Owner:
        if (owner := self.find(person_id)) is None:
            raise UnknownPersonError(person_id)
        return owner

    def unseal_for(self, person_id: str, sealed: bytes) -> bytes | None:
        owner = self.find(person_id)
        return owner.sealer.unseal(sealed, f"data of {person_id}") if owner else None

    def next_revision(self) -> int:
        self.sql.execute("UPDATE gallery SET revision = revision + 1")
        return self.sql.execute("SELECT revision FROM gallery").fetchone()[0]

    def mark_deletion(self) -> None:
        """Have the write-ahead log emptied once this transaction is over."""
        self.sql.execute("UPDATE gallery SET deleted_at = ?", (self.next_revision(),))

    def rewrapped(self, master: bytes) -> tuple[schema.Header, dict[int, bytes]]:
        """The header and every person's key, by slot, as they would be under another master key."""
        new, context = wrapper(master), f"secret {self.header.id}"
        rows = self.sql.execute("SELECT slot, id, wrapped FROM people JOIN keys USING (slot) WHERE record IS NOT NULL")
        keys = {slot: new.seal(self.unwrap(who, wrapped), f"key {who}") for slot, who, wrapped in rows}
        secret = new.seal(self.master.unseal(self.header.secret, context), context)
        return self.header._replace(key_fingerprint=fingerprint(master), secret=secret), keys

    def rewrap(self, master: bytes) -> None:
        header, keys = self.rewrapped(master)
        self.sql.executemany("UPDATE keys SET wrapped = ? WHERE slot = ?", ((key, slot) for slot, key in keys.items()))
        self.sql.execute("UPDATE gallery SET key_fingerprint = ?, secret = ?", (header.key_fingerprint, header.secret))


def read_header(sql: sqlite3.Connection) -> schema.Header:
    row = sql.execute("SELECT * FROM gallery").fetchone()
    if row is None:
        raise DamagedError("the gallery has lost its header; run `facelatch gallery restore`")
    return schema.Header(*row)


class _Attribution(threading.local):
    actor: str | None = None
    note: str | None = None
    mirroring = False
    revoking = False  # the transaction may take access away


class Vault:
    def __init__(self, folder: Path, key_file: Path | KeyFile | None, feature_space: str | None = None) -> None:
        self.folder = Path(folder)
        self.actor = login_name()  # whom the journal names, unless a transaction names another
        self._expected_space = feature_space
        self._attribution = _Attribution()
        self._masters: dict[str, Sealer] = {}
        self.reserve = Reserve(self.folder / "reserve", RESERVE_BYTES)
        try:
            self.database = Database(self.folder / schema.FILE_NAME, schema.FORMAT, self.reserve)
        except (FileNotFoundError, NotADirectoryError):
            raise GalleryError(
                f"there is no gallery in {self.folder}; `facelatch gallery add` or `import` makes one"
            ) from None
        try:
            self.id = self._read_header().id
            self.key_file = key_file if isinstance(key_file, KeyFile) else KeyFile(key_file, self.id, self.folder)
            with self.session() as session:
                self._secret = session.master.unseal(session.header.secret, f"secret {self.id}")
        except BaseException:
            self.close()
            raise
        self._common = Sealer(derive(self._secret, "common"))
        if self.database.was_upgraded and not isinstance(self.key_file, HeldKey) and not self.is_rolled_back():
            with suppress(GalleryError, OSError):
                self.record_revocations()

    def close(self) -> None:
        self.database.close()

    @property
    def feature_space(self) -> str:
        return self._header().feature_space

    @property
    def keep_crops(self) -> bool:
        return bool(self._header().keep_crops)

    @property
    def is_copy(self) -> bool:
        """Restored beside its original. Until it is declared the replacement, it keeps out of the original's fleet."""
        return bool(self._header().is_copy)

    def revision(self) -> int:
        """Rises with every change from any process, a restore included. Cheap enough to ask at every frame."""
        return self._header().revision

    def generation(self) -> str:
        """Differs after a restore or a re-embedding. `changes` reports both too."""
        return self._header().generation

    @contextmanager
    def session(self, *, write: bool = False) -> Iterator[Session]:
        """The tables themselves, for this package. Other code uses `transaction` and `snapshot`."""
        outermost = not self.database.in_transaction
        with self.database.transaction(write=write) as sql:
            header = self._checked(read_header(sql))
            yield Session(sql, header, self._master(header.key_fingerprint))
        if write and outermost:
            # The change is committed, so this must not report a failure; `erasure_pending` does.
            if self._attribution.revoking:
                self._attribution.revoking = False
                with suppress(GalleryError, OSError):
                    self.record_revocations()
            with suppress(GalleryError, OSError):
                self.finish_erasure(wait=header.deleted_at <= header.scrubbed_at)

    @contextmanager
    def transaction(self, *, actor: str | None = None, note: str | None = None) -> Iterator[None]:
        """Commit this thread's changes together or not at all. Other writers wait, so keep it short."""
        current = self._attribution
        before = current.actor, current.note
        try:
            current.actor = clean_text(actor, "an actor") if actor else current.actor
            current.note = note or current.note
            with self.session(write=True):
                yield
        finally:
            current.actor, current.note = before

    @contextmanager
    def mirroring(self, actor: str | None = None) -> Iterator[None]:
        """A transaction that may change what a fleet has put in a door's gallery."""
        before, self._attribution.mirroring = self._attribution.mirroring, True
        try:
            with self.transaction(actor=actor):
                yield
        finally:
            self._attribution.mirroring = before

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Have this thread's reads see one moment. It delays erasures, so keep it short."""
        with self.session():
            yield

    def _revoking(self, size: int = 0) -> None:
        """This transaction may take access away, so it gets room on a full disk and goes into the revocation lists."""
        self._attribution.revoking = True
        self.database.make_room(_ROOM_FOR_A_CHANGE + size)

    def record_revocations(self) -> None:
        """Bring the revocation lists up to date. Every change that may take access away tries this."""
        if isinstance(self.key_file, HeldKey):
            return
        self.database.make_room(4 * _ROOM_FOR_A_CHANGE)
        for path in (self.key_file.revocation_list, self.folder / revocations.FILE_NAME):
            if os.access(path.parent, os.W_OK):
                revocations.update(path, self.session, self.folder.resolve())

    def is_rolled_back(self) -> bool:
        """Whether the list beside the key has seen a later revision, as after copying older files into the folder."""
        listed = revocations.read(self.key_file.revocation_list, self.id, self.revision())
        return listed is not None and listed.revision > self.revision()  # again, as another process may be writing

    def revoke(self, name: str) -> None:
        """Note for good that a token, a password or a door is void: no restore undoes this. `name` is no secret."""
        with self.session(write=True) as session:
            self._revoking()
            session.sql.execute("INSERT OR IGNORE INTO revoked VALUES (?, ?)", (name, session.next_revision()))

    def is_revoked(self, name: str) -> bool:
        return bool(self.database.read("SELECT 1 FROM revoked WHERE name = ?", name))

    @property
    def erasure_pending(self) -> bool:
        """Whether deleted bytes may still be on disk, because a reader or a crash got in the way."""
        header = self._header()
        return header.deleted_at > header.scrubbed_at

    def finish_erasure(self, *, wait: bool = True) -> bool:
        """List erased people beside the key and empty the write-ahead log. Every write tries this."""
        header = self._header()
        if header.deleted_at <= header.scrubbed_at:
            return True
        if self.database.in_transaction:
            return False
        rows = self.database.read("SELECT id FROM people WHERE changed > ? AND erased", header.scrubbed_at)
        emptied = self.database.empty_log(_SCRUB_WAIT_MS if wait else 0)
        if not header.is_copy:
            self.key_file.record_erasures(person_id for (person_id,) in rows)
        if emptied := emptied and self._clear_restore_folder():
            with self.database.transaction(write=True) as sql:
                sql.execute("UPDATE gallery SET scrubbed_at = max(scrubbed_at, ?)", (header.revision,))
        return emptied

    def _clear_restore_folder(self) -> bool:
        """A restore that was killed leaves a copy of everybody. False while one is running."""
        if (staging := self.folder / RESTORE_FOLDER).exists():
            with suppress(BlockingIOError), locked(self.folder, wait=False):
                shutil.rmtree(staging)
        return not staging.exists()

    def rotate_key(self) -> None:
        """The file holds both keys until the gallery has moved, so a crash at any point leaves one that fits."""
        if self.database.in_transaction:
            raise RuntimeError("a key cannot be rotated inside a transaction")
        with self.session(write=True) as session:
            session.rewrap(self.key_file.add(session.header.key_fingerprint))
            session.mark_deletion()
            self.log(session, "key_rotated")
        with self.session(write=True) as session:  # the lock keeps another rotation out
            self.key_file.retire_before(session.header.key_fingerprint)

    def subkey(self, purpose: str) -> bytes:
        """32 secret bytes that stay the same through rotations and restores."""
        return derive(self._secret, f"subkey {purpose}")

    def seal_for(self, person_id: str, plain: bytes) -> bytes:
        """Encrypt so that erasing the person makes it unreadable. Raises UnknownPersonError."""
        with self.session() as session:
            return session.owner(person_id).sealer.seal(plain, f"data of {person_id}")

    def unseal_for(self, person_id: str, sealed: bytes) -> bytes | None:
        """None once the person's key is gone. Raises DamagedError if the bytes were altered."""
        with self.session() as session:
            return session.unseal_for(person_id, sealed)

    def state(self, name: str, *, person_id: str | None = None) -> bytes | None:
        return self.database.recall(("state", name, person_id), lambda: self._read_state(name, person_id))

    def _read_state(self, name: str, person_id: str | None) -> bytes | None:
        with self.session() as session:
            slot, sealer = self._state_owner(session, person_id)
            row = session.sql.execute("SELECT value FROM state WHERE slot = ? AND name = ?", (slot, name)).fetchone()
        return sealer.unseal(row[0], f"state {name}") if row else None

    def set_state(self, name: str, value: bytes, *, person_id: str | None = None) -> None:
        """Keep a small value in step with the gallery's changes. One that is a person's is erased with them."""
        with self.session(write=True) as session:
            slot, sealer = self._state_owner(session, person_id)
            session.sql.execute(
                "REPLACE INTO state VALUES (?, ?, ?)", (slot, name, sealer.seal(value, f"state {name}"))
            )

    def states(self, prefix: str) -> dict[str, bytes]:
        """Those that are nobody's and whose names begin so, by the rest of the name."""
        with self.session() as session:
            rows = session.sql.execute(f"SELECT name, value FROM state WHERE {_PREFIXED}", (prefix,)).fetchall()
        return {name[len(prefix) :]: self._common.unseal(value, f"state {name}") for name, value in rows}

    def delete_states(self, prefix: str) -> None:
        with self.session(write=True) as session:
            session.sql.execute(f"DELETE FROM state WHERE {_PREFIXED}", (prefix,))

    def journal(self, since: int = 0, limit: int = -1) -> list[JournalEntry]:
        """The entries with a sequence number above `since`, oldest first."""
        query = "SELECT sequence, entry FROM journal WHERE sequence > ? ORDER BY sequence LIMIT ?"
        return [
            msgspec.msgpack.decode(self._common.unseal(entry, f"journal entry {sequence}"), type=JournalEntry)
            for sequence, entry in self.database.read(query, since, limit)
        ]

    def trim_journal(self, upto: int) -> None:
        """Forget the entries that the audit log has safely taken, `upto` included."""
        with self.session(write=True) as session:
            session.sql.execute("DELETE FROM journal WHERE sequence <= ?", (upto,))

    def log(
        self,
        session: Session,
        action: str,
        about: Owner | str | None = None,
        details: Mapping[str, object] | None = None,
        note: str | None = None,
    ) -> None:
        """Details about an `Owner` are sealed under their key; those about a bare id or nobody are not."""
        facts = dict(details or {})
        if note := note or self._attribution.note:
            facts["note"] = clean_text(note, "a note", MAX_NOTE)
        sealed = None
        if isinstance(about, Owner):
            facts, sealed, about = {}, about.sealer.seal(msgspec.json.encode(facts), f"data of {about.id}"), about.id
        session.sql.execute("UPDATE gallery SET journal_sequence = journal_sequence + 1")
        (sequence,) = session.sql.execute("SELECT journal_sequence FROM gallery").fetchone()
        actor = self._attribution.actor or self.actor
        entry = JournalEntry(
            sequence=sequence, at=utc_now(), action=action, actor=actor, person_id=about, details=facts, sealed=sealed
        )
        blob = self._common.seal(msgspec.msgpack.encode(entry), f"journal entry {sequence}")
        session.sql.execute("INSERT INTO journal VALUES (?, ?)", (sequence, blob))

    def _tag(self, kind: str, value: object) -> bytes | None:
        """A keyed hash to look a value up by, without storing it."""
        return None if value is None else derive(self._secret, f"tag {kind} {value}")[:16]

    def _state_owner(self, session: Session, person_id: str | None) -> tuple[int, Sealer]:
        return (0, self._common) if person_id is None else session.owner(person_id)[1:]

    def _header(self) -> schema.Header:
        return self._checked(self.database.recall("header", self._read_header))

    def _read_header(self) -> schema.Header:
        with self.database.connection() as sql:
            return read_header(sql)

    def _checked(self, header: schema.Header) -> schema.Header:
        if self._expected_space not in (None, header.feature_space):
            raise GalleryError(
                f"the gallery {self.folder} holds faces from another trunk ({header.feature_space[:16]}) than this "
                f"bundle's ({str(self._expected_space)[:16]}); use its bundle, or run `facelatch gallery re-embed`"
            )
        return header

    def _master(self, wanted: str) -> Sealer:
        if (master := self._masters.get(wanted)) is None:  # first use, or another process has rotated it
            master = wrapper(self.key_file.find(wanted))
            self._masters = {**dict(list(self._masters.items())[-1:]), wanted: master}  # a snapshot may need the last
        return master


def login_name() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"
