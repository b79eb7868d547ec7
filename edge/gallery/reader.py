"""Everything that can be asked of a gallery."""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

import msgspec

from edge.errors import GalleryError
from edge.gallery.cards import card_value
from edge.gallery.crypto import DamagedError, Sealer
from edge.gallery.directory import Directory, Listing
from edge.gallery.keys import KeyFile
from edge.gallery.records import MAX_TEXT, Change, Page, Person, Template, TemplateEntry, clean_text
from edge.gallery.schedules import Schedule, hours_of
from edge.gallery.vault import Owner, Session, Vault

_BATCH = 500  # people read in one transaction; a long one would hold up erasures
_PEOPLE = "SELECT id, wrapped, record FROM people JOIN keys USING (slot)"
# Those of a JSON list of ids, in its order, each with its owner's key.
TEMPLATES = (
    "FROM json_each(?) AS wanted CROSS JOIN templates AS t ON t.id = wanted.value "
    "CROSS JOIN people AS p ON p.slot = t.slot CROSS JOIN keys ON keys.slot = t.slot"
)
_decode_listing = msgspec.msgpack.Decoder(Listing).decode
_decode_person = msgspec.msgpack.Decoder(Person).decode
_decode_template = msgspec.msgpack.Decoder(Template).decode


class GalleryReader(Vault):
    def __init__(self, folder: Path, key_file: Path | KeyFile | None, feature_space: str | None = None) -> None:
        self._directory = Directory()
        self._directory_lock = threading.RLock()
        super().__init__(folder, key_file, feature_space)

    def count(self) -> int:
        """People, the suspended included."""
        with self.session() as session:
            return session.sql.execute("SELECT count(*) FROM people WHERE record IS NOT NULL").fetchone()[0]

    def template_count(self) -> int:
        with self.session() as session:
            return session.sql.execute("SELECT count(*) FROM templates").fetchone()[0]

    def face_count(self) -> int:
        """People who have a template."""
        return self.database.value("SELECT count(DISTINCT slot) FROM templates")

    def people_with_faces(self) -> set[str]:
        """Their ids."""
        return {
            row[0] for row in self.database.read("SELECT id FROM people WHERE slot IN (SELECT slot FROM templates)")
        }

    def person(self, person_id: str) -> Person | None:
        if not person_id.isascii():
            return None
        return self.database.recall(("person", person_id), lambda: self._person_where("id", person_id))

    def erased_for_good(self, person_id: str) -> bool:
        with self.session() as session:
            return bool(session.sql.execute("SELECT 1 FROM people WHERE id = ? AND erased", (person_id,)).fetchone())

    def erased_since(self, revision: int) -> set[str]:
        """The ids of those erased after a `revision()`, by any process: for whatever holds their data outside."""
        query = "SELECT id FROM people WHERE changed > ? AND record IS NULL"
        return {person_id for (person_id,) in self.database.read(query, revision)}

    def person_by_card(self, card: str) -> Person | None:
        value = card_value(card)
        person = self._person_where("card_tag", self._tag("card", value))
        if person and (person.card is None or card_value(person.card) != value):  # tags are not authenticated
            raise DamagedError("the index of cards was altered; run `facelatch gallery check`")
        return person

    def person_by_external_id(self, external_id: str) -> Person | None:
        external_id = clean_text(external_id, "an external id")
        person = self._person_where("external_tag", self._tag("external", external_id))
        if person and person.external_id != external_id:
            raise DamagedError("the index of external ids was altered; run `facelatch gallery check`")
        return person

    def people(self) -> Iterator[Person]:
        """Everybody, in the order of enrolment, read a batch at a time."""
        query = "SELECT slot, id, wrapped, record FROM people JOIN keys USING (slot) WHERE slot > ? AND record NOT NULL"
        last = 0
        while True:
            with self.session() as session:
                rows = session.sql.execute(f"{query} ORDER BY slot LIMIT {_BATCH}", (last,)).fetchall()
            if not rows:
                return
            last = rows[-1][0]
            yield from (_open_person(session, *row[1:]) for row in rows)

    def people_named(self, name: str) -> list[Person]:
        with self._current_directory() as directory:
            return self._people_with(directory.named(clean_text(name, "a name")))

    def search(self, query: str = "", *, group: str | None = None, offset: int = 0, limit: int | None = 50) -> Page:
        """A page, by name, of those whose name, external id or card holds every word of the query.

        A whole card is found in any of its spellings.
        """
        holder = None
        with suppress(GalleryError):
            holder = self.person_by_card(query[:MAX_TEXT])
        with self._current_directory() as directory:
            found = directory.search(
                query[:MAX_TEXT], group and clean_text(group, "a group"), holder.id if holder else None
            )
            return Page(self._people_with([line.id for line in found[max(offset, 0) :][:limit]]), len(found))

    def hours_of(self, person: Person) -> list[Schedule] | None:
        """See `schedules.hours_of`, which is quicker for many people."""
        return hours_of(person, self.schedules()) if person.schedule or person.groups else None

    def holidays(self) -> dict[date, str]:
        """Their names, by day."""
        rows = self.database.read("SELECT record FROM holidays")
        return dict(sorted(self.open_holidays(rows[0][0]).items())) if rows else {}

    def open_holidays(self, sealed: bytes) -> dict[date, str]:
        return msgspec.msgpack.decode(self._common.unseal(sealed, "the holidays"), type=dict[date, str])

    def open_schedule(self, tag: bytes, sealed: bytes) -> Schedule:
        return msgspec.msgpack.decode(self._common.unseal(sealed, f"schedule {tag.hex()}"), type=Schedule)

    def schedule(self, name: str) -> Schedule | None:
        tag = self._tag("schedule", clean_text(name, "a schedule's name"))
        return next(iter(self._schedules_where("tag = ? AND NOT removed", tag)), None)

    def schedules(self) -> list[Schedule]:
        found = self.database.recall("schedules", lambda: self._schedules_where("NOT removed"))
        return sorted(found, key=lambda schedule: schedule.name)

    def templates(self, ids: Iterable[str]) -> dict[str, Template]:
        """By id, in the order asked, without crops. One that has been removed meanwhile is left out."""
        with self.session() as session:
            rows = session.sql.execute(f"SELECT t.id, t.record, p.id, wrapped {TEMPLATES}", (json.dumps(list(ids)),))
            return {
                name: _decode_template(Sealer(session.unwrap(who, wrapped)).unseal(record, f"template {name}"))
                for name, record, who, wrapped in rows
            }

    def templates_of(self, person_id: str) -> list[Template]:
        """Oldest first, with their crops. Empty for somebody unknown."""
        with self.session() as session:
            owner = session.find(person_id)
            return read_templates(session, owner) if owner else []

    def template_entries(self, person_id: str) -> list[TemplateEntry]:
        """The ids and patterns of a person's templates, without reading a map."""
        with self.session() as session:
            return [TemplateEntry(*entry) for entry in self._template_list(session, session.owner(person_id))]

    def changes(self, since_revision: int = 0, space: str | None = None) -> Iterator[Change]:
        """Everybody changed or erased after a revision, oldest change first, with their sketches of `space`.

        Take `revision()` first, and pass it the next time. Whoever changes during the stream comes again.
        """
        while True:
            with self.session() as session:
                rows = session.sql.execute(
                    "SELECT changed, slot, id, wrapped, roster FROM people JOIN keys USING (slot) "
                    f"WHERE changed > ? ORDER BY changed LIMIT {_BATCH}",
                    (since_revision,),
                ).fetchall()
                slots = json.dumps([row[1] for row in rows if space is not None])
                query = "SELECT template, sketch FROM json_each(?) AS wanted CROSS JOIN sketches ON slot = wanted.value"
                sketches = dict(session.sql.execute(query, (slots,)))
                query = (
                    "SELECT t.id FROM json_each(?) CROSS JOIN templates AS t ON slot = value AND expiry_day NOT NULL"
                )
                looks = {name for (name,) in session.sql.execute(query, (slots,))}
            if not rows:
                return
            for revision, slot, person_id, wrapped, listed in rows:
                if listed is None:
                    yield Change(person_id, revision, erased=True)
                    continue
                owner = Owner(person_id, slot, Sealer(session.unwrap(person_id, wrapped)))
                entries = [
                    TemplateEntry(name, pattern, _open_sketch(owner, name, space, sketches.get(name)), name in looks)
                    for name, pattern in owner.open_template_list(listed)
                ]
                yield Change(person_id, revision, False, tuple(entries))
            since_revision = rows[-1][0]

    def _template_list(self, session: Session, owner: Owner) -> list[tuple[str, int]]:
        (listed,) = session.sql.execute("SELECT roster FROM people WHERE slot = ?", (owner.slot,)).fetchone()
        return owner.open_template_list(listed)

    def _person_where(self, column: str, value: object) -> Person | None:
        with self.session() as session:
            row = session.sql.execute(f"{_PEOPLE} WHERE {column} = ? AND record IS NOT NULL", (value,)).fetchone()
        return _open_person(session, *row) if row else None

    def _people_with(self, ids: list[str]) -> list[Person]:
        with self.session() as session:
            rows = session.sql.execute(
                "SELECT p.id, wrapped, record FROM json_each(?) AS wanted "
                "CROSS JOIN people AS p ON p.id = wanted.value CROSS JOIN keys USING (slot) WHERE record IS NOT NULL",
                (json.dumps(ids),),
            )
            return [_open_person(session, *row) for row in rows]

    def _schedules_where(self, condition: str, *values: object) -> list[Schedule]:
        with self.session() as session:
            rows = session.sql.execute(f"SELECT tag, record FROM schedules WHERE {condition}", values).fetchall()
            holidays = frozenset(self.holidays() if rows else ())
        return [msgspec.structs.replace(self.open_schedule(*row), holidays=holidays) for row in rows]

    @contextmanager
    def _current_directory(self) -> Iterator[Directory]:
        """Up to date with what is committed. A transaction's own changes stay out, since they may be undone."""
        with self._directory_lock:
            with self.database.aside(), self.session() as session:
                if session.header.revision > self._directory.revision:
                    rows = session.sql.execute(f"{_PEOPLE} WHERE changed > ?", (self._directory.revision,))
                    changes = ((row[0], row[2] and _decode_listing(_unseal_person(session, *row))) for row in rows)
                    self._directory.update(changes, session.header.revision)
            yield self._directory


def read_templates(session: Session, owner: Owner) -> list[Template]:
    templates, unseal = [], owner.sealer.unseal
    query = "SELECT id, record, crop FROM templates WHERE slot = ? ORDER BY rowid"
    for name, record, crop in session.sql.execute(query, (owner.slot,)).fetchall():
        template = _decode_template(unseal(record, f"template {name}"))
        templates.append(msgspec.structs.replace(template, crop=unseal(crop, f"crop {name}")) if crop else template)
    return templates


def _open_person(session: Session, person_id: str, wrapped: bytes, record: bytes) -> Person:
    return _decode_person(_unseal_person(session, person_id, wrapped, record))


def _unseal_person(session: Session, person_id: str, wrapped: bytes, record: bytes) -> bytes:
    return Sealer(session.unwrap(person_id, wrapped)).unseal(record, f"person {person_id}")


def _open_sketch(owner: Owner, template_id: str, space: str | None, sealed: bytes | None) -> bytes | None:
    try:
        return None if sealed is None else owner.sealer.unseal(sealed, f"sketch {template_id} {space}")
    except DamagedError:  # of another space, or damaged: either way the index makes it again
        return None
