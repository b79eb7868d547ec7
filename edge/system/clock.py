"""Says whether the wall clock may be trusted for admitting people, and for erasing. Durations never depend on it."""

import ctypes
import math
import sys
import time
from collections.abc import Iterable
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Literal, Protocol

Trust = Literal["checked", "always"]

RTC_FOLDER = Path("/sys/class/rtc")
SLACK_S = 60.0  # smaller disagreements cannot matter to a schedule written in minutes
EARLIEST = datetime(2025, 1, 1, tzinfo=timezone.utc)  # a board with no battery wakes long before this
LEAP_S = 7 * 86_400.0  # a machine that seems to have been off for longer needs a time server's word to erase
LONG_LEAP_S = 366 * 86_400.0  # and after this long, a time server's word to admit, and a person's to erase
_TIME_ERROR = 5  # what adjtimex(2) returns while the clock is not synchronised
_TIMEX_BYTES = 256  # room for `struct timex` on any architecture; all zeros is a query


class TimeSource(Protocol):
    def wall_s(self) -> float: ...

    def uptime_s(self) -> float: ...

    def synchronised(self) -> bool: ...

    def hardware_s(self) -> list[float]:
        """What each real-time clock chip reads."""


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


class KernelTime:
    def wall_s(self) -> float:
        return time.time()

    def uptime_s(self) -> float:
        # Unlike the monotonic clock, this one counts a suspend, which would otherwise look like a jump.
        return time.clock_gettime(time.CLOCK_BOOTTIME) if sys.platform == "linux" else time.monotonic()

    def synchronised(self) -> bool:
        if sys.platform != "linux":
            return False
        return 0 <= _libc().adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES)) < _TIME_ERROR

    def hardware_s(self) -> list[float]:
        readings = []
        for chip in RTC_FOLDER.glob("rtc*/since_epoch"):
            try:
                readings.append(float(chip.read_text()))
            except (OSError, ValueError):  # a chip that has lost power refuses to be read
                continue
        return readings


class Clock:
    """Two questions, since a wrong refusal can be undone and a wrong erasure cannot: `doubt` and `erasure_doubt`.

    `reached` is the last time that was believed before this start. Time that has passed since, while nothing was
    running to count it, is a leap. `not_before` is any later time that was seen, such as the last in the audit log.
    With `trust="always"`, admitting doubts only a date in the past.
    """

    def __init__(
        self,
        not_before: datetime | None = None,
        trust: Trust = "checked",
        source: TimeSource | None = None,
        reached: datetime | None = None,
    ) -> None:
        self._source, self._trust = source or KernelTime(), trust
        self._floor = max(moment for moment in (not_before, reached, EARLIEST) if moment)
        wall_s, uptime_s = self._source.wall_s(), self._source.uptime_s()
        self._offset_s = wall_s - uptime_s
        self._reached_offset_s = (reached.timestamp() if reached else wall_s) - uptime_s
        self._battery = any(abs(reading - wall_s) <= SLACK_S for reading in self._source.hardware_s())
        self._synchronised = False

    def now(self) -> datetime:
        return datetime.fromtimestamp(self._source.wall_s(), timezone.utc)

    def uptime_s(self) -> float:
        return self._source.uptime_s()

    def doubt(self) -> str | None:
        """Why dates and schedules cannot be judged, or None. Once right, it needs no network until it jumps."""
        jump = self._jump()
        if self._source.wall_s() < self._floor.timestamp() - SLACK_S:
            return f"the clock is behind {self._floor:%Y-%m-%d %H:%M} UTC, a time that has already passed"
        if self._trust == "always" or (self._synchronised and not jump):
            return None
        if not (jump or self._battery):
            return "neither a time server nor a battery-backed clock has set the time since start-up"
        return jump or self._leap(LONG_LEAP_S)

    def erasure_doubt(self) -> str | None:
        """Why the clock may be ahead, or None. A clock chip is no witness here: it is set from the same clock."""
        return self._jump() or self._leap(LONG_LEAP_S if self._synchronised else LEAP_S)

    def reached(self) -> datetime:
        """The latest time that has surely come: erase only what was due by then.

        Under a doubt it goes on from the last time that was believed, so erasure is late and never early.
        """
        if self.erasure_doubt() is None:
            # A clock that is behind may be one that has lost its battery, unless a time server has set it.
            earliest_s = -math.inf if self._synchronised else self._reached_offset_s
            self._reached_offset_s = max(self._started_s(), earliest_s)
        return min(self._counted(), self.now())

    def confirm(self) -> None:
        """A person says that the date is right."""
        self._offset_s = self._reached_offset_s = self._started_s()
        self._floor = EARLIEST

    def _started_s(self) -> float:
        """When the machine started, by the clock as it is now. Only a jump changes it."""
        return self._source.wall_s() - self._source.uptime_s()

    def _counted(self) -> datetime:
        """The last time that was believed, and the running time since."""
        return datetime.fromtimestamp(self._reached_offset_s + self._source.uptime_s(), timezone.utc)

    def _jump(self) -> str | None:
        offset_s = self._started_s()
        if self._source.synchronised():
            self._offset_s, self._synchronised = offset_s, True
        if abs(jump_s := offset_s - self._offset_s) > SLACK_S:
            return f"the clock jumped by {jump_s:+,.0f} s, and no time server has confirmed it"
        return None

    def _leap(self, longest_s: float) -> str | None:
        if (leap_s := self._offset_s - self._reached_offset_s) > longest_s:
            return f"the clock has leapt {leap_s / 86_400:,.0f} days ahead of the last time that was believed"
        return None


def before_first_leap(history: Iterable[datetime]) -> datetime | None:
    """The latest of these times that the first one leads to by steps that are no leaps."""
    reached = None
    for moment in history:
        if reached is None or 0 < (moment - reached).total_seconds() <= LEAP_S:
            reached = moment
    return reached
