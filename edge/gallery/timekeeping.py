"""A gallery's memory of the time, so that every program on it judges the clock alike, from one start to the next."""

import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

import msgspec

from edge.errors import GalleryError
from edge.gallery.vault import Vault
from edge.system.clock import SLACK_S, Clock, TimeSource, Trust, before_first_leap

REMEMBER_EVERY_S = 600.0
CREATED = "clock at creation"
_REACHED = "clock reached"
_CONFIRMED = "clock confirmed"
_DOOR = "clock at the door"


class _DoorClock(msgspec.Struct, frozen=True):
    """What a terminal makes of the clock. It has watched for jumps, which a program that has just started cannot."""

    trust: Trust
    live: bool
    doubt: str | None
    uptime_s: float | None  # when this was written; None once the terminal has stopped

    def age_s(self, uptime_s: float) -> float:
        return uptime_s - self.uptime_s if self.uptime_s is not None and self.uptime_s <= uptime_s else math.inf


class GalleryClock(Clock):
    """For a program beside the door. It judges as the gallery's terminal does.

    Where no terminal has run, as on an office computer, dates are judged by the clock as it is.
    `history` is for a gallery that remembers no time yet: times at which it was in use, besides those of its changes.
    """

    def __init__(
        self,
        gallery: Vault,
        *,
        trust: Trust | None = None,
        source: TimeSource | None = None,
        not_before: datetime | None = None,
        history: Iterable[datetime] = (),
    ) -> None:
        self._gallery = gallery
        if stored := gallery.state(_REACHED):
            reached: datetime | None = msgspec.msgpack.decode(stored, type=datetime)
        else:
            created = [msgspec.msgpack.decode(time, type=datetime) for time in gallery.states(CREATED).values()]
            reached = before_first_leap(sorted([*created, *history, *(change.at for change in gallery.journal())]))
        super().__init__(not_before, trust or "always", source, reached)
        self._follows_door = trust is None

    def doubt(self) -> str | None:
        if self._follows_door and (door := self._door_clock()):
            if door.age_s(self.uptime_s()) <= 2 * REMEMBER_EVERY_S:
                return door.doubt
            self._trust = door.trust
        return super().doubt()

    def erasure_doubt(self) -> str | None:
        confirmed = super().erasure_doubt() and self._gallery.state(_CONFIRMED)  # in another program
        if confirmed and abs(msgspec.msgpack.decode(confirmed) - self._started_s()) <= SLACK_S:
            super().confirm()
        return super().erasure_doubt()

    def confirm(self) -> None:
        super().confirm()
        self.remember()
        with suppress(GalleryError):
            self._gallery.set_state(_CONFIRMED, msgspec.msgpack.encode(self._started_s()))

    def passed(self, moment: datetime) -> bool:
        """Whether the gallery's own times show that this moment has come, whatever the clock says."""
        if moment <= self._counted():
            return True
        with self._gallery.session() as session:
            latest = self._gallery.journal(session.header.journal_sequence - 1, 1)
        return any(moment <= change.at for change in latest)

    def remember(self) -> datetime:
        """Store and return `reached`. Erasing must work on a full disk, so a failure to store it is let pass."""
        reached = self.reached()
        with suppress(GalleryError):
            self._gallery.set_state(_REACHED, msgspec.msgpack.encode(self._counted()))
        return reached

    def problem(self) -> str | None:
        """Either doubt, with what follows from it."""
        for_erasing = self.erasure_doubt()  # first, as it picks up a confirmation
        if for_admitting := self.doubt():
            return f"{for_admitting}; people with end dates or schedules are refused"
        cure = "erasure runs late until `facelatch gallery purge --today DATE` confirms the date"
        return for_erasing and f"{for_erasing}; {cure}"

    def _door_clock(self) -> _DoorClock | None:
        stored = self._gallery.state(_DOOR)
        return msgspec.msgpack.decode(stored, type=_DoorClock) if stored else None


class TerminalClock(GalleryClock):
    """The terminal's own, which the others follow."""

    def publish(self, *, live: bool, running: bool = True) -> None:
        """Call it every second or so. It writes when its doubt changes, and otherwise every ten minutes."""
        told, now_s = self._door_clock(), self.uptime_s()
        if told and told.live and not live:  # a replay has no say over the real door
            return
        news = _DoorClock(self._trust, live, self.doubt(), now_s if running else None)
        unchanged = told and (told.trust, told.live, not told.doubt) == (news.trust, live, not news.doubt)
        if running and unchanged and told and told.age_s(now_s) < REMEMBER_EVERY_S:
            return
        self.remember()
        with suppress(GalleryError):  # a full disk is reported by itself
            self._gallery.set_state(_DOOR, msgspec.msgpack.encode(news))
