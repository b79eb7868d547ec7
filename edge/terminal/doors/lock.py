"""The relay, timed on the monotonic clock by a thread that does nothing else."""

import threading
import time
from collections.abc import Callable

from edge.terminal.doors.gpio import Lines
from edge.terminal.doors.notifier import Notifier
from edge.terminal.doors.records import MAX_WAITING_GRANTS, Grant, Mode
from edge.terminal.doors.settings import DEFAULT_UNLOCK_S, RelaySettings
from edge.terminal.doors.state import DoorState

_TICK_S = 0.05  # the most by which a relock or an alarm is late
_STUCK_S = 1.0
_STUCK = "the relay's driver does not answer"


def hold_locked(relay: RelaySettings) -> Lines:
    """Until it is closed. A line that nobody holds may also float, as on JetPack 6.0 to 6.2.1."""
    return Lines.outputs(relay.chip, [relay.line], active_low=relay.active_low)


class Lock:
    """Without a relay it is a simulated lock that goes through the same states."""

    def __init__(
        self, relay: RelaySettings | None, held_s: float, notifier: Notifier, on_change: Callable[[], None]
    ) -> None:
        self.unlocked = False  # as last written to the relay
        self._relay = (hold_locked(relay), relay.line) if relay else None
        self._notifier = notifier
        self._on_change = on_change
        self._state = DoorState(notifier.event, unlock_s=relay.unlock_s if relay else DEFAULT_UNLOCK_S, held_s=held_s)
        self._changed = threading.Condition()
        self._waiting: list[Grant] = []
        self._closed = False
        self._in_doubt = False  # the last write failed
        self._ticked_at = time.monotonic()
        if relay:
            notifier.watch("relay")
        self._thread = threading.Thread(target=self._run, name="door-lock", daemon=True)
        self._thread.start()

    def grant(self, grant: Grant) -> None:
        with self._changed:
            if len(self._waiting) < MAX_WAITING_GRANTS:
                self._waiting.append(grant)
                self._changed.notify()
            else:
                self._notifier.event("undelivered", "busy", grant)

    def set_mode(self, mode: Mode) -> None:
        with self._changed:
            self._state.set_mode(mode, time.monotonic())
            if mode == "lockdown":
                self._refuse_waiting("lockdown")
            self._changed.notify()

    def set_contact(self, is_open: bool) -> None:
        with self._changed:
            self._state.set_contact(is_open, time.monotonic())
            self._changed.notify()

    def request_exit(self, *, unlock: bool) -> None:
        with self._changed:
            self._state.request_exit(time.monotonic(), unlock=unlock)
            self._changed.notify()

    def check(self) -> None:
        """A thread that hangs in the driver cannot report that itself."""
        if self._relay and not self._closed and time.monotonic() - self._ticked_at > _STUCK_S:
            self._notifier.fault("relay", "stuck", _STUCK)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._refuse_waiting("stopping")
            self._changed.notify()
        self._thread.join(_STUCK_S)
        if self._thread.is_alive():
            self._notifier.fault("relay", "stuck", _STUCK)

    def _refuse_waiting(self, reason: str) -> None:
        while self._waiting:
            self._notifier.event("undelivered", reason, self._waiting.pop(0))

    def _run(self) -> None:
        try:
            while self._step():
                pass
        finally:
            self._write(False)
            if self._relay:
                self._relay[0].close()

    def _step(self) -> bool:
        with self._changed:
            if not (self._waiting or self._closed):
                self._changed.wait(_TICK_S)
            if self._closed:
                return False
            now = self._ticked_at = time.monotonic()
            grant = self._waiting.pop(0) if self._waiting else None
            if grant and grant.expired:
                self._notifier.event("undelivered", "expired", grant)
                grant = None
            if grant:
                self._state.grant(grant, now)
            self._state.tick(now)
            wanted = self._state.unlocked(now)
        # Outside the mutex: a driver that hangs must not take the callers with it.
        if wanted != self.unlocked or self._in_doubt:
            written = self._write(wanted)
            if grant and (not written or grant.expired):
                with self._changed:
                    self._state.withdraw(grant)
                if written:  # the driver hung, and came back too late
                    self._write(False)
        if not self._in_doubt:
            self._notifier.ok("relay")
        return True

    def _write(self, unlocked: bool) -> bool:
        if self._relay:
            lines, line = self._relay
            try:
                lines.write(line, unlocked)
            except OSError as error:
                self._in_doubt = True
                action = "unlock" if unlocked else "lock"
                self._notifier.fault("relay", "write_failed", f"cannot {action} the door: {error}")
                return False
        self._in_doubt = False
        self.unlocked = unlocked
        self._on_change()
        return True
