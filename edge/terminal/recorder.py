"""Puts the terminal's events in order: first in the audit log, then to the door, the network and listeners."""

import logging
import threading
from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from edge.errors import FacelatchError
from edge.terminal.audit import AuditLog
from edge.terminal.doors import DoorSettings
from edge.terminal.events import Event
from edge.terminal.faults import Faults

MAX_UNWRITTEN = 10_000

Listener = Callable[[Event], None]

log = logging.getLogger(__name__)


class Recorder:
    """Any thread may call it. Holding `mutex` keeps other threads' events out of a sequence."""

    def __init__(self, audit: AuditLog, door: DoorSettings, listeners: list[Listener]) -> None:
        self.audit, self._door, self._listeners = audit, door, listeners
        self._unwritten: deque[Event] = deque()
        self._lost = 0
        self.mutex = threading.RLock()
        self.faults = Faults(self.record)
        self.publish: Listener = lambda _: None

    def record(self, event: Event) -> None:
        """Something that has happened. If the log cannot take it, it waits in memory until the log can."""
        with self.mutex:
            event = self._stamp(event)
            self.flush()
            problem = self._write(event)
            if problem and len(self._unwritten) < MAX_UNWRITTEN:
                self._unwritten.append(event)
            elif problem:
                self._lost += 1
            self._announce(event, self.publish, *self._listeners)
            if problem:
                self.faults.report("audit", problem)

    def commit(self, event: Event, act: Callable[[], bool]) -> bool | None:
        """Something that happens only once it is on disk. Returns whether `act` did it, or None if the log failed."""
        with self.mutex:
            event = self._stamp(event)
            self.flush()
            if problem := self._write(event):
                self.faults.report("audit", problem)
                return None
            done = act()
            self._announce(event, *([self.publish] if done else []), *self._listeners)
            return done

    def tell(self, event: Event) -> None:
        """For listeners only: a hint is no decision, and is not kept."""
        with self.mutex:
            self._announce(self._stamp(event), *self._listeners)

    def flush(self) -> None:
        with self.mutex:
            while self._unwritten and self._write(self._unwritten[0]) is None:
                self._unwritten.popleft()
            if self._unwritten:
                return
            self.faults.report("audit", None)
            if self._lost:
                message, self._lost = f"{self._lost} events were lost while the log could not be written", 0
                self.record(Event(type="fault", reason="overflow", details={"part": "audit", "message": message}))

    def close(self) -> None:
        """What the disk still refuses goes to standard error, without names, which erasure could not reach there."""
        with self.mutex:
            self.flush()
            for event in self._unwritten:
                log.error("not in the audit log: %s %s %s", event.time.isoformat(), event.type, event.reason)

    def _stamp(self, event: Event) -> Event:
        details = event.details if self._door.has_real_output else event.details | {"simulated": True}
        return replace(event, door=self._door.name, details=details)

    def _write(self, event: Event) -> str | None:
        try:
            self.audit.append(event)
        except (FacelatchError, OSError) as error:
            return str(error)
        return None

    def _announce(self, event: Event, *listeners: Listener) -> None:
        for listener in listeners:
            try:
                listener(event)
            except Exception:  # one failing output must not cost the others the event
                log.exception("a listener failed on a %s event", event.type)
