"""Whether a fleet's door may still rely on its copy of the roster. A door in no fleet always may."""

import threading

from msgspec import msgpack

from edge.gallery import lease
from edge.gallery.lease import Lease
from edge.gallery.vault import Vault
from edge.system.clock import Clock

CUT_OFF_S = 300.0  # five missed confirmations
TALLY_EVERY_S = 60.0
_TALLY = "fleet tally"


class LeaseWatch:
    """A confirmation's age is the longer of the time that the door has run since, and what a trusted clock says."""

    def __init__(self, gallery: Vault, clock: Clock) -> None:
        self._gallery, self._clock = gallery, clock
        self._mutex = threading.Lock()
        self._nonce: str | None = None
        self._arrived_s = self._tallied_s = 0.0

    def obstacle(self, held: Lease) -> str | None:
        """The reason to refuse everybody, if the fleet gives one."""
        if held.revoked:
            return "door_revoked"
        age_s = self.age_s(held)
        return None if age_s is not None and age_s <= held.max_age_s else "roster_stale"

    def problem(self) -> str | None:
        if (held := lease.read(self._gallery)) is None:
            return None
        if held.revoked:
            return "this door was revoked, and refuses everybody"
        if (age_s := self.age_s(held)) is None:
            return "the fleet's host has not yet confirmed this roster, so everybody is refused"
        if age_s > held.max_age_s:
            return f"the roster is {span(age_s)} old and its limit is {span(held.max_age_s)}, so everybody is refused"
        if age_s > CUT_OFF_S:
            return f"the roster is {span(age_s)} old; everybody will be refused in {span(held.max_age_s - age_s)}"
        return None

    def age_s(self, held: Lease) -> float | None:
        """None if no confirmation covers the gallery as it is now."""
        if held.confirmed_at is None or held.generation != self._gallery.generation():
            return None
        by_clock_s = (self._clock.now() - held.confirmed_at).total_seconds() if self._clock.doubt() is None else 0.0
        return max(self._running_s(held), by_clock_s)

    def keep_count(self) -> None:
        """Store the running time now and then, so that restarts cannot keep an old confirmation young."""
        if (held := lease.read(self._gallery)) is None:
            return
        running_s = self._running_s(held)
        if running_s >= self._tallied_s:
            # Ahead by one interval: a door that restarts more often than it counts must age too.
            self._gallery.set_state(_TALLY, msgpack.encode((held.nonce, running_s + TALLY_EVERY_S)))
            self._tallied_s = running_s + TALLY_EVERY_S

    def _running_s(self, held: Lease) -> float:
        with self._mutex:
            if held.nonce != self._nonce:
                stored = self._gallery.state(_TALLY)
                nonce, counted_s = msgpack.decode(stored) if stored else (None, 0.0)
                self._arrived_s = self._clock.uptime_s() - (counted_s if nonce == held.nonce else 0.0)
                self._nonce, self._tallied_s = held.nonce, 0.0
            return self._clock.uptime_s() - self._arrived_s


def span(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60))
    return next((f"{seconds / size:.0f} {unit}" for unit, size in units if seconds >= 2 * size), f"{seconds:.0f} s")
