"""The way up from the door's threads to the terminal: one ordered queue, and the health of each part."""

import logging
import queue
import threading
from collections.abc import Callable

from edge.terminal.doors.records import Emit, Grant
from edge.terminal.events import Detail, Event, EventType

MAX_WAITING_CALLS = 10_000
_DRAIN_S = 5.0

log = logging.getLogger(__name__)


class Notifier:
    """Calls the terminal from a thread of its own, so that a slow disk under the log never delays the relay."""

    def __init__(self, door: str, on_event: Emit) -> None:
        self._door = door
        self._on_event = on_event
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._mutex = threading.RLock()
        self._problems: dict[str, str | None] = {}
        self._announced: set[str] = set()
        self._lost = 0
        self.on_health: Callable[[], None] = lambda: None
        self._thread = threading.Thread(target=self._run, name="door-reports", daemon=True)
        self._thread.start()

    def call(self, callback: Callable[[], None]) -> None:
        with self._mutex:
            if self._calls.qsize() < MAX_WAITING_CALLS:
                self._calls.put(callback)
            else:
                self._lost += 1
                self._problems["reports"] = "the terminal is not taking the door's events"

    def event(self, kind: EventType, reason: str = "", grant: Grant | None = None, **details: Detail) -> None:
        person_id, name = (grant.person_id, grant.name) if grant else (None, None)
        event = Event(type=kind, door=self._door, reason=reason, person_id=person_id, name=name, details=details)
        self.call(lambda: self._on_event(event))

    def watch(self, part: str, problem: str | None = None) -> None:
        """List a part in `health`. One that is still connecting is unhealthy, but that is not yet a fault."""
        with self._mutex:
            self._problems[part] = problem

    def fault(self, part: str, reason: str, message: str, **details: Detail) -> None:
        """Only the first of a run of faults becomes an event."""
        with self._mutex:
            self._problems[part] = message
            if part not in self._announced:
                self._announced.add(part)
                self.event("fault", reason, None, part=part, message=message, **details)
                self.call(self.on_health)

    def ok(self, part: str) -> None:
        with self._mutex:
            if self._problems.get(part) is None:
                return
            self._problems[part] = None
            if part in self._announced:
                self._announced.remove(part)
                self.event("recovered", part=part)
            self.call(self.on_health)

    def health(self) -> dict[str, str | None]:
        with self._mutex:
            return dict(self._problems)

    def close(self) -> None:
        """Deliver what is waiting, then stop."""
        self._calls.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join(_DRAIN_S)

    def _run(self) -> None:
        while (callback := self._calls.get()) is not None:
            try:
                callback()
            except Exception:  # the next event may be an alarm, and must still get through
                log.exception("the terminal failed to handle a report from the door")
            if self._lost and self._calls.empty():
                with self._mutex:
                    lost, self._lost = self._lost, 0
                    self.fault("reports", "overflow", f"{lost} reports from the door were lost", lost=lost)
                    self.ok("reports")
