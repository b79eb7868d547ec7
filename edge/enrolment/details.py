"""What an applicant's details do to a stored record: all of them, or only those that restrict access."""

from contextlib import suppress
from datetime import datetime, timedelta

from edge.enrolment.records import Applicant, RefusedError
from edge.errors import GalleryError
from edge.gallery.cards import card_value
from edge.gallery.editor import Edit
from edge.gallery.records import Person, utc_now

BY_LIST = "staff list: "  # how the reason for a list's suspensions begins. A list ends no others.
_SHOWN = (
    "name",
    "external_id",
    "card",
    "groups",
    "valid_from",
    "valid_until",
    "schedule",
    "retain_until",
    "without_face",
)


def draft_person(applicant: Applicant) -> Person:
    try:
        return Person(name=applicant.name, external_id=applicant.external_id, **applicant.details)
    except GalleryError as error:
        raise RefusedError("invalid", str(error)) from None


def differences(applicant: Applicant, draft: Person, stored: Person) -> dict[str, object]:
    """The fields that the applicant would change. Consent that is on record, and a suspension, are never among them."""
    fields = {*applicant.details, *(["name", "external_id"] if draft.external_id else [])} - {"suspended"}
    if stored.consent:
        fields.discard("consent")
    if same_card(draft.card, stored.card):
        fields.discard("card")
    if set(draft.groups) == set(stored.groups):
        fields.discard("groups")
    return {field: getattr(draft, field) for field in sorted(fields) if getattr(draft, field) != getattr(stored, field)}


def same_card(first: str | None, second: str | None) -> bool:
    try:
        return first == second or bool(first and second and card_value(first) == card_value(second))
    except GalleryError:
        return False


def restricted(person: Person, applicant: Applicant, *, update: bool) -> Person:
    """Their record with whatever in a staff list's row takes access away, and nothing else of it.

    Without `update`, an administrator's own end date stays, unless the row's has passed.
    """
    row, details, now = applicant.row, applicant.details, utc_now()
    if row is None:
        return person
    if row.refuses_consent and not person.withdrew_consent:
        person = Edit(
            withdraw_consent=True, without_face=person.without_face if "without_face" in details else None
        ).applied_to(person)
    if row.inactive:
        person = suspended(person, row.inactive)
    end = details.get("valid_until")
    if end and (person.valid_until is None or (end < person.valid_until and (update or end <= now))):
        start = person.valid_from if person.valid_from and person.valid_from < end else None
        person = person.replace(valid_until=end, valid_from=start)
    if not update:
        return person
    start = details.get("valid_from")
    if start and start > max(now, person.valid_from or now):
        with suppress(GalleryError):  # their access ends before that
            person = person.replace(valid_from=start)
    if "card" in details and not same_card(details["card"], person.card):
        person = person.replace(card=None)
    if "without_face" in details and details["without_face"] is None:
        person = person.replace(without_face=None)
    return person


def is_back(person: Person, applicant: Applicant) -> bool:
    """Whether a list suspended them, and this row says that they are active again."""
    says_active = applicant.row is not None and applicant.row.says_active and not applicant.has_left
    return says_active and (person.suspension or "").startswith(BY_LIST)


def without_groups(person: Person, applicant: Applicant, with_hours: set[str]) -> Person:
    """Less the groups that the row leaves out. One that limits their hours stays, as leaving it would widen them."""
    listed = {*applicant.details.get("groups", person.groups), *with_hours}
    return person.replace(groups=[group for group in person.groups if group in listed])


def suspended(person: Person, why: str) -> Person:
    return person if person.suspended else person.replace(suspended=True, suspension=BY_LIST + why)


def describe_changes(old: Person, new: Person) -> tuple[str, ...]:
    changes = [
        f"{field.replace('_', ' ')}: {_text(old, field)} -> {_text(new, field)}"
        for field in _SHOWN
        if getattr(old, field) != getattr(new, field)
    ]
    if new.consent != old.consent:
        changes.append("consent withdrawn" if new.withdrew_consent else "consent recorded")
    if new.suspended != old.suspended:
        changes.append(f"suspended: {(new.suspension or '').removeprefix(BY_LIST)}" if new.suspended else "reinstated")
    return tuple(changes)


def _text(person: Person, field: str) -> str:
    value = getattr(person, field)
    if isinstance(value, datetime):
        local = value.astimezone()
        if local.hour or local.minute:
            return f"{local:%Y-%m-%d %H:%M}"
        return f"{local - timedelta(days=field != 'valid_from'):%Y-%m-%d}"  # the last day, as it was written
    return (", ".join(value) if isinstance(value, tuple) else value) or "none"
