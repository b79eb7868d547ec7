"""When the lock is released and what an opening means. No threads and no clock: the caller gives the time."""

import math
from collections.abc import Callable

from edge.terminal.doors.records import Grant, Mode
from edge.terminal.events import EventType

# A door pulled just as it relocks is seen by its contact a moment later, and was not forced.
OPENING_GRACE_S = 1.0
_NEVER = -math.inf


class DoorState:
    def __init__(
        self, report: Callable[[EventType, str, Grant | None], None], *, unlock_s: float, held_s: float
    ) -> None:
        self.mode: Mode = "normal"
        self.is_open: bool | None = None  # None: there is no contact
        self._report = report
        self._unlock_s = unlock_s
        self._held_s = held_s
        self._granted_until = _NEVER
        self._exit_until = _NEVER  # apart from grants, because lockdown does not end it
        self._may_open_until = _NEVER
        self._relock_on_close = False
        self._unused: list[tuple[float, Grant]] = []
        self._held_at = math.inf
        self._alarm = ""

    def unlocked(self, now: float) -> bool:
        return self.mode == "hold_open" or now < max(self._granted_until, self._exit_until)

    def grant(self, grant: Grant, now: float) -> None:
        if self.mode == "lockdown":
            self._report("undelivered", "lockdown", grant)
            return
        until = now + (grant.unlock_s or self._unlock_s)
        self._granted_until = max(self._granted_until, until)
        self._allow_opening(until)
        if self.is_open is False:
            self._unused.append((until + OPENING_GRACE_S, grant))

    def withdraw(self, grant: Grant) -> None:
        """The relay did not move in time, and must not move later for this grant."""
        self._granted_until = self._may_open_until = _NEVER
        self._unused = [entry for entry in self._unused if entry[1] is not grant]
        self._report("undelivered", "relay_failed", grant)

    def request_exit(self, now: float, *, unlock: bool) -> None:
        if unlock:
            self._exit_until = now + self._unlock_s
        self._allow_opening(now + self._unlock_s)
        self._report("exit", "unlocked" if unlock else "", None)

    def set_mode(self, mode: Mode, now: float) -> None:
        if self.mode == "hold_open" and mode != "hold_open":
            self._may_open_until = max(self._may_open_until, now + OPENING_GRACE_S)
            if self.is_open:
                self._held_at = now + self._held_s
        if mode == "lockdown" and self._granted_until > now:
            self._granted_until = _NEVER
            self._may_open_until = max(now, self._exit_until) + OPENING_GRACE_S
        self.mode = mode

    def set_contact(self, is_open: bool, now: float) -> None:
        was_open, self.is_open = self.is_open, is_open
        if is_open and not was_open:
            self._opened(now, at_start=was_open is None)
        elif was_open and not is_open:
            if self._relock_on_close:
                self._granted_until = self._exit_until = self._may_open_until = _NEVER
            self._held_at = math.inf
            self._report("closed", self._alarm and f"after_{self._alarm}", None)
            self._alarm = ""

    def tick(self, now: float) -> None:
        for deadline, grant in self._unused:
            if now >= deadline:
                self._report("unused", "door_stayed_shut", grant)
        self._unused = [entry for entry in self._unused if now < entry[0]]
        if now >= self._held_at and not self.unlocked(now):
            self._held_at = math.inf
            self._alarm = self._alarm or "held"
            self._report("held", "open_too_long", None)

    def _allow_opening(self, until: float) -> None:
        self._may_open_until = max(self._may_open_until, until + OPENING_GRACE_S)
        self._relock_on_close = False  # or the door would relock in the face of the next person in a queue

    def _opened(self, now: float, *, at_start: bool) -> None:
        if at_start:
            self._report("opened", "at_start", None)
        elif self.mode == "hold_open" or now < self._may_open_until:
            self._report("opened", "", self._unused[-1][1] if self._unused else None)
            self._unused.clear()
        else:
            self._alarm = "forced"
            self._report("forced", "no_grant", None)
        self._relock_on_close = True
        self._held_at = now + self._held_s
