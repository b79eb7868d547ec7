"""The only way to the door: every grant and change of mode is checked and logged here first."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from edge.bundle.patterns import describe
from edge.cameras import Frame
from edge.errors import GalleryError
from edge.gallery.access import AccessCheck
from edge.gallery.lockdown import is_locked_down, store_lockdown
from edge.gallery.records import Person, clean_text
from edge.gallery.store import Gallery
from edge.gallery.thresholds import Verdict
from edge.gallery.timekeeping import GalleryClock
from edge.terminal.config import TerminalConfig
from edge.terminal.doors import GRANT_LIFETIME_S, Card, Command, DoorError, Doors, Grant, Mode
from edge.terminal.events import Detail, Event
from edge.terminal.inspection import Inspection
from edge.terminal.pictures import RefusalPictures
from edge.terminal.policy import is_masked
from edge.terminal.recorder import Recorder
from edge.terminal.screen import Screen

MAX_FRAME_AGE_S = 1.0  # at the decision; the rest of a grant's lifetime is for the log and the link
UNDELIVERED = "undelivered"  # expired while it was being logged; the door reports that itself
_NO_PICTURE = ("consent_withdrawn", "retention_passed")
_TOO_LATE = "the command came too late, and was dropped"


@dataclass(frozen=True)
class Candidate:
    """A visitor whose face has matched."""

    verdict: Verdict
    seen: Inspection
    attempt: int
    by_card: bool
    waited_s: float  # since the face came to the door
    was_refused: bool  # a moment ago, before this try


class Gate:
    """Any thread may call it."""

    def __init__(
        self,
        config: TerminalConfig,
        gallery: Gallery,
        recorder: Recorder,
        clock: GalleryClock,
        screen: Screen,
        on_card: Callable[[Card, float], None],
        on_key: Callable[[str, float], None],
    ) -> None:
        self._config, self._gallery, self._recorder, self._screen = config, gallery, recorder, screen
        self.pictures = RefusalPictures(gallery)
        self.access = AccessCheck(gallery, clock, lambda: self.mode == "lockdown")
        locked_down = config.camera.live and is_locked_down(gallery.folder)
        with recorder.mutex:  # holds the door's first reports and commands back until its mode is restored
            self.doors = Doors(
                config.doors, on_event=recorder.record, on_card=on_card, on_key=on_key, on_command=self._obey
            )
            recorder.publish = self.doors.publish
            if locked_down:  # hold-open is not restored: the door never opens at boot
                self.doors.set_mode("lockdown")

    @property
    def mode(self) -> Mode:
        return self.doors.mode

    def admit(self, candidate: Candidate, frame: Frame) -> str | None:
        """Let the person in, or log and return the reason not to."""
        with self._recorder.faults.guard("gallery"):
            person = self._gallery.person(candidate.verdict.person_id or "")
        if person is None:  # erased since the search
            self.deny("unknown", frame.number)
            return "unknown"
        reason = "card_and_face" if candidate.by_card else "match"
        event = Event(type="granted", reason=reason, frame=frame.number, details=self._details(candidate))
        return self._let_in(person, event, frame.time if self._config.camera.live else time.monotonic(), candidate.seen)

    def admit_without_face(self, holder: Person, presented_at: float) -> str | None:
        """For somebody whose card, or card and PIN, is enough. The log gives that as the reason."""
        assert holder.without_face
        return self._let_in(holder, Event(type="granted", reason=holder.without_face), presented_at, None)

    def deny(
        self,
        reason: str,
        frame_number: int | None,
        *,
        person: Person | None = None,
        seen: Inspection | None = None,
        cause: str | None = None,
    ) -> None:
        """A refusal carries no score, and names only somebody who was recognised."""
        person_id, name = (person.id, person.name) if person else (None, None)
        details: dict[str, Detail] = {"cause": cause} if cause else {}
        # Whoever has withdrawn their consent, or outlived their record, is not photographed.
        if seen and (days := self._config.audit.refusal_picture_days) and reason not in _NO_PICTURE:
            with suppress(GalleryError, OSError), self._recorder.faults.guard("pictures"):
                details["picture"] = self.pictures.keep(seen.face.crop, person_id, days)
        self._recorder.record(
            Event(type="denied", reason=reason, person_id=person_id, name=name, frame=frame_number, details=details)
        )

    def hint(self, hint: str, frame_number: int | None) -> None:
        self._recorder.tell(Event(type="hint", reason=hint, frame=frame_number))

    def visitor_changed(self) -> None:
        self._screen.clear()

    def unlock(self, actor: str, expires_at: float | None = None) -> None:
        actor = clean_text(actor, "an actor")
        grant = Grant() if expires_at is None else Grant(min(expires_at, time.monotonic() + GRANT_LIFETIME_S))
        with self._recorder.mutex:
            refusal = "panel_decides" if self._config.doors.panel else self.doors.obstacle(None)
            event = Event(type="granted", reason="remote", details={"actor": actor})
            refusal = refusal or self._deliver(event, grant)
            if refusal and refusal != UNDELIVERED:
                self._recorder.record(Event(type="denied", reason=refusal, details={"actor": actor}))
        if refusal:
            late = refusal in ("stale", UNDELIVERED)
            raise DoorError(_TOO_LATE if late else f"the door was not unlocked: {refusal.replace('_', ' ')}")

    def set_mode(self, mode: Mode, actor: str, expires_at: float | None = None) -> None:
        """Tightening takes effect even if it is late or cannot be logged; loosening does not."""
        event = Event(type="mode", reason=mode, details={"actor": clean_text(actor, "an actor")})
        if mode == "hold_open" and self._config.doors.panel:
            raise DoorError("the panel drives this lock, so hold the door open there")
        if mode == "lockdown":
            self.doors.set_mode(mode)  # ahead of the mutex, which a stalled disk may be holding
        with self._recorder.mutex:
            before = self.mode
            if mode == "lockdown":
                self.doors.set_mode(mode)
                self._store_mode()
                self._recorder.record(event)
            elif before == "lockdown":
                raise DoorError("the door is locked down; end the lockdown first")
            elif mode == "hold_open":
                self._loosen(before, mode, event, expires_at)
            elif self.doors.set_mode(mode, only_from=before):
                self._recorder.record(event)

    def end_lockdown(self, actor: str, expires_at: float | None = None) -> None:
        event = Event(type="mode", reason="normal", details={"actor": clean_text(actor, "an actor")})
        with self._recorder.mutex:
            if self.mode == "lockdown":
                self._loosen("lockdown", "normal", event, expires_at)
                self._store_mode()

    def close(self) -> None:
        self.doors.close()

    def _loosen(self, before: Mode, mode: Mode, event: Event, expires_at: float | None) -> None:
        def in_time() -> bool:
            return expires_at is None or time.monotonic() < expires_at

        if not in_time():
            raise DoorError(_TOO_LATE)
        done = self._recorder.commit(event, lambda: in_time() and self.doors.set_mode(mode, only_from=before))
        if done is None:
            raise DoorError(f"the door stays in {self.mode}: the audit log cannot be written")
        if not done:  # the disk stalled, or a lockdown came, while it was being logged
            self._recorder.record(Event(type="mode", reason=self.mode, details={"message": _TOO_LATE}))
            raise DoorError(_TOO_LATE)

    def _store_mode(self) -> None:
        problem = None
        try:
            if self._config.camera.live:
                store_lockdown(self._gallery.folder, self.mode == "lockdown")
        except OSError as error:
            problem = f"the door's mode will not survive a restart: {error.strerror}"
        self._recorder.faults.report("lockdown", problem)

    def _let_in(self, person: Person, event: Event, seen_at: float, seen: Inspection | None) -> str | None:
        with self._recorder.faults.guard("gallery"):
            barred = self.access.why_barred(person, by_face=seen is not None)
        unlock_s = self._config.access.long_unlock_s if person.long_unlock else None
        grant = Grant(seen_at + GRANT_LIFETIME_S, person.card, unlock_s, person.id, person.name)
        with self._recorder.mutex:
            refusal = barred.value if barred else self.doors.obstacle(person.card)
            if not refusal and seen and not time.monotonic() - seen_at <= MAX_FRAME_AGE_S:
                refusal = "stale"
            refusal = refusal or self._deliver(replace(event, person_id=person.id, name=person.name), grant)
            if refusal and refusal != UNDELIVERED:
                self.deny(refusal, event.frame, person=person, seen=seen)
        return refusal

    def _deliver(self, event: Event, grant: Grant) -> str | None:
        if grant.expired:
            return "stale"
        done = self._recorder.commit(event, lambda: self.doors.grant(grant))
        return None if done else "log_failed" if done is None else UNDELIVERED

    def _details(self, candidate: Candidate) -> dict[str, Detail]:
        measures = {
            "score": candidate.verdict.score,
            "threshold": candidate.verdict.threshold,
            "liveness": candidate.seen.look.liveness if candidate.seen.look else None,
        }
        details: dict[str, Detail] = {name: round(value, 4) for name, value in measures.items() if value is not None}
        details |= {"attempt": candidate.attempt, "seconds": round(candidate.waited_s, 1)}
        if candidate.was_refused:
            details["was_refused"] = True
        if self._config.access.masks != "allowed":
            pattern = candidate.seen.face.pattern
            details |= {"masked": is_masked(pattern), "covered": describe(pattern)}
        return details

    def _obey(self, command: Command) -> None:
        try:
            if command.action == "unlock":
                self.unlock(command.source, command.expires_at)
            elif command.action == "end_lockdown":
                self.end_lockdown(command.source, command.expires_at)
            else:
                self.set_mode(command.action, command.source, command.expires_at)
        except DoorError as error:
            if command.action != "unlock":  # which has logged its own refusal
                details: dict[str, Detail] = {"actor": command.source, "message": str(error)}
                self._recorder.record(Event(type="denied", reason="command_refused", details=details))
