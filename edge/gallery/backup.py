"""Backing up a gallery that is in use, and restoring one."""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from edge.errors import GalleryError
from edge.gallery import archive, lease, revocations, schema
from edge.gallery.carry_over import Carried, carry_over
from edge.gallery.crypto import WRAPPED_KEY_BYTES, DamagedError, new_key
from edge.gallery.integrity import find_damage
from edge.gallery.keys import HeldKey, KeyFile, fingerprint
from edge.gallery.records import new_id
from edge.gallery.revocations import Evidence
from edge.gallery.store import Gallery
from edge.gallery.vault import RESTORE_FOLDER, Session, login_name, read_header
from edge.system.files import locked, make_private_folder, sync, take_owner
from edge.system.sqlite import Database, connect, remove_logs

_TABLES = ("gallery", "keys", "people", "templates", "sketches", "schedules", "holidays", "revoked", "state")
_COUNTER_GAP = 10**9  # more changes than a gallery sees


@dataclass(frozen=True)
class Restored:
    people: int
    dropped: int  # enrolled since the backup
    carried: Carried
    is_copy: bool
    key_file: Path


def back_up(gallery: Gallery, path: Path, passphrase: str) -> int:
    """Write a checked copy of every database in the gallery's folder, and return how many people it holds."""
    archive.check_passphrase(passphrase)
    if path.resolve().is_relative_to(gallery.folder.resolve()) or path.resolve() == gallery.key_file.path:
        raise GalleryError("a backup belongs outside the gallery's folder, and cannot replace its key")
    if not path.parent.is_dir():
        raise GalleryError(f"there is no folder {path.parent}")
    key = new_key()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as name:
        staging = Path(name)
        with gallery.session() as session:
            _check_file(session.sql, gallery.database.path)
            schema.FORMAT.create(staging / schema.FILE_NAME, partial(_copy_under_key, session, key))
        # The audit log comes second: what it has meanwhile taken from the journal is then in one copy or both.
        for other in gallery.folder.glob("*.db"):
            if other.name != schema.FILE_NAME:
                _copy_file(other, staging / other.name)
        with Gallery(staging, HeldKey(key)) as staged:
            _refuse_damage(staged, "nothing was backed up, because the gallery is damaged")
            people = staged.count()
        origin = archive.Origin(os.fsencode(gallery.folder.resolve()), os.fsencode(gallery.key_file.path))
        archive.pack(path, sorted(staging.glob("*.db")), gallery.id, key, origin, passphrase)
    with suppress(GalleryError, OSError):  # a full disk is when a backup is wanted
        gallery.record_revocations()
        with gallery.session(write=True) as session:
            gallery.log(session, "backed_up", None, {"people": people})
    return people


def restore(
    path: Path,
    folder: Path,
    passphrase: str,
    *,
    key_file: Path | None = None,
    replace: bool = False,
    replacement: bool = False,
    trust_backup: bool = False,
    actor: str | None = None,
) -> Restored:
    """Bring a backup back, with nobody's access wider than it is known to be now.

    With `replace`, over the gallery that it was made from: in one transaction, which running readers see as changes.
    Other databases in the folder, such as the audit log, are never rolled back. Only missing ones are restored.
    Anywhere else the result is a copy, unless it is declared the `replacement`. Where nothing survives to show what
    became of somebody since, they are suspended, unless `trust_backup`.
    """
    contents = archive.read_contents(path, passphrase)
    keys = KeyFile(key_file, contents.gallery_id, folder)
    make_private_folder(folder)
    with locked(folder), _staging(folder) as staging, schema.FORMAT.explained(folder / schema.FILE_NAME):
        if (occupied := Gallery.exists(folder)) and not replace:
            raise GalleryError(f"{folder} holds a gallery already; confirm that it is to be replaced")
        archive.unpack(path, contents, staging)
        with ExitStack() as stack:
            staged = stack.enter_context(Gallery(staging, HeldKey(contents.key)))
            staged.actor = actor or login_name()
            _refuse_damage(staged, "nothing was restored, because the backup is damaged")
            live, present = _lock_live(stack, folder, contents.gallery_id)
            sources, erased = _survivors(contents.gallery_id, folder, keys, contents.origin, present)
            in_fleet = staged.is_fleet_host or lease.read(staged) is not None
            is_copy = not replacement and _is_copy(folder, keys, sources, occupied, in_fleet)
            with staged.mirroring(), staged.session(write=True) as session:
                _continue_counters(session, read_header(live) if live else None, sources)
                trusted = trust_backup or (in_fleet and not occupied)  # a fleet's servers know what has changed
                carried = carry_over(staged, sources, erased, occupied=occupied, trust_backup=trusted)
                dropped = _mark_changed(session, erased, present if live else None, is_copy)
                result = Restored(staged.count(), dropped, carried, is_copy, keys.path)
                facts = {"people": result.people, "dropped": dropped, "in_doubt": len(carried.in_doubt)}
                unchecked = all(source.is_foreign for source in sources)  # nothing says what was revoked since
                staged.log(session, "restored", None, facts | {"unchecked": unchecked, "trusted": trust_backup})
                session.rewrap(_master_for(keys, live, occupied))
            for member in contents.members:
                if member.name != schema.FILE_NAME and not (folder / member.name).exists():
                    _install(staging / member.name, folder)
            if live:
                with closing(connect(staging / schema.FILE_NAME)) as source:
                    for table in _TABLES:
                        live.execute(f"DELETE FROM {table}")
                    _copy_tables(source, live, (*_TABLES, "journal"))
        if not live:
            _install(staging / schema.FILE_NAME, folder)
    with Gallery(folder, keys) as gallery:
        _settle(gallery)
    return result


def take_over(gallery: Gallery) -> Carried:
    """Declare a restored copy the replacement of its original. It first takes on the original's latest revocations."""
    if not gallery.is_copy:
        raise GalleryError(f"{gallery.folder} is not a restored copy")
    sources, erased = _survivors(gallery.id, gallery.folder, gallery.key_file, None, None)
    with gallery.session(write=True) as session:
        own = [source for source in sources if not source.is_foreign]
        carried = carry_over(gallery, own, erased, trust_backup=True)
        session.sql.execute("UPDATE gallery SET is_copy = 0")
        gallery.log(session, "took_over")
    _settle(gallery)
    return carried


def mend_rollback(gallery: Gallery) -> None:
    """Older files were copied over the gallery's. That is a restore too, and must undo no revocation."""
    sources, erased = _survivors(gallery.id, gallery.folder, gallery.key_file, None, None)
    with gallery.mirroring(), gallery.session(write=True) as session:
        if not gallery.is_rolled_back():  # another process has mended it
            return
        _continue_counters(session, None, sources)
        carried = carry_over(gallery, [one for one in sources if not one.is_foreign], erased, trust_backup=True)
        _mark_changed(session, erased, None, gallery.is_copy)
        gallery.log(session, "restored", None, {"copied_back": True, "in_doubt": len(carried.in_doubt)})
    (gallery.folder / revocations.FILE_NAME).unlink(missing_ok=True)  # it came back with the rest, and is out of date
    _settle(gallery)


def _settle(gallery: Gallery) -> None:
    if not gallery.is_copy:
        erased = {person_id for (person_id,) in gallery.database.read("SELECT id FROM people WHERE erased")}
        gallery.key_file.record_erasures(erased - gallery.key_file.erasures())
    gallery.record_revocations()
    gallery.finish_erasure()
    gallery.reserve.refill()


def _lock_live(stack: ExitStack, folder: Path, gallery_id: str) -> tuple[sqlite3.Connection | None, Evidence | None]:
    """A write transaction on the present gallery if its file is sound, and whatever can still be read from it."""
    present = None
    with suppress(DamagedError), ExitStack() as attempt:
        if Gallery.exists(folder):
            database = attempt.enter_context(closing(Database(folder / schema.FILE_NAME, schema.FORMAT)))
            sql = attempt.enter_context(database.transaction(write=True))
            if (header := read_header(sql)).id != gallery_id:
                raise GalleryError(f"{folder} holds another gallery than the backup's; restore to a new folder")
            present = Evidence(folder.resolve(), bool(header.is_copy), header.revision).read(sql)
            _check_file(sql, database.path)
            present.is_present = not header.is_copy
            stack.push(attempt.pop_all())
            return sql, present
    return None, present


def _survivors(
    gallery_id: str, folder: Path, keys: KeyFile, origin: archive.Origin | None, present: Evidence | None
) -> tuple[list[Evidence], set[str]]:
    """All that this machine still knows of the present, and the ids of those who were erased."""
    key_files, lists = [keys], {folder / revocations.FILE_NAME}
    with suppress(GalleryError):
        key_files.append(KeyFile(None, gallery_id, folder))
        if origin:
            lists.add(Path(os.fsdecode(origin.folder), revocations.FILE_NAME))
            key_files.append(KeyFile(os.fsdecode(origin.key_file), gallery_id, folder))
    erased: set[str] = set()
    for key_file in key_files:
        with suppress(OSError):  # another user's
            lists.update(key_file.revocation_lists())
            erased |= key_file.erasures()
    sources = [source for source in (present, *(revocations.read(path, gallery_id) for path in lists)) if source]
    for source in sources:
        source.is_foreign = source.is_copy and source.folder != folder.resolve()
        if not source.is_foreign:
            erased.update(person_id for person_id, (is_erased, _) in source.people.items() if is_erased)
    return sources, erased


def _is_copy(folder: Path, keys: KeyFile, sources: list[Evidence], occupied: bool, in_fleet: bool) -> bool:
    """Whether the original may live on elsewhere."""
    own = next((source for source in sources if source.folder == folder.resolve()), None)
    if occupied:
        return bool(own and own.is_copy)
    if own:
        moved = (source.folder for source in sources if not source.is_copy and source.folder != own.folder)
        return own.is_copy or any(map(Gallery.exists, moved))
    return keys.newest(made_here=True) is None and bool(sources or keys.newest() or in_fleet)


def _continue_counters(session: Session, live: schema.Header | None, sources: list[Evidence]) -> None:
    """Readers and the audit log remember the last number they saw, so neither counter may go back."""
    if live:
        session.sql.execute("DELETE FROM journal")
        revision, sequence = max(live.revision, session.header.revision), live.journal_sequence
    else:
        # How far the lost gallery had counted is unknown. The lists help where the clock has since gone back.
        known = (session.header.revision, session.header.journal_sequence, *(source.revision for source in sources))
        revision = sequence = max(time.time_ns() // 1000, max(known) + _COUNTER_GAP)
    session.sql.execute("UPDATE gallery SET revision = ?, journal_sequence = ?", (revision, sequence))


def _mark_changed(session: Session, erased: set[str], live: Evidence | None, is_copy: bool) -> int:
    """Have a running reader hear of everybody, those who are gone too. Returns how many were dropped."""
    sql, known = session.sql, live.people if live else {}
    held = dict(sql.execute("SELECT id, record IS NOT NULL FROM people"))
    for person_id in (erased | set(known)) - set(held):
        slot = sql.execute("INSERT INTO keys (wrapped) VALUES (zeroblob(?))", (WRAPPED_KEY_BYTES,)).lastrowid
        sql.execute("INSERT INTO people (slot, id, changed) VALUES (?, ?, -?)", (slot, person_id, slot))
    sql.executemany("UPDATE people SET erased = 1 WHERE id = ?", [(person_id,) for person_id in erased])
    sql.execute("UPDATE people SET changed = slot + (SELECT revision FROM gallery)")
    sql.execute("UPDATE gallery SET revision = revision + (SELECT count(*) FROM keys) + 1")
    sql.execute("UPDATE schedules SET changed = (SELECT revision FROM gallery)")
    sql.execute("UPDATE gallery SET scrubbed_at = revision, generation = ?, is_copy = ?", (new_id(), is_copy))
    session.mark_deletion()
    return sum(1 for person_id, (_, record) in known.items() if record and not held.get(person_id))


def _master_for(keys: KeyFile, live: sqlite3.Connection | None, occupied: bool) -> bytes:
    if live:
        with suppress(GalleryError):  # a lost key is one of the reasons to restore
            return keys.find(read_header(live).key_fingerprint)
    if not os.access(keys.path.parent, os.W_OK) and (provisioned := keys.newest()):
        return provisioned
    before = keys.newest(made_here=True) if occupied else None
    return keys.add(fingerprint(before) if before else "")


def _copy_under_key(session: Session, key: bytes, copy: sqlite3.Connection) -> None:
    """No page of the copy ever holds a key that the live one opens, so what a crash leaves behind is unreadable."""
    header, keys = session.rewrapped(key)
    header.insert(copy)
    blank = bytes(WRAPPED_KEY_BYTES)
    slots = session.sql.execute("SELECT slot FROM keys ORDER BY slot")
    copy.executemany("INSERT INTO keys VALUES (?, ?)", ((slot, keys.get(slot, blank)) for (slot,) in slots))
    _copy_tables(session.sql, copy, (*_TABLES[2:], "journal"))


def _copy_tables(source: sqlite3.Connection, target: sqlite3.Connection, tables: tuple[str, ...]) -> None:
    for table in tables:
        rows = source.execute(f"SELECT * FROM {table} ORDER BY rowid")
        target.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows.description))})", rows)


def _copy_file(path: Path, target: Path) -> None:
    target.touch(0o600)
    try:
        with closing(connect(path)) as source, closing(connect(target)) as copy:
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")  # one file, and it works on a network share
            _check_file(copy, path)
            if not copy.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                raise DamagedError(f"nothing was backed up, because {path} is empty; move it aside")
    except sqlite3.Error as error:
        raise GalleryError(f"nothing was backed up, because {path} cannot be copied: {error}") from error


def _check_file(sql: sqlite3.Connection, path: Path) -> None:
    if (report := sql.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise DamagedError(f"nothing was backed up, because {path} is damaged: {' '.join(report.split())}")


def _install(staged: Path, folder: Path) -> None:
    with closing(connect(staged)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    take_owner(staged, folder)
    sync(staged)
    (folder / staged.name).unlink(missing_ok=True)
    remove_logs(folder / staged.name)
    staged.replace(folder / staged.name)
    sync(folder)


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    staging = folder / RESTORE_FOLDER
    shutil.rmtree(staging, ignore_errors=True)  # left by a crash
    staging.mkdir(0o700)
    try:
        yield staging
    finally:
        shutil.rmtree(staging)


def _refuse_damage(gallery: Gallery, consequence: str) -> None:
    if faults := find_damage(gallery):
        raise DamagedError(f"{consequence}: {faults[0]}")
