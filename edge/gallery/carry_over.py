"""Carries into a restored gallery whatever has taken access away since its backup was made."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from edge.errors import GalleryError
from edge.gallery.records import Person, utc_now
from edge.gallery.revocations import Evidence
from edge.gallery.store import ConflictError, Gallery
from edge.gallery.vault import Owner, Session

BY_RESTORE = "restore: "  # how the reason for its suspensions begins
UNREADABLE = "their latest record cannot be read, so their access may have been taken away since the backup"
IN_A_COPY = "they were changed or erased in a restored copy of this gallery"
UNKNOWN = "nothing here shows whether their access was taken away since the backup"


@dataclass
class Carried:
    erased_again: int = 0  # in the backup, but erased since
    restricted: list[Person] = field(default_factory=list)  # their terms have changed since, and stay so
    in_doubt: list[Person] = field(default_factory=list)  # suspended, and their `suspension` says why


class _Later(NamedTuple):
    person: Person
    foreign: bool


def carry_over(
    gallery: Gallery,
    sources: Sequence[Evidence],
    erased: set[str],
    *,
    occupied: bool = False,
    trust_backup: bool = False,
) -> Carried:
    """Whoever nothing speaks for is in doubt, unless `trust_backup`. `occupied` says that a gallery was here."""
    carried = Carried()
    with gallery.mirroring(), gallery.session(write=True) as session:
        for source in sources:
            for name in source.revoked:
                gallery.revoke(name)
        removed_schedules = _carry_schedules(gallery, session, sources)
        with_hours = {group for schedule in gallery.schedules() for group in schedule.groups}
        changed = []
        for person in list(gallery.people()):
            if person.id in erased:
                gallery.erase(person.id, reason="erased_since_backup")
                carried.erased_again += 1
                continue
            owner = session.owner(person.id)
            later, doubt = _later_records(owner, person, sources)
            new = person
            for record, foreign in later:
                before, new = new, _narrowed(new, record, with_hours)
                if foreign:
                    new = new.replace(retain_until=before.retain_until)
                    doubt = doubt or (IN_A_COPY if new != before else None)
            if all(foreign for _, foreign in later):
                lost = occupied and not any(source.lacks(person.id) for source in sources)
                doubt = doubt or (None if trust_backup else UNREADABLE if lost else UNKNOWN)
                if new.retain_until and new.retain_until <= utc_now():
                    doubt = f"the backup has them erased on {new.retain_until:%Y-%m-%d}, which may have been put off"
                    new = new.replace(retain_until=None)
            if doubt:
                new = suspended_by_restore(new, doubt)
                carried.in_doubt.append(new)
            elif new != person:
                carried.restricted.append(new)
            # The count of changes goes on rising, so that the next restore knows which record is the later.
            revision = max((record.revision for record, _ in later), default=0)
            if new != person or revision > person.revision:
                changed.append((owner, new, revision))
        _store(gallery, session, changed)
        gallery.drop_revoked_templates()
        for name in removed_schedules:
            with suppress(ConflictError):  # it has no hours left, so it admits nobody who still has it
                gallery.remove_schedule(name)
    return carried


def suspended_by_restore(person: Person, why: str) -> Person:
    """An earlier suspension is noted apart, so that `reinstate --after-restore` does not end it."""
    earlier = person.suspended and not (person.suspension or "").startswith(BY_RESTORE)
    return person.replace(suspended=True, suspension=f"{'also before a ' * earlier}{BY_RESTORE}{why}")


def _later_records(owner: Owner, person: Person, sources: Sequence[Evidence]) -> tuple[list[_Later], str | None]:
    """Those that are no older than the backup's, the latest last; and any reason to doubt them."""
    later, doubt = [], None
    for source in sources:
        erased, sealed = source.people.get(person.id, (False, None))
        if erased:
            doubt = IN_A_COPY
        with suppress(GalleryError):
            if sealed and (record := owner.open_record(sealed)):
                if source.is_present:
                    return [_Later(record, False)], None
                if record.revision >= person.revision:
                    later.append(_Later(record, source.is_foreign))
    later.sort(key=lambda record: (record.person.revision, not record.foreign))
    # A copy that has seen no more than the original adds nothing to it.
    latest_own = max((record.revision for record, foreign in later if not foreign), default=-1)
    own = [record for record in later if not record.foreign and record.person.revision == latest_own]
    return own + [record for record in later if record.foreign and record.person not in (r.person for r in own)], doubt


def _narrowed(old: Person, new: Person, with_hours: set[str]) -> Person:
    """The old record, with no access that the new one lacks."""
    start = max(filter(None, (old.valid_from, new.valid_from)), default=None)
    end = min(filter(None, (old.valid_until, new.valid_until)), default=None)
    if start and end and end <= start:
        start, end = new.valid_from, new.valid_until
    return old.replace(
        suspended=old.suspended or new.suspended,
        suspension=new.suspension if new.suspended else old.suspension,
        consent=new.consent if new.withdrew_consent else old.consent,
        card=new.card,
        groups=[group for group in new.groups if group in old.groups or group in with_hours],
        valid_from=start,
        valid_until=end,
        schedule=new.schedule,
        retain_until=new.retain_until,
        without_face=old.without_face and new.without_face,
        pin_hash=new.pin_hash,
    )


def _store(gallery: Gallery, session: Session, changed: list[tuple[Owner, Person, int]]) -> None:
    for index, (owner, person, revision) in enumerate(changed):
        if person.schedule and gallery.schedule(person.schedule) is None:  # it was lost with the gallery
            changed[index] = owner, suspended_by_restore(person.replace(schedule=None), UNREADABLE), revision
    gallery.update_people([person for _, person, _ in changed], note="carried over a restore", take_cards=True)
    for owner, _, revision in changed:
        if (stored := gallery.person(owner.id)) and stored.revision != revision and revision:
            gallery.write_person(session, owner, stored.replace(revision=revision))


def _carry_schedules(gallery: Gallery, session: Session, sources: Sequence[Evidence]) -> list[str]:
    """Schedules and holidays stay as they are now. Returns the names of those that were removed since."""
    removed: dict[str, bool] = {}
    revisions = {schedule.name: schedule.revision for schedule in gallery.schedules()}
    for source in sorted(sources, key=lambda source: (source.is_present, not source.is_foreign, source.revision)):
        for tag, is_removed, sealed in source.schedules:
            with suppress(GalleryError):
                schedule = gallery.open_schedule(tag, sealed)
                if source.is_present or schedule.revision > revisions.get(schedule.name, 0):
                    row = (tag, session.next_revision(), sealed)
                    session.sql.execute("REPLACE INTO schedules VALUES (?, ?, 0, ?)", row)
                    removed[schedule.name] = is_removed
        for sealed in source.holidays:
            with suppress(GalleryError):
                gallery.set_holidays(gallery.holidays() | gallery.open_holidays(sealed))
    return [name for name, is_removed in removed.items() if is_removed]
