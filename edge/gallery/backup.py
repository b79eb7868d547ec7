"""Backing up a gallery that is in use, and restoring one."""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edge.errors import GalleryError
from edge.gallery import archive, schema
from edge.gallery.crypto import WRAPPED_KEY_BYTES, DamagedError, new_key
from edge.gallery.database import Database, connect, explain, keep_reserve
from edge.gallery.files import locked, make_private_folder, sync, take_owner
from edge.gallery.integrity import find_damage
from edge.gallery.keys import HeldKey, KeyFile
from edge.gallery.records import Person, new_id
from edge.gallery.store import Gallery
from edge.gallery.vault import Session, login_name, read_header

_REPLACED_TABLES = ("gallery", "keys", "people", "templates", "sketches", "schedules", "state")


@dataclass(frozen=True)
class Restored:
    people: int
    erased_again: int  # in the backup, but erased since
    barred_again: int  # suspended, or their consent withdrawn, since
    dropped: int  # enrolled since
    key_file: Path


def back_up(gallery: Gallery, path: Path, passphrase: str) -> int:
    """Write a checked copy of every database in the gallery's folder, and return how many people it holds."""
    archive.check_passphrase(passphrase)
    if path.resolve().is_relative_to(gallery.folder.resolve()) or path.resolve() == gallery.key_file.path:
        raise GalleryError("a backup belongs outside the gallery's folder, and cannot replace its key")
    if not path.parent.is_dir():
        raise GalleryError(f"there is no folder {path.parent}")
    key = new_key()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as name, _explained(path):
        staging = Path(name)
        with gallery.session() as session, _copy(session.sql, staging / schema.FILE_NAME) as copy:
            copy.execute("BEGIN")
            Session(copy, session.header, session.master).rewrap(key)
            copy.execute("COMMIT")
        # The audit log comes second: what it has meanwhile taken from the journal is then in one copy or both.
        for other in gallery.folder.glob("*.db"):
            if other.name != schema.FILE_NAME:
                with _explained(other), closing(connect(other)) as source, _copy(source, staging / other.name):
                    pass
        with Gallery(staging, HeldKey(key)) as staged:
            _refuse_damage(staged, "nothing was backed up, because the gallery is damaged")
            people = staged.count()
        archive.pack(path, sorted(staging.glob("*.db")), gallery.id, key, passphrase)
    with suppress(GalleryError), gallery.session(write=True) as session:  # a full disk is when a backup is wanted
        gallery.log(session, "backed_up", None, {"people": people})
    return people


def restore(
    path: Path,
    folder: Path,
    passphrase: str,
    *,
    key_file: Path | None = None,
    replace: bool = False,
    actor: str | None = None,
) -> Restored:
    """Bring a backup back, less whoever is known to have been erased since.

    With `replace`, over the gallery that it was made from: in one transaction, which running readers see as changes.
    Other databases in the folder, such as the audit log, are never rolled back. Only missing ones are restored.
    """
    contents = archive.read_contents(path, passphrase)
    keys = KeyFile(key_file, contents.gallery_id, folder)
    make_private_folder(folder)
    with locked(folder), _staging(folder) as staging, _explained(folder / schema.FILE_NAME):
        if Gallery.exists(folder) and not replace:
            raise GalleryError(f"{folder} holds a gallery already; confirm that it is to be replaced")
        archive.unpack(path, contents, staging)
        with ExitStack() as stack:
            staged = stack.enter_context(Gallery(staging, HeldKey(contents.key)))
            staged.actor = actor or login_name()
            _refuse_damage(staged, "nothing was restored, because the backup is damaged")
            live, erased = _lock_live(stack, folder, contents.gallery_id)
            result = _bring_up_to_date(staged, live, erased | keys.erasures(), _barred(folder, keys), keys)
            for member in contents.members:
                if member.name != schema.FILE_NAME and not (folder / member.name).exists():
                    _install(staging / member.name, folder)
            if live:
                _copy_tables(staging / schema.FILE_NAME, live)
        if not live:
            _install(staging / schema.FILE_NAME, folder)
        keep_reserve(folder)
    with Gallery(folder, keys) as gallery:
        gallery.finish_erasure()
    return result


def _lock_live(stack: ExitStack, folder: Path, gallery_id: str) -> tuple[sqlite3.Connection | None, set[str]]:
    """A write transaction on the present gallery if its file is sound, and whatever erasures can be read from it."""
    erased: set[str] = set()
    with suppress(DamagedError), ExitStack() as attempt:
        if Gallery.exists(folder):
            database = attempt.enter_context(closing(Database(folder / schema.FILE_NAME)))
            sql = attempt.enter_context(database.transaction(write=True))
            if read_header(sql).id != gallery_id:
                raise GalleryError(f"{folder} holds another gallery than the backup's; restore to a new folder")
            for (person_id,) in sql.execute("SELECT id FROM people WHERE erased"):
                erased.add(person_id)
            if sql.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
                raise DamagedError
            stack.push(attempt.pop_all())
            return sql, erased
    return None, erased


def _barred(folder: Path, keys: KeyFile) -> list[Person]:
    """Those whom the present gallery shuts out, as far as it can still be read."""
    barred = []
    with suppress(GalleryError), Gallery(folder, keys) as gallery, gallery.session() as session:
        for (person_id,) in session.sql.execute("SELECT id FROM people WHERE record IS NOT NULL").fetchall():
            with suppress(DamagedError):
                if (person := gallery.person(person_id)) and (person.suspended or _withdrew(person)):
                    barred.append(person)
    return barred


def _withdrew(person: Person) -> bool:
    return bool(person.consent and person.consent.withdrawn_at)


def _bring_up_to_date(
    staged: Gallery, live: sqlite3.Connection | None, erased: set[str], barred: list[Person], keys: KeyFile
) -> Restored:
    present = dict(live.execute("SELECT id, record IS NOT NULL FROM people")) if live else {}
    with staged.mirroring(), staged.session(write=True) as session:
        sql = session.sql
        held = dict(sql.execute("SELECT id, record IS NOT NULL FROM people"))
        _continue_counters(session, read_header(live) if live else None)
        erased_again = [person_id for person_id in erased if held.get(person_id)]
        for person_id in erased_again:
            staged.erase(person_id, reason="erased_since_backup")
        barred_again = sum(_bar_again(staged, person) for person in barred)

        # Tombstones, so that a running reader hears of everybody who is gone. Then everybody counts as changed.
        for person_id in (erased | set(present)) - set(held):
            slot = sql.execute("INSERT INTO keys (wrapped) VALUES (zeroblob(?))", (WRAPPED_KEY_BYTES,)).lastrowid
            sql.execute("INSERT INTO people (slot, id, changed) VALUES (?, ?, -?)", (slot, person_id, slot))
        sql.executemany("UPDATE people SET erased = 1 WHERE id = ?", [(person_id,) for person_id in erased])
        sql.execute("UPDATE people SET changed = slot + (SELECT revision FROM gallery)")
        sql.execute("UPDATE gallery SET revision = revision + (SELECT count(*) FROM keys) + 1")
        sql.execute("UPDATE schedules SET changed = (SELECT revision FROM gallery)")
        sql.execute("UPDATE gallery SET scrubbed_at = revision, generation = ?", (new_id(),))
        session.mark_deletion()

        dropped = sum(1 for person_id, living in present.items() if living and not held.get(person_id))
        result = Restored(staged.count(), len(erased_again), barred_again, dropped, keys.path)
        staged.log(session, "restored", None, {"people": result.people, "dropped": dropped})
        session.rewrap(_master_for(keys, live))
        keys.record_erasures({row[0] for row in sql.execute("SELECT id FROM people WHERE erased")} - keys.erasures())
    return result


def _continue_counters(session: Session, live: schema.Header | None) -> None:
    """Readers and the audit log remember the last number they saw, so neither counter may go back."""
    if live:
        session.sql.execute("DELETE FROM journal")
        revision, sequence = max(live.revision, session.header.revision), live.journal_sequence
    else:
        # How far the lost gallery had counted is unknown, but not as far as the milliseconds since 1970.
        now_ms = time.time_ns() // 1_000_000
        revision, sequence = max(now_ms, session.header.revision), max(now_ms, session.header.journal_sequence)
    session.sql.execute("UPDATE gallery SET revision = ?, journal_sequence = ?", (revision, sequence))


def _bar_again(staged: Gallery, current: Person) -> bool:
    if (old := staged.person(current.id)) is None:
        return False
    consent = current.consent if _withdrew(current) else old.consent
    new = old.replace(suspended=old.suspended or current.suspended, consent=consent)
    return staged.update_person(new, note="carried over a restore") != old


def _master_for(keys: KeyFile, live: sqlite3.Connection | None) -> bytes:
    if live:
        with suppress(GalleryError):  # a lost key is one of the reasons to restore
            return keys.find(read_header(live).key_fingerprint)
    if not os.access(keys.path.parent, os.W_OK) and (provisioned := keys.newest()):
        return provisioned
    return keys.add()


def _copy_tables(path: Path, live: sqlite3.Connection) -> None:
    with closing(connect(path)) as source:
        for table in (*_REPLACED_TABLES, "journal"):
            if table in _REPLACED_TABLES:
                live.execute(f"DELETE FROM {table}")
            rows = source.execute(f"SELECT * FROM {table} ORDER BY rowid")
            live.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows.description))})", rows)


def _install(staged: Path, folder: Path) -> None:
    with closing(connect(staged)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    take_owner(staged, folder)
    sync(staged)
    for suffix in ("", "-wal", "-shm"):  # the old file's log would be replayed into the new one
        (folder / f"{staged.name}{suffix}").unlink(missing_ok=True)
    staged.replace(folder / staged.name)
    sync(folder)


@contextmanager
def _copy(source: sqlite3.Connection, path: Path) -> Iterator[sqlite3.Connection]:
    path.touch(0o600)
    with closing(connect(path)) as copy:
        source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")  # one file, and it works on a network share
        yield copy


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    staging = folder / ".restoring"
    shutil.rmtree(staging, ignore_errors=True)  # left by a crash
    staging.mkdir(0o700)
    try:
        yield staging
    finally:
        shutil.rmtree(staging)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise explain(error, path) from error


def _refuse_damage(gallery: Gallery, consequence: str) -> None:
    if faults := find_damage(gallery):
        raise DamagedError(f"{consequence}: {faults[0]}")
