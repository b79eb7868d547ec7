"""Named weekly schedules, read on the wall clock of their own time zone."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from msgspec.structs import force_setattr

from edge.errors import GalleryError, about
from edge.gallery.records import MAX_GROUPS, Person, clean_text

DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
MAX_WINDOWS = 100
MAX_HOLIDAYS = 2000
_DAY_MINUTES = 24 * 60
_WINDOW = re.compile(r"([a-z, -]+) ([0-9]{1,2}):([0-5][0-9]) ?- ?([0-9]{1,2}):([0-5][0-9])")


class Window(msgspec.Struct, frozen=True):
    days: tuple[int, ...]  # those on which it starts; Monday is 0
    start: int  # minutes after midnight
    end: int  # not included; before `start`, it is on the next day
    holidays: bool = False  # it starts on holidays too, as one for all seven days always does

    def __post_init__(self) -> None:
        if not (self.days or self.holidays) or not set(self.days) <= set(range(7)):
            raise GalleryError("a window's days are 0 (Monday) to 6")
        if not (0 <= self.start < _DAY_MINUTES and 0 <= self.end <= _DAY_MINUTES) or self.start == self.end:
            raise GalleryError("a window runs between two different times of day; a whole day is 00:00-24:00")

    @classmethod
    def parse(cls, text: str) -> "Window":
        """Read `mon-fri 08:00-18:00`, `sat,sun,hol 22:00-06:00` or `daily 00:00-24:00`."""
        match = _WINDOW.fullmatch(clean_text(text, "a window").lower().replace("daily", "mon-sun"))
        spans = [span.split("-") for span in match[1].replace(" ", "").split(",")] if match else []
        holidays, spans = ["hol"] in spans, [span for span in spans if span != ["hol"]]
        if match is None or any(len(span) > 2 or not set(span) <= set(DAYS) for span in spans):
            raise GalleryError(f"{text!r} is not a window such as 'mon-fri 08:00-18:00' or 'sat,sun 22:00-06:00'")
        days: set[int] = set()
        for span in spans:
            first, last = DAYS.index(span[0]), DAYS.index(span[-1])
            days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
        start, end = int(match[2]) * 60 + int(match[3]), int(match[4]) * 60 + int(match[5])
        return cls(tuple(sorted(days)), start, end, holidays)

    def covers(self, day: date, minute: int, holidays: frozenset[date]) -> bool:
        def starts_on(day: date) -> bool:
            return (self.holidays or len(self.days) == len(DAYS)) if day in holidays else day.weekday() in self.days

        if self.start < self.end:
            return starts_on(day) and self.start <= minute < self.end
        return (starts_on(day) and minute >= self.start) or (starts_on(day - timedelta(1)) and minute < self.end)

    def __str__(self) -> str:
        start, end = ("{:02}:{:02}".format(*divmod(minute, 60)) for minute in (self.start, self.end))
        return f"{','.join([DAYS[day] for day in self.days] + ['hol'] * self.holidays)} {start}-{end}"


class Schedule(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    zone: str  # an IANA name, such as Europe/Madrid
    windows: tuple[Window, ...]
    groups: tuple[str, ...] = ()  # whose members have these hours, unless they have a schedule of their own
    holidays: frozenset[date] = frozenset()  # the site's: the gallery fills them in
    revision: int = 0

    def __post_init__(self) -> None:
        with about("name"):
            force_setattr(self, "name", clean_text(self.name, "a schedule's name"))
        with about("groups"):
            force_setattr(self, "groups", tuple(dict.fromkeys(clean_text(group, "a group") for group in self.groups)))
            if len(self.groups) > MAX_GROUPS:
                raise GalleryError(f"a schedule has at most {MAX_GROUPS} groups")
        force_setattr(self, "windows", tuple(self.windows))
        if len(self.windows) > MAX_WINDOWS:
            raise GalleryError(
                f"a schedule has at most {MAX_WINDOWS} windows, got {len(self.windows)}", field="windows"
            )
        try:
            ZoneInfo(self.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise GalleryError(
                f"{self.zone[:60]!r} is not a time zone such as Europe/Madrid or UTC", field="zone"
            ) from None

    def covers(self, moment: datetime) -> bool:
        if moment.utcoffset() is None:
            raise ValueError("expected a time with a zone")
        local = moment.astimezone(ZoneInfo(self.zone))
        return any(
            window.covers(local.date(), local.hour * 60 + local.minute, self.holidays) for window in self.windows
        )


def hours_of(person: Person, schedules: Iterable[Schedule]) -> list[Schedule] | None:
    """They may enter while any of these covers the time. None is at all hours; a schedule that is missing, never."""
    if person.schedule:
        return [schedule for schedule in schedules if schedule.name == person.schedule]
    return [schedule for schedule in schedules if any(group in person.groups for group in schedule.groups)] or None
