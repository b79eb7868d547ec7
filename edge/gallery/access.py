"""The one answer to "may they enter here, now?", from the record, the clock, the door's mode and the fleet's state."""

from collections.abc import Callable, Sequence
from datetime import datetime
from enum import Enum
from typing import TYPE_CHECKING

from edge.gallery import lease
from edge.gallery.lease_watch import LeaseWatch
from edge.gallery.lockdown import is_locked_down
from edge.gallery.records import Person
from edge.gallery.schedules import Schedule, hours_of
from edge.gallery.timekeeping import GalleryClock

if TYPE_CHECKING:
    from edge.gallery.reader import GalleryReader


class Barred(str, Enum):
    SUSPENDED = "suspended"
    CONSENT_WITHDRAWN = "consent_withdrawn"
    CLOCK_UNTRUSTED = "clock_untrusted"
    RETENTION_PASSED = "retention_passed"
    NOT_YET_VALID = "not_yet_valid"
    EXPIRED = "expired"
    OUTSIDE_SCHEDULE = "outside_schedule"
    DOOR_REVOKED = "door_revoked"
    ROSTER_STALE = "roster_stale"
    AWAITING_APPROVAL = "awaiting_approval"
    LOCKDOWN = "lockdown"


class AccessCheck:
    """Keep one for as long as the gallery is open. Every answer is up to date, and threads may share it.

    Only the terminal gives `clock` and `locked_down`. Everybody else learns both through the gallery.
    """

    def __init__(
        self,
        gallery: "GalleryReader",
        clock: GalleryClock | None = None,
        locked_down: Callable[[], bool] | None = None,
    ) -> None:
        self._gallery, self.clock = gallery, clock or GalleryClock(gallery)
        self._locked_down = locked_down or (lambda: is_locked_down(gallery.folder))
        self.lease = LeaseWatch(gallery, self.clock)

    def why_barred(self, person: Person, *, by_face: bool = True) -> Barred | None:
        """None if they may enter. Consent is to the use of a face, so it does not bear on a card alone."""
        return self.why_each_barred([person], by_face=by_face)[0]

    def why_each_barred(self, people: Sequence[Person], *, by_face: bool | None = None) -> list[Barred | None]:
        """The same for a list, with the door's own state read once. By default, by any way in that each one has."""
        schedules = self._gallery.schedules() if any(one.schedule or one.groups for one in people) else []
        timed = schedules or any(
            one.schedule or one.valid_from or one.valid_until or one.retain_until for one in people
        )
        now, trusted = self.clock.now(), bool(timed) and self.clock.doubt() is None
        held = lease.read(self._gallery)
        by_lease = held and self.lease.obstacle(held)
        by_mode = Barred.LOCKDOWN if self._locked_down() else None

        def answer(person: Person) -> Barred | None:
            if person.suspended:
                return Barred.SUSPENDED
            if person.withdrew_consent and (not person.without_face if by_face is None else by_face):
                return Barred.CONSENT_WITHDRAWN
            hours = hours_of(person, schedules)
            if trusted and (by_time := _by_time(person, hours, now)):
                return by_time
            if not trusted and self._needs_clock(person, hours):
                return Barred.CLOCK_UNTRUSTED
            if by_lease:
                return Barred(by_lease)
            if held and not self._gallery.state(lease.ITEM + person.id):
                return Barred.AWAITING_APPROVAL
            return by_mode

        return [answer(person) for person in people]

    def _needs_clock(self, person: Person, hours: list[Schedule] | None) -> bool:
        yet_to_start = person.valid_from and not self.clock.passed(person.valid_from)
        return bool(yet_to_start or person.valid_until or person.retain_until or hours is not None)


def _by_time(person: Person, hours: list[Schedule] | None, at: datetime) -> Barred | None:
    if person.retain_until and at >= person.retain_until:
        return Barred.RETENTION_PASSED
    if person.valid_from and at < person.valid_from:
        return Barred.NOT_YET_VALID
    if person.valid_until and at >= person.valid_until:
        return Barred.EXPIRED
    if hours is not None and not any(schedule.covers(at) for schedule in hours):
        return Barred.OUTSIDE_SCHEDULE
    return None
