"""Reads and authenticates everything in a gallery."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from edge.errors import GalleryError
from edge.gallery.crypto import DamagedError, Sealer
from edge.gallery.reader import read_templates
from edge.gallery.records import Person
from edge.gallery.store import Gallery
from edge.gallery.vault import Owner, Session

_LIVING = "SELECT slot FROM people WHERE record IS NOT NULL"
_LEFTOVERS = {
    "templates belong to nobody": f"templates WHERE slot NOT IN ({_LIVING})",
    "sketches belong to no template": "sketches WHERE template NOT IN (SELECT id FROM templates)",
    "keys belong to nobody": f"keys WHERE wrapped != zeroblob(length(wrapped)) AND slot NOT IN ({_LIVING})",
    "people have no key": "people WHERE slot NOT IN (SELECT slot FROM keys)",
    "people are ahead of the gallery's revision": "people WHERE changed > (SELECT revision FROM gallery)",
}


def find_damage(gallery: Gallery) -> list[str]:
    """A line for each fault in the data. It can run while the gallery is in use."""
    faults: list[str] = []
    with _noting(faults, "the database"), gallery.session() as session:
        faults += [f"the database: {line}" for (line,) in session.sql.execute("PRAGMA integrity_check") if line != "ok"]
        for what, rows in _LEFTOVERS.items():
            if count := session.sql.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]:
                faults.append(f"{count} {what}")
        with _noting(faults, "schedules"):
            gallery.schedules()
            gallery.holidays()
        with _noting(faults, "the journal"):
            last = 0
            while entries := gallery.journal(last, limit=1000):
                last = entries[-1].sequence
        query = "SELECT name, people.id FROM state LEFT JOIN people USING (slot)"
        for name, person_id in session.sql.execute(query).fetchall():
            with _noting(faults, "state"):
                gallery.state(name, person_id=person_id)
        schedule_named = cache(gallery.schedule)
        for (person_id,) in session.sql.execute("SELECT id FROM people WHERE record IS NOT NULL").fetchall():
            # The connection explains SQLite's errors.
            with _noting(faults, f"person {person_id}"), gallery.database.connection():
                schedule = _checked_person(gallery, session, person_id).schedule
                if schedule and schedule_named(schedule) is None:
                    raise DamagedError("their schedule is missing")
    return faults


def find_exposure(gallery: Gallery) -> list[str]:
    """A line for each way in which the gallery keeps, or shows, more than it should."""
    faults = [
        f"{path} is open to other users; run `chmod go=` on it"
        for path in (gallery.folder, gallery.database.path)
        if path.stat().st_mode & 0o077
    ]
    if not gallery.finish_erasure():
        faults.append("deleted data is still in the write-ahead log, because another program keeps reading the gallery")
    with gallery.session() as session:
        living = {person_id for (person_id,) in session.sql.execute("SELECT id FROM people WHERE record IS NOT NULL")}
    return faults + [
        f"person {person_id} was erased in another copy of this gallery; run `facelatch gallery remove`"
        for person_id in sorted(living & gallery.key_file.erasures())
    ]


def _checked_person(gallery: Gallery, session: Session, person_id: str) -> Person:
    row = session.sql.execute(
        "SELECT slot, wrapped, record, roster, card_tag, external_tag, schedule_tag, purge_day "
        "FROM people JOIN keys USING (slot) WHERE id = ?",
        (person_id,),
    ).fetchone()
    if row is None:
        raise DamagedError("the record cannot be found")
    slot, wrapped, record, listed = row[:4]
    owner = Owner(person_id, slot, Sealer(session.unwrap(person_id, wrapped)))
    person = owner.open_record(record)
    if row[4:] != gallery.lookup_columns(person):
        raise DamagedError("the look-up columns differ from the record")
    stored = {(template.id, template.pattern) for template in read_templates(session, owner)}
    if stored != set(owner.open_template_list(listed)):
        raise DamagedError("a template is missing, or was put back after its removal")
    return person


@contextmanager
def _noting(faults: list[str], subject: str) -> Iterator[None]:
    try:
        yield
    except GalleryError as error:
        faults.append(f"{subject}: {str(error).partition('; run')[0]}")
