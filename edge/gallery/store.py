"""The gallery, and every change that can be made to it. A call that returns has reached the disk."""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import date, datetime, timedelta
from pathlib import Path

from msgspec.msgpack import decode, encode
from msgspec.structs import replace

from edge.errors import GalleryError
from edge.gallery import lease, schema
from edge.gallery.cards import card_value
from edge.gallery.crypto import WRAPPED_KEY_BYTES, DamagedError, Sealer, new_key
from edge.gallery.keys import KeyFile, fingerprint
from edge.gallery.reader import TEMPLATES, GalleryReader
from edge.gallery.records import MAX_LOOKS, MAX_TEMPLATES, Person, Template, clean_text, new_id, utc_now
from edge.gallery.schedules import MAX_HOLIDAYS, Schedule
from edge.gallery.timekeeping import CREATED
from edge.gallery.vault import Owner, Session, UnknownPersonError, wrapper
from edge.system.files import make_private_folder

LOOK_LIFETIME = timedelta(days=60)
FROM_THE_FLEET = "this door has that from its fleet: make the change at the administration host"
_ERASED_NAME = "erased name "


class ConflictError(GalleryError):
    """The record changed since it was read, or its id, card or external id is taken."""


class Gallery(GalleryReader):
    """Safe to share between threads, and to open from several processes. Do not carry one across a fork."""

    @classmethod
    def open(cls, folder: Path, *, key_file: Path | None = None, feature_space: str | None = None) -> "Gallery":
        """With `feature_space`, every call fails while the gallery holds faces from another trunk."""
        with ExitStack() as on_error:
            gallery = on_error.enter_context(cls(folder, key_file, feature_space))
            if gallery.is_rolled_back():
                from edge.gallery.backup import mend_rollback  # which imports this module

                mend_rollback(gallery)
            on_error.pop_all()
        return gallery

    @classmethod
    def open_or_create(
        cls, folder: Path, feature_space: str, *, key_file: Path | None = None, keep_crops: bool = True
    ) -> "Gallery":
        """`keep_crops` applies to a new gallery only."""
        folder = Path(folder)
        if is_new := not cls.exists(folder):
            gallery_id = new_id()
            keys = KeyFile(key_file, gallery_id, folder)
            make_private_folder(folder)

            def write_header(sql: sqlite3.Connection) -> None:
                master = keys.add()
                secret = wrapper(master).seal(new_key(), f"secret {gallery_id}")
                schema.Header(gallery_id, fingerprint(master), secret, feature_space, keep_crops, new_id()).insert(sql)

            schema.FORMAT.create_if_missing(folder / schema.FILE_NAME, write_header)
        gallery = cls.open(folder, key_file=key_file, feature_space=feature_space)
        if is_new:
            gallery.set_state(CREATED, encode(utc_now()))
        gallery.reserve.refill()
        return gallery

    @staticmethod
    def exists(folder: Path) -> bool:
        return (Path(folder) / schema.FILE_NAME).exists()

    @property
    def is_fleet_host(self) -> bool:
        return (self.folder / lease.REGISTRY_FILE).exists()

    def is_the_fleets(self, person_id: str) -> bool:
        """Whether this is a door that has the person from its fleet."""
        return self.state(lease.ITEM + person_id) is not None

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def add_person(self, person: Person, templates: Sequence[Template] = (), *, note: str | None = None) -> Person:
        """Returns the record as stored."""
        person, key = person.replace(revision=max(person.revision, 1)), new_key()
        with self.session(write=True) as session:
            sql, wrapped = session.sql, session.master.seal(key, f"key {person.id}")
            known = sql.execute("SELECT slot, erased, record FROM people WHERE id = ?", (person.id,)).fetchone()
            if known is None:
                slot = sql.execute("INSERT INTO keys (wrapped) VALUES (?)", (wrapped,)).lastrowid
                sql.execute("INSERT INTO people (slot, id, changed) VALUES (?, ?, 0)", (slot, person.id))
            elif known[1] or known[2]:
                raise ConflictError(f"the id {person.id} {'was erased for good' if known[1] else 'is taken'}")
            else:
                slot = known[0]
                sql.execute("UPDATE keys SET wrapped = ? WHERE slot = ?", (wrapped, slot))
            assert slot is not None
            owner = Owner(person.id, slot, Sealer(key))
            self.write_person(session, owner, person)
            self._write_templates(session, owner, [], templates)
            self.log(session, "person_added", owner, {"name": person.name, **_summary(templates)}, note)
        return person

    def update_person(self, person: Person, *, note: str | None = None) -> Person:
        """Store an edited record, unless somebody else has changed it since it was read."""
        with self.session(write=True) as session:
            owner, stored = session.owner(person.id), self.person(person.id)
            assert stored is not None
            self._leave_to_host(lease.ITEM + person.id)
            if stored.revision != person.revision:
                raise ConflictError(f"{stored.name} was changed by somebody else meanwhile; read the record again")
            person = person.replace(revision=stored.revision + 1)
            before, after = stored.to_json(), person.to_json()
            edits = {field: [before[field], after[field]] for field in after if before[field] != after[field]}
            del edits["revision"]
            if person.pin_hash != stored.pin_hash:
                edits["has_pin"] = [before["has_pin"], after["has_pin"]]
            if not edits:
                return stored
            self._revoking()
            self.write_person(session, owner, person)
            if person.withdrew_consent:
                self._drop_templates(session, owner, self._looks(session, owner))
            action = "person_updated"
            if "suspended" in edits:
                action = "person_suspended" if person.suspended else "person_reinstated"
            self.log(session, action, owner, {"name": person.name, "changes": edits}, note)
        return person

    def update_people(
        self, people: Sequence[Person], *, note: str | None = None, take_cards: bool = False
    ) -> list[Person]:
        """All or nothing, so they may swap cards. With `take_cards`, whoever else holds one of theirs loses it."""
        with self.session(write=True) as session:
            moved = [(one.id,) for one in people if (stored := self.person(one.id)) and stored.card != one.card]
            session.sql.executemany("UPDATE people SET card_tag = NULL WHERE id = ?", moved)
            for person in people:
                holder = self.person_by_card(person.card) if take_cards and person.card else None
                if holder and holder.id != person.id:
                    self.update_person(holder.replace(card=None), note=note)
            return [self.update_person(person, note=note) for person in people]

    def add_templates(self, person_id: str, templates: Sequence[Template], *, note: str | None = None) -> None:
        with self.session(write=True) as session:
            owner = session.owner(person_id)
            self._leave_to_host(lease.ITEM + person_id)
            self._write_templates(session, owner, self._template_list(session, owner), templates)
            self.log(session, "templates_added", owner, _summary(templates), note)

    def add_look(self, person_id: str, look: Template, lifetime: timedelta = LOOK_LIFETIME) -> Template:
        """Keep a face that this door has learned, in place of their oldest if they have MAX_LOOKS.

        The caller has made sure that it is theirs, by their enrolled photos. It never leaves this gallery's door.
        """
        look = replace(look, origin="learned", expires_at=look.created_at + lifetime, crop=None, source_digest=None)
        with self.session(write=True) as session:
            owner, person = session.owner(person_id), self.person(person_id)
            looks = self._looks(session, owner)
            if person is None or person.withdrew_consent or len(looks) == len(self._template_list(session, owner)):
                raise GalleryError("a look is learned only of somebody who consents and has an enrolled photo")
            self._drop_templates(session, owner, looks[: max(len(looks) + 1 - MAX_LOOKS, 0)])
            self._write_templates(session, owner, self._template_list(session, owner), [look])
            self.log(session, "look_learned", owner, _summary([look]))
        return look

    def remove_template(self, template_id: str, *, note: str | None = None) -> None:
        """An enrolled photo takes the person's learned looks with it, since they may have been learned from it."""
        with self.session(write=True) as session:
            query = "SELECT people.id FROM templates JOIN people USING (slot) WHERE templates.id = ?"
            row = session.sql.execute(query, (template_id,)).fetchone() if template_id.isascii() else None
            if row is None:
                raise GalleryError(f"no template has the id {template_id[:64]!r}")
            owner, removed = session.owner(row[0]), [template_id]
            if template_id not in (looks := self._looks(session, owner)):
                self._leave_to_host(lease.ITEM + owner.id)
                removed += looks
                with suppress(DamagedError):
                    self.revoke(self._revocation_name(owner.id, self.templates([template_id])[template_id]))
            self._drop_templates(session, owner, removed)
            self.log(session, "template_removed", owner, {"templates": removed}, note)

    def drop_revoked_templates(self) -> None:
        """After a restore: the photos that were removed since, and with them every learned look."""
        with self.session(write=True) as session:
            any_revoked = self.database.read("SELECT 1 FROM revoked WHERE name LIKE 'template %' LIMIT 1")
            for (person_id,) in self.database.read("SELECT id FROM people WHERE record IS NOT NULL"):
                owner = session.owner(person_id)
                templates = self.templates_of(person_id) if any_revoked else []
                gone = [one.id for one in templates if self.is_revoked(self._revocation_name(person_id, one))]
                self._drop_templates(session, owner, gone + self._looks(session, owner))

    def erase(self, person_id: str, *, reason: str = "removed", for_good: bool = True) -> None:
        """Destroy the person's key and all under it. `reason` outlives them in the log, so it names nobody.

        Unless `for_good`, the id may be added again, as when a fleet's door stops admitting somebody for a while.
        """
        with self.session(write=True) as session:
            query = "SELECT slot FROM people WHERE id = ? AND record IS NOT NULL"  # no key: a damaged record can go
            row = session.sql.execute(query, (person_id,)).fetchone() if person_id.isascii() else None
            if row is None:
                raise UnknownPersonError(person_id)
            self._leave_to_host(lease.ITEM + person_id)
            self._revoking(_size_of_templates(session, row[0]))
            with suppress(DamagedError):
                if self.is_fleet_host and (person := self.person(person_id)):
                    for tag in self._name_tags(person):
                        self.set_state(_ERASED_NAME + tag, encode(utc_now()))
            session.sql.execute("UPDATE keys SET wrapped = ? WHERE slot = ?", (bytes(WRAPPED_KEY_BYTES), row[0]))
            for table in ("templates", "sketches", "state"):
                session.sql.execute(f"DELETE FROM {table} WHERE slot = ?", row)
            session.sql.execute(
                "REPLACE INTO people (slot, id, changed, erased) VALUES (?, ?, ?, ?)",
                (row[0], person_id, session.next_revision(), for_good),
            )
            session.mark_deletion()
            self.log(session, "person_erased", person_id, {"reason": reason})

    def erased_namesake(self, person: Person, since: datetime) -> bool:
        """Whether a fleet's host has since erased somebody with this name, external id or card."""
        times = filter(None, (self.state(_ERASED_NAME + tag) for tag in self._name_tags(person)))
        return any(decode(time, type=datetime) >= since for time in times)

    def forget_erased_names(self, before: datetime) -> None:
        """Their keyed hashes are kept only until the requests that were waiting have been compared with them."""
        for tag, time in self.states(_ERASED_NAME).items():
            if decode(time, type=datetime) < before:
                self.delete_states(_ERASED_NAME + tag)

    def due_for_purge(self, now: datetime | None = None) -> list[Person]:
        now = now or utc_now()
        with self.session() as session:
            rows = session.sql.execute("SELECT id FROM people WHERE purge_day <= ?", (_day(now),)).fetchall()
            people = self._people_with([person_id for (person_id,) in rows])
        return [person for person in people if person.retain_until and person.retain_until <= now]

    def purge_due(self, now: datetime | None = None) -> list[str]:
        """Erase those whose retention has passed, and return their ids. Call it only while the clock is trusted.

        Learned looks that have expired go too.
        """
        self._expire_looks(now or utc_now())
        if not self.due_for_purge(now):  # the usual case takes no write lock
            self.finish_erasure(wait=False)
            self.reserve.refill()
            return []
        with self.mirroring():
            due = [person.id for person in self.due_for_purge(now)]
            for person_id in due:  # a fleet's host may have put the date back while this door was cut off
                self.erase(person_id, reason="retention_passed", for_good=not self.state(lease.ITEM + person_id))
        return due

    def put_schedule(self, schedule: Schedule) -> Schedule:
        """Add it, or replace the one of its name. A revision other than 0 must be the stored one."""
        with self.session(write=True) as session:
            self._leave_to_host(lease.STATE)
            stored = self._schedules_where("tag = ?", self._tag("schedule", schedule.name))
            revision = stored[0].revision if stored else 0
            if stored and schedule.revision not in (0, revision):
                raise ConflictError(f"the schedule {schedule.name!r} was changed by somebody else meanwhile")
            schedule = replace(schedule, revision=revision + 1)
            self._write_schedule(session, schedule, removed=False)
            windows = [str(window) for window in schedule.windows]
            facts = {"name": schedule.name, "zone": schedule.zone, "windows": windows, "groups": schedule.groups}
            self.log(session, "schedule_set", None, facts)
        return schedule

    def remove_schedule(self, name: str) -> None:
        with self.session(write=True) as session:
            self._leave_to_host(lease.STATE)
            if (schedule := self.schedule(name)) is None:
                raise GalleryError(f"there is no schedule called {name!r}")
            query = "SELECT count(*) FROM people WHERE schedule_tag = ?"
            if users := session.sql.execute(query, (self._tag("schedule", schedule.name),)).fetchone()[0]:
                raise ConflictError(f"the schedule {name!r} is in use (people: {users}); give them another first")
            if schedule.groups:  # their members would get in at all hours
                raise ConflictError(
                    f"the schedule {name!r} gives the hours of {schedule.groups[0]!r}; take it off first"
                )
            self._write_schedule(session, replace(schedule, windows=(), revision=schedule.revision + 1), removed=True)
            self.log(session, "schedule_removed", None, {"name": schedule.name})

    def set_holidays(self, holidays: Mapping[date, str]) -> None:
        """Replace the site's holidays: a name for each day."""
        if len(holidays) > MAX_HOLIDAYS:
            raise GalleryError(f"there can be at most {MAX_HOLIDAYS:,} holidays; remove the past ones")
        named = {day: clean_text(name, "a holiday's name") for day, name in holidays.items()}
        with self.session(write=True) as session:
            self._leave_to_host(lease.STATE)
            if named == (before := self.holidays()):
                return
            self._revoking()
            sealed = self._common.seal(encode(named), "the holidays")
            session.sql.execute("DELETE FROM holidays")
            session.sql.execute("INSERT INTO holidays VALUES (?, ?)", (session.next_revision(), sealed))
            added, removed = (sorted(map(str, days)) for days in (named.keys() - before, before.keys() - named))
            self.log(session, "holidays_set", None, {"added": added[:50], "removed": removed[:50]})

    def set_keep_crops(self, keep: bool) -> None:
        """Turning it off deletes the crops that were kept."""
        with self.session(write=True) as session:
            session.sql.execute("UPDATE gallery SET keep_crops = ?", (keep,))
            if not keep:
                session.sql.execute("UPDATE templates SET crop = NULL WHERE crop IS NOT NULL")
                session.mark_deletion()
            self.log(session, "keep_crops_set", None, {"keep_crops": keep})

    def save_sketches(self, space: str, sketches: Mapping[str, bytes] | Iterable[tuple[str, bytes]]) -> None:
        """Cache a sketch for each template id, in place of any other. Not a change: the revision stays."""
        pairs = dict(sketches)
        with self.session(write=True) as session:
            owners = session.sql.execute(f"SELECT t.id, t.slot, p.id, wrapped {TEMPLATES}", (json.dumps(list(pairs)),))
            rows = [
                (slot, name, Sealer(session.unwrap(who, wrapped)).seal(pairs[name], f"sketch {name} {space}"))
                for name, slot, who, wrapped in owners.fetchall()
            ]
            session.sql.executemany("REPLACE INTO sketches VALUES (?, ?, ?)", rows)

    def swap_templates(
        self,
        feature_space: str,
        templates: Iterable[tuple[str, Sequence[Template]]],
        *,
        expected_revision: int | None = None,
    ) -> None:
        """Move to another trunk, all or nothing: each person's id with all their new templates.

        Everybody who has templates must be named. The iterable may read this gallery as it goes. If the templates
        were made beforehand, pass the revision that they were made from.
        """
        with self.session(write=True) as session:
            self._leave_to_host(lease.STATE)
            if expected_revision not in (None, session.header.revision):
                raise ConflictError("the gallery changed while it was being re-embedded; run it again")
            waiting = {slot for (slot,) in session.sql.execute("SELECT DISTINCT slot FROM templates")}
            session.sql.execute("UPDATE gallery SET map_size = NULL")
            session.sql.execute("DELETE FROM sketches")
            for person_id, replacements in templates:
                owner = session.owner(person_id)
                waiting.discard(owner.slot)
                session.sql.execute("DELETE FROM templates WHERE slot = ?", (owner.slot,))
                self._write_templates(session, owner, [], replacements)
            if waiting:
                raise GalleryError(f"nothing was changed: {len(waiting)} people got no templates for the new trunk")
            session.sql.execute("UPDATE gallery SET feature_space = ?, generation = ?", (feature_space, new_id()))
            session.mark_deletion()
            self.log(session, "re_embedded", None, {"from": session.header.feature_space, "to": feature_space})
        if self._expected_space is not None:
            self._expected_space = feature_space
            self.finish_erasure()

    def _leave_to_host(self, mark: str) -> None:
        if not self._attribution.mirroring and self.state(mark):
            raise GalleryError(FROM_THE_FLEET)

    def write_person(self, session: Session, owner: Owner, person: Person) -> None:
        if person.schedule and self.schedule(person.schedule) is None:
            raise GalleryError(
                f"there is no schedule called {person.schedule!r}; see `facelatch gallery schedule`", field="schedule"
            )
        if person.card and (holder := self.person_by_card(person.card)) and holder.id != person.id:
            raise ConflictError(f"that card belongs to {holder.name} ({holder.id})", field="card")
        if person.external_id and (holder := self.person_by_external_id(person.external_id)) and holder.id != person.id:
            raise ConflictError(
                f"the external id {person.external_id!r} belongs to {holder.name} ({holder.id})", field="external_id"
            )
        session.sql.execute(
            "UPDATE people SET card_tag = ?, external_tag = ?, schedule_tag = ?, purge_day = ?, record = ?, "
            "changed = ? WHERE slot = ?",
            (
                *self.lookup_columns(person),
                owner.seal_record(person),
                session.next_revision(),
                owner.slot,
            ),
        )

    def lookup_columns(self, person: Person) -> tuple[bytes | None, bytes | None, bytes | None, int | None]:
        """What is stored beside the sealed record to find it by."""
        return (
            self._tag("card", person.card and card_value(person.card)),
            self._tag("external", person.external_id),
            self._tag("schedule", person.schedule),
            _day(person.retain_until) if person.retain_until else None,
        )

    def _write_templates(
        self, session: Session, owner: Owner, kept: list[tuple[str, int]], added: Sequence[Template]
    ) -> None:
        photos = sum(template.origin != "learned" for template in added)
        if photos and len(kept) - len(self._looks(session, owner)) + photos > MAX_TEMPLATES:
            raise GalleryError(f"a person can have at most {MAX_TEMPLATES} templates")
        sql, seal = session.sql, owner.sealer.seal
        for template in added:
            sql.execute("UPDATE gallery SET map_size = ? WHERE map_size IS NULL", (len(template.data),))
            if (size := sql.execute("SELECT map_size FROM gallery").fetchone()[0]) != len(template.data):
                raise GalleryError(f"this gallery's maps have {size} values, got one of {len(template.data)}")
            record = seal(encode(replace(template, crop=None)), f"template {template.id}")
            crop = seal(template.crop, f"crop {template.id}") if template.crop and session.header.keep_crops else None
            row = (template.id, owner.slot, record, crop, template.expires_at and _day(template.expires_at))
            if not sql.execute("INSERT OR IGNORE INTO templates VALUES (?, ?, ?, ?, ?)", row).rowcount:
                raise ConflictError(f"the template {template.id} is in the gallery already")
        listed = owner.seal_template_list(kept + [(template.id, template.pattern) for template in added])
        revision = session.next_revision()
        sql.execute("UPDATE people SET roster = ?, changed = ? WHERE slot = ?", (listed, revision, owner.slot))

    def _name_tags(self, person: Person) -> list[str]:
        return [tag.hex() for tag in (self._tag("name", person.name), *self.lookup_columns(person)[:2]) if tag]

    def _revocation_name(self, person_id: str, template: Template) -> str:
        """By its time and photo, which re-embedding keeps."""
        tag = self._tag("template", f"{person_id} {template.created_at.timestamp()} {template.source_digest}")
        return f"template {(tag or b'').hex()}"

    def _looks(self, session: Session, owner: Owner) -> list[str]:
        """The ids of their learned looks, oldest first."""
        query = "SELECT id FROM templates WHERE slot = ? AND expiry_day IS NOT NULL ORDER BY rowid"
        return [name for (name,) in session.sql.execute(query, (owner.slot,))]

    def _drop_templates(self, session: Session, owner: Owner, ids: Sequence[str]) -> None:
        if not ids:
            return
        self._revoking(_size_of_templates(session, owner.slot))
        rows = [(owner.slot, name) for name in ids]
        session.sql.executemany("DELETE FROM templates WHERE slot = ? AND id = ?", rows)
        session.sql.executemany("DELETE FROM sketches WHERE slot = ? AND template = ?", rows)
        kept = [entry for entry in self._template_list(session, owner) if entry[0] not in ids]
        self._write_templates(session, owner, kept, [])
        session.mark_deletion()

    def _expire_looks(self, now: datetime) -> None:
        query = "SELECT p.id, t.id FROM templates AS t JOIN people AS p USING (slot) WHERE expiry_day <= ?"
        if self.database.read(query, _day(now)):
            with self.session(write=True) as session:
                for person_id, name in self.database.read(query, _day(now)):
                    self._drop_templates(session, session.owner(person_id), [name])

    def _write_schedule(self, session: Session, schedule: Schedule, *, removed: bool) -> None:
        self._revoking()
        tag = self._tag("schedule", schedule.name)
        assert tag is not None
        record = self._common.seal(encode(replace(schedule, holidays=frozenset())), f"schedule {tag.hex()}")
        session.sql.execute(
            "REPLACE INTO schedules VALUES (?, ?, ?, ?)", (tag, session.next_revision(), removed, record)
        )


def _day(moment: datetime) -> int:
    return int(moment.timestamp() // 86_400)


def _size_of_templates(session: Session, slot: int) -> int:
    """Deleting them writes as much again to the write-ahead log, as zeros."""
    query = "SELECT total(length(record)) + total(length(crop)) FROM templates WHERE slot = ?"
    return 2 * int(session.sql.execute(query, (slot,)).fetchone()[0])


def _summary(templates: Sequence[Template]) -> dict[str, object]:
    return {
        "templates": [template.id for template in templates],
        "patterns": [template.pattern for template in templates],
    }
