"""What Wiegand and OSDP share: cards go out one at a time, and each ends in exactly one event."""

import threading
import time
from collections import deque

from edge.terminal.doors.notifier import Notifier
from edge.terminal.doors.records import MAX_WAITING_GRANTS, Grant


class CardQueue:
    """A panel's answer does not say which card it is for, so the next card waits for the last one's verdict."""

    def __init__(self, notifier: Notifier, verdict_s: float) -> None:
        self._notifier = notifier
        self._verdict_s = verdict_s
        self._changed = threading.Condition()
        self._waiting: deque[tuple[Grant, str]] = deque()
        self._asked: tuple[Grant, float] | None = None
        self.cancellations = 0  # lets a link that already holds a card see that it was called back

    def offer(self, grant: Grant, frame: str) -> None:
        with self._changed:
            if len(self._waiting) < MAX_WAITING_GRANTS:
                self._waiting.append((grant, frame))
                self._changed.notify()
            else:
                self._notifier.event("undelivered", "busy", grant)

    def take(self, timeout_s: float = 0.0) -> tuple[Grant, str] | None:
        """The next card to send. The link calls this often, as it also runs the clocks."""
        with self._changed:
            if self._asked or not self._waiting:
                self._changed.wait(timeout_s)
            if self._asked and time.monotonic() >= self._asked[1]:
                self.silent("no_answer")
            while self._waiting and self._waiting[0][0].expired:
                self._notifier.event("undelivered", "expired", self._waiting.popleft()[0])
            return self._waiting.popleft() if self._waiting and not self._asked else None

    def sent(self, grant: Grant) -> None:
        with self._changed:
            self._asked = (grant, time.monotonic() + self._verdict_s)

    def verdict(self, granted: bool) -> None:
        with self._changed:
            if self._asked and time.monotonic() < self._asked[1]:
                self._notifier.event("panel_granted" if granted else "panel_denied", "panel", self._asked[0])
                self._asked = None
                self._changed.notify()

    def silent(self, reason: str) -> None:
        with self._changed:
            if self._asked:
                self._notifier.event("panel_silent", reason, self._asked[0])
                self._asked = None

    def cancel(self, reason: str) -> None:
        with self._changed:
            self.cancellations += 1
            while self._waiting:
                self._notifier.event("undelivered", reason, self._waiting.popleft()[0])
