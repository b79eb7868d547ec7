"""Why a recognised person may not enter."""

from datetime import datetime
from enum import Enum

from edge.gallery.records import Person
from edge.gallery.schedules import Schedule


class Barred(str, Enum):
    SUSPENDED = "suspended"
    CONSENT_WITHDRAWN = "consent_withdrawn"
    CLOCK_UNTRUSTED = "clock_untrusted"
    RETENTION_PASSED = "retention_passed"
    NOT_YET_VALID = "not_yet_valid"
    EXPIRED = "expired"
    OUTSIDE_SCHEDULE = "outside_schedule"


def why_barred(person: Person, schedule: Schedule | None, at: datetime, *, clock_trusted: bool = True) -> Barred | None:
    """None if they may enter. `schedule` is the one that the person names; a missing one admits nobody."""
    if person.suspended:
        return Barred.SUSPENDED
    if person.consent and person.consent.withdrawn_at:
        return Barred.CONSENT_WITHDRAWN
    if not clock_trusted and (person.valid_from or person.valid_until or person.schedule or person.retain_until):
        return Barred.CLOCK_UNTRUSTED
    if person.retain_until and at >= person.retain_until:
        return Barred.RETENTION_PASSED
    if person.valid_from and at < person.valid_from:
        return Barred.NOT_YET_VALID
    if person.valid_until and at >= person.valid_until:
        return Barred.EXPIRED
    if person.schedule and not (schedule and schedule.name == person.schedule and schedule.covers(at)):
        return Barred.OUTSIDE_SCHEDULE
    return None
