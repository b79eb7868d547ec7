"""Says whether the wall clock may decide validity dates, schedules and purges. Durations never depend on it."""

import ctypes
import sys
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal, Protocol

Trust = Literal["checked", "always"]

RTC_FOLDER = Path("/sys/class/rtc")
SLACK_S = 60.0  # smaller disagreements cannot matter to a schedule written in minutes
EARLIEST = datetime(2025, 1, 1, tzinfo=timezone.utc)  # a board with no battery wakes long before this
_TIME_ERROR = 5  # what adjtimex(2) returns while the clock is not synchronised
_TIMEX_BYTES = 256  # room for `struct timex` on any architecture; all zeros is a query


class TimeSource(Protocol):
    def wall_s(self) -> float: ...

    def uptime_s(self) -> float: ...

    def synchronised(self) -> bool: ...

    def hardware_s(self) -> list[float]:
        """What each real-time clock chip reads."""


class KernelTime:
    def wall_s(self) -> float:
        return time.time()

    def uptime_s(self) -> float:
        # Unlike the monotonic clock, this one counts a suspend, which would otherwise look like a jump.
        return time.clock_gettime(time.CLOCK_BOOTTIME) if sys.platform == "linux" else time.monotonic()

    def synchronised(self) -> bool:
        if sys.platform != "linux":
            return False
        return 0 <= ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES)) < _TIME_ERROR

    def hardware_s(self) -> list[float]:
        readings = []
        for chip in RTC_FOLDER.glob("rtc*/since_epoch"):
            try:
                readings.append(float(chip.read_text()))
            except (OSError, ValueError):  # a chip that has lost power refuses to be read
                continue
        return readings


class Clock:
    """`not_before` is the last time in the audit log. With `trust="always"`, only a date in the past is doubted."""

    def __init__(
        self, not_before: datetime | None = None, trust: Trust = "checked", source: TimeSource | None = None
    ) -> None:
        self._source = source or KernelTime()
        self._floor = max(not_before or EARLIEST, EARLIEST)
        self._trust = trust
        self._offset_s = self._source.wall_s() - self._source.uptime_s()
        wall_s = self._source.wall_s()
        self._vouched = any(abs(reading - wall_s) <= SLACK_S for reading in self._source.hardware_s())

    def now(self) -> datetime:
        return datetime.fromtimestamp(self._source.wall_s(), timezone.utc)

    def uptime_s(self) -> float:
        return self._source.uptime_s()

    def doubt(self) -> str | None:
        """Why the time cannot be trusted, or None. Once right, it stays trusted without a network until it jumps."""
        wall_s = self._source.wall_s()
        if wall_s < self._floor.timestamp() - SLACK_S:
            return f"the clock is behind {self._floor:%Y-%m-%d %H:%M} UTC, a time that has already passed"
        offset_s = wall_s - self._source.uptime_s()
        if self._trust == "always" or self._source.synchronised():
            self._offset_s, self._vouched = offset_s, True
        if abs(jump_s := offset_s - self._offset_s) > SLACK_S:
            return f"the clock jumped by {jump_s:+,.0f} s, and no time server has confirmed it"
        if not self._vouched:
            return "neither a time server nor a battery-backed clock has set the time since start-up"
        return None
