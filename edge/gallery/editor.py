"""The one way to change a person, for the commands, imports, the console, approvals and the fleet.

A refused change changes nothing. A name is never an identity. A change that would shut out many people needs
confirming.
"""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from edge.errors import ConfirmationError, GalleryError, about
from edge.gallery.pins import hash_pin
from edge.gallery.records import Consent, Person, Template, WithoutFace, clean_text, parse_moment, utc_now
from edge.gallery.schedules import Schedule
from edge.gallery.store import ConflictError, Gallery
from edge.gallery.vault import UnknownPersonError

MOST_SHUT_OUT = 0.1  # of the people who have access, by one change that nobody confirmed

Text = str | UnsetType | None
Moment = datetime | Text


class Edit(msgspec.Struct, frozen=True, kw_only=True):
    """Changes to a person. What is left out stays, and None or an empty text clears a field.

    A date may be given as text, in this machine's zone unless it names one. A bare last day is included.
    """

    name: str | UnsetType = UNSET
    external_id: Text = UNSET
    card: Text = UNSET
    groups: Sequence[str] | UnsetType = UNSET
    add_groups: Sequence[str] = ()
    remove_groups: Sequence[str] = ()
    valid_from: Moment = UNSET
    valid_until: Moment = UNSET
    retain_until: Moment = UNSET
    schedule: Text = UNSET
    long_unlock: bool | UnsetType = UNSET
    suspended: bool | UnsetType = UNSET
    without_face: WithoutFace | UnsetType | None = UNSET
    pin: Text = UNSET
    consent_given: Moment = UNSET  # another date than the one on record is a new consent
    consent_reference: Text = UNSET
    withdraw_consent: bool = False

    def __repr__(self) -> str:
        return "Edit(...)"  # the PIN stays out of logs and tracebacks

    def details(self) -> dict[str, Any]:
        """The fields of `Person` that this sets for a newcomer, less name and id: an `Applicant`'s details."""
        blank = Person(name="newcomer")
        fields = msgspec.structs.asdict(self.applied_to(blank))
        del fields["name"], fields["external_id"]
        return {field: value for field, value in fields.items() if value != getattr(blank, field)}

    def applied_to(self, person: Person) -> Person:
        """The record as it would be. Nothing is stored."""
        changes: dict[str, object] = {}
        for field in ("name", "long_unlock", "suspended", "external_id", "card", "schedule", "without_face"):
            if (value := getattr(self, field)) is not UNSET:
                changes[field] = (value.strip() or None) if isinstance(value, str) and field != "name" else value
        for field in ("valid_from", "valid_until", "retain_until"):
            if getattr(self, field) is not UNSET:
                changes[field] = self._moment(field, end=field != "valid_from")
        if self.pin is not UNSET:
            with about("pin"):
                changes["pin_hash"] = hash_pin(self.pin) if self.pin else None
        if self.withdraw_consent:  # it shuts them out at once, unless a card is allowed in the same breath
            changes.setdefault("without_face", None)
        if self.suspended is not UNSET:  # it is now an administrator's, which no staff list ends
            changes["suspension"] = None
        with about("groups"):
            leaving = {clean_text(group, "a group") for group in self.remove_groups}
        groups = person.groups if self.groups is UNSET else self.groups
        groups = (*(group for group in groups if group not in leaving), *self.add_groups)
        edited = person.replace(**changes, groups=groups, consent=self._consent(person))
        if edited.retain_until != person.retain_until and edited.retain_until and edited.retain_until <= utc_now():
            raise GalleryError(
                "that retention date has passed; to erase somebody now, remove them", field="retain_until"
            )
        if edited.without_face and not edited.card and self.without_face:
            raise GalleryError("they need a card to enter without their face", field="card")
        if edited.without_face == "card_and_pin" and not edited.pin_hash and self.without_face:
            raise GalleryError("they need a PIN to enter by card and PIN", field="pin")
        return edited

    def _moment(self, field: str, *, end: bool = False) -> datetime | None:
        value = getattr(self, field)
        with about(field):
            return (
                (parse_moment(value, end=end) if value.strip() else None) if isinstance(value, str) else value or None
            )

    def _consent(self, person: Person) -> Consent | None:
        consent, given_at = person.consent, self._moment("consent_given")
        if given_at and not (consent and consent.given_at == given_at):
            # A correction of the date keeps the reference. A consent after a withdrawal has its own proof.
            reference = consent.reference if consent and not consent.withdrawn_at else None
            consent = Consent(given_at=given_at, reference=reference)
        if consent is None and self.consent_reference:
            raise GalleryError("no consent is on record; give its date with --consent-given", field="consent_given")
        if consent is None and not self.withdraw_consent:
            return None
        consent = consent or Consent(given_at=person.enrolled_at)
        with about("consent_reference"):
            return Consent(
                given_at=consent.given_at,
                reference=consent.reference if self.consent_reference is UNSET else self.consent_reference or None,
                withdrawn_at=consent.withdrawn_at or (utc_now() if self.withdraw_consent else None),
            )


class Editor:
    """`actor` and `note` go into the audit log. Without `confirmed`, a sweeping change raises ConfirmationError."""

    def __init__(
        self, gallery: Gallery, actor: str | None = None, note: str | None = None, *, confirmed: bool = False
    ) -> None:
        self.gallery, self._actor, self._note, self._confirmed = gallery, actor, note, confirmed

    def person(self, person_id: str) -> Person:
        if (person := self.gallery.person(person_id)) is None:
            raise UnknownPersonError(person_id)
        return person

    def store(self, person: Person, templates: Sequence[Template] = (), *, new: bool) -> Person:
        """A whole record, with more faces. It is for enrolment and approval, which have checked whose they are."""
        with self._transaction():
            if new:
                return self.gallery.add_person(person, templates)
            if templates:
                self.gallery.add_templates(person.id, templates)
            return self.gallery.update_person(person)

    def store_all(self, people: Sequence[Person]) -> list[Person]:
        """Edited records, all or nothing. They may swap cards."""
        with self._transaction():
            if len(people) > 1:
                self.check_sweep((self.person(person.id), person) for person in people)
            return self.gallery.update_people(people)

    def edit(self, person_id: str, edit: Edit, *, revision: int | None = None) -> Person:
        """With `revision`, it is refused if the record has changed since it was read."""
        with self._transaction():
            person = edit.applied_to(self.person(person_id))
            return self.gallery.update_person(person if revision is None else person.replace(revision=revision))

    def edit_many(self, person_ids: Iterable[str], edit: Edit) -> list[Person]:
        """All or nothing. Returns those who changed."""
        with self._transaction():
            people = [self.person(person_id) for person_id in dict.fromkeys(person_ids)]
            own = [field for field in ("name", "external_id", "card", "pin") if getattr(edit, field)]
            if own and len(people) > 1:
                raise GalleryError(f"each person has their own {own[0].replace('_', ' ')}", field=own[0])
            for group in edit.remove_groups:
                if not any(clean_text(group, "a group") in person.groups for person in people):
                    raise GalleryError(f"they are not in the group {group!r}", field="groups")
            return self.store_all([edited for person in people if (edited := edit.applied_to(person)) != person])

    def check_sweep(self, changes: Iterable[tuple[Person, Person]]) -> None:
        """Each change is a record before and after."""
        now = utc_now()
        by_group = self.gallery.is_fleet_host  # where groups decide which doors somebody may use
        if not self._confirmed and (losers := sum(_is_shut_out(old, new, now, by_group) for old, new in changes)):
            check_shut_out(losers, sum(person.has_access(now) for person in self.gallery.people()))

    def erase(self, person_id: str) -> None:
        with self._transaction():
            self.gallery.erase(person_id)

    def remove_template(self, template_id: str) -> None:
        with self._transaction():
            self.gallery.remove_template(template_id)

    def put_schedule(self, schedule: Schedule, *, new: bool = False) -> Schedule:
        """With `new`, a schedule of this name is never replaced."""
        with self._transaction():
            if new and self.gallery.schedule(schedule.name):
                raise ConflictError(f"there is a schedule called {schedule.name!r} already", field="name")
            return self.gallery.put_schedule(schedule)

    def _transaction(self) -> AbstractContextManager[None]:
        return self.gallery.transaction(actor=self._actor, note=self._note)


def check_shut_out(losers: int, active: int) -> None:
    if losers > MOST_SHUT_OUT * active:
        raise ConfirmationError(f"this would shut out {losers:,} of the {active:,} people who have access")


def _is_shut_out(old: Person, new: Person, now: datetime, by_group: bool) -> bool:
    postponed = new.valid_from and new.valid_from > max(old.valid_from or now, now)
    lost_card = old.without_face and not (new.card and new.without_face)
    lost_groups = by_group and old.groups and not set(old.groups) & set(new.groups)
    return old.has_access(now) and bool(not new.has_access(now) or postponed or lost_card or lost_groups)
