"""Named weekly schedules, read on the wall clock of their own time zone."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from msgspec.structs import force_setattr

from edge.errors import GalleryError
from edge.gallery.records import clean_text

DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
MAX_WINDOWS = 100
_DAY_MINUTES = 24 * 60
_WINDOW = re.compile(r"([a-z, -]+) ([0-9]{1,2}):([0-5][0-9]) ?- ?([0-9]{1,2}):([0-5][0-9])")


class Window(msgspec.Struct, frozen=True):
    days: tuple[int, ...]  # those on which it starts; Monday is 0
    start: int  # minutes after midnight
    end: int  # not included; before `start`, it is on the next day

    def __post_init__(self) -> None:
        if not self.days or not set(self.days) <= set(range(7)):
            raise GalleryError("a window's days are 0 (Monday) to 6")
        if not (0 <= self.start < _DAY_MINUTES and 0 <= self.end <= _DAY_MINUTES) or self.start == self.end:
            raise GalleryError("a window runs between two different times of day; a whole day is 00:00-24:00")

    @classmethod
    def parse(cls, text: str) -> "Window":
        """Read `mon-fri 08:00-18:00`, `sat,sun 22:00-06:00` or `daily 00:00-24:00`."""
        match = _WINDOW.fullmatch(clean_text(text, "a window").lower().replace("daily", "mon-sun"))
        spans = [span.split("-") for span in match[1].replace(" ", "").split(",")] if match else []
        if match is None or any(len(span) > 2 or not set(span) <= set(DAYS) for span in spans):
            raise GalleryError(f"{text!r} is not a window such as 'mon-fri 08:00-18:00' or 'sat,sun 22:00-06:00'")
        days: set[int] = set()
        for span in spans:
            first, last = DAYS.index(span[0]), DAYS.index(span[-1])
            days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
        return cls(tuple(sorted(days)), int(match[2]) * 60 + int(match[3]), int(match[4]) * 60 + int(match[5]))

    def covers(self, day: int, minute: int) -> bool:
        if self.start < self.end:
            return day in self.days and self.start <= minute < self.end
        return (day in self.days and minute >= self.start) or ((day - 1) % 7 in self.days and minute < self.end)

    def __str__(self) -> str:
        start, end = ("{:02}:{:02}".format(*divmod(minute, 60)) for minute in (self.start, self.end))
        return f"{','.join(DAYS[day] for day in self.days)} {start}-{end}"


class Schedule(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    zone: str  # an IANA name, such as Europe/Madrid
    windows: tuple[Window, ...]
    revision: int = 0

    def __post_init__(self) -> None:
        force_setattr(self, "name", clean_text(self.name, "a schedule's name"))
        force_setattr(self, "windows", tuple(self.windows))
        if len(self.windows) > MAX_WINDOWS:
            raise GalleryError(f"a schedule has at most {MAX_WINDOWS} windows, got {len(self.windows)}")
        try:
            ZoneInfo(self.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise GalleryError(f"{self.zone[:60]!r} is not a time zone such as Europe/Madrid or UTC") from None

    def covers(self, moment: datetime) -> bool:
        if moment.utcoffset() is None:
            raise ValueError("expected a time with a zone")
        local = moment.astimezone(ZoneInfo(self.zone))
        return any(window.covers(local.weekday(), local.hour * 60 + local.minute) for window in self.windows)
