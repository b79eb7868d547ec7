"""Turns frames into visits, and each visit into one decision. All times are the camera's: see `Frame.time`."""

import math
import time
from collections import deque
from dataclasses import dataclass, field

from edge.bundle.patterns import CLEAR, EYES
from edge.cameras import Frame
from edge.gallery.thresholds import Verdict
from edge.recognizer import Recognizer
from edge.terminal.backoff import Backoff
from edge.terminal.config import TerminalConfig
from edge.terminal.evidence import Evidence, Fusion, Look
from edge.terminal.faults import Faults
from edge.terminal.gate import Candidate, Gate
from edge.terminal.inspection import Inspection, Inspector
from edge.terminal.policy import HINTS, Policy
from edge.terminal.tracking import Tracker
from edge.vision.detection import Detection

LOOK_EVERY_S = 0.1  # neighbouring frames add cost but no evidence
WATCH_EVERY_S = 0.25  # after the decision, only to see somebody else step in
HINT_AFTER_S = 0.5
REMEMBER_S = 20.0  # somebody displaced from an unbroken queue is known again for this long
REMEMBER_VISITS = 8


@dataclass(frozen=True)
class Claim:
    person_id: str
    expires_s: float


@dataclass
class Attempt:
    """It is counted before it is made, so that an error cannot give it back."""

    time_s: float
    pattern: int
    verdict: Verdict | None = None
    refusal: str = "fault"


@dataclass(eq=False)
class Visit:
    evidence: Evidence
    seen_s: float
    claim: Claim | None = None
    attempts: list[Attempt] = field(default_factory=list)
    answered: int = 0  # how many of the attempts a grant or a refusal has answered for
    tried: bool = False  # whether any attempt was made, under this claim or an earlier one
    decided: bool = False
    admitted: str | None = None  # the person's id
    blocked_s: float | None = None  # since when an obstacle has stood
    obstacle: str | None = None
    said: set[str] = field(default_factory=set)  # each hint and interim refusal is given once

    @property
    def claimed(self) -> str | None:
        return self.claim.person_id if self.claim else None


class Visits:
    """One thread drives it. `visit`, `faces`, `visitor`, `inspection` and `prompt` describe the last frame."""

    def __init__(
        self, config: TerminalConfig, recognizer: Recognizer, policy: Policy, gate: Gate, faults: Faults
    ) -> None:
        self._config, self._settings = config, config.visit
        self._recognizer, self._policy, self._gate, self._faults = recognizer, policy, gate, faults
        self._inspector = Inspector(recognizer, faults, policy.checks_liveness)
        self._tracker = Tracker(config.visit)
        self._backoff = Backoff(config.visit.backoff_after, config.visit.backoff_s)
        self._displaced: deque[Visit] = deque(maxlen=REMEMBER_VISITS)
        self._waiting_card: Claim | None = None
        self._looked_s = self._now_s = -math.inf
        self._was_paused = False
        self._frame_number: int | None = None
        self.visit: Visit | None = None
        self.faces: list[Detection] = []
        self.visitor: Detection | None = None
        self.inspection: Inspection | None = None
        self.prompt = "idle"
        self.enrolling_until = -math.inf  # on `time.monotonic`; any thread may set it

    @property
    def enrolling(self) -> bool:
        return time.monotonic() < self.enrolling_until

    def observe(self, frame: Frame) -> None:
        """Call `advance` with the frame's time first."""
        self._frame_number = frame.number
        faces = self._inspector.find(frame, occupied=self.visit is not None)
        if faces is None:
            return
        self.faces, self.visitor = faces, self._tracker.follow(faces, frame.image.shape, frame.time)
        if self.visitor is None:
            if self._tracker.too_far:
                self.prompt = "come_closer"
            elif self.visit is None:
                self.prompt = "look_at_camera" if self._waiting_card else "idle"
            return
        visit = self.visit = self.visit or Visit(Evidence(self._recognizer), frame.time)
        visit.seen_s = frame.time
        just_paused, self._was_paused = self._tracker.paused and not self._was_paused, self._tracker.paused
        interval_s = WATCH_EVERY_S if visit.decided and not self._waiting_card else LOOK_EVERY_S
        if frame.time - self._looked_s >= interval_s or (just_paused and not visit.decided):
            self._looked_s = frame.time
            self.inspection = self._inspector.inspect(frame, self.visitor, for_grant=not visit.decided)
            self._consider(visit, frame, self.inspection)

    def advance(self, now_s: float) -> None:
        """Let time pass, with or without frames."""
        self._now_s = now_s
        if self._waiting_card and now_s >= self._waiting_card.expires_s:
            self._waiting_card, self.prompt = None, "idle"
            self._gate.deny("no_face", self._frame_number)
        if (visit := self.visit) is None:
            return
        if now_s - visit.seen_s > self._settings.leave_s:
            self.end()
        elif visit.claim and not visit.decided and now_s >= visit.claim.expires_s:
            self._refuse(visit, "card_timed_out")

    def end(self) -> None:
        """Nobody is there any more: forget everybody."""
        visit, self.visit = self.visit, None
        self._displaced.clear()
        self.faces, self.visitor, self.inspection, self.prompt = [], None, None, "idle"
        if visit:
            self._answer_attempts(visit)

    def present_card(self, person_id: str) -> None:
        claim = Claim(person_id, self._now_s + self._settings.card_s)
        if self.visit and self.visitor is not None:
            self._claim(self.visit, claim)
        else:
            self._waiting_card, self.prompt = claim, "look_at_camera"

    def abandon_frame(self) -> None:
        """After an exception: nothing seen so far may count."""
        self._tracker.restart_pause()
        if visit := self.visit:
            visit.evidence.discard()
            if visit.decided:
                self._answer_attempts(visit)
            else:
                self._deny_once(visit, "fault")

    def _consider(self, visit: Visit, frame: Frame, inspection: Inspection) -> None:
        if look := inspection.look:
            if not visit.evidence.admits(look):
                visit = self._swap(visit, look)
            if card := self._waiting_card:
                self._waiting_card = None
                self._claim(visit, card)
            visit.evidence.add(look)
        if self.enrolling and not visit.claim:
            visit.decided, visit.answered = True, len(visit.attempts)
        if visit.decided:
            self.prompt = "idle"
        elif not self._tracker.paused:
            self.prompt = "hold_still"
        elif self._gate.mode == "lockdown":
            self._deny_once(visit, "lockdown")
        elif self._backoff.blocks(visit.claimed, frame.time):
            self._deny_once(visit, "backoff")
            self.prompt = "wait"
        elif obstacle := self._obstacle(visit, inspection):
            self._stall(visit, obstacle)
        elif look and self._attempt_is_due(visit, look):
            if fusion := visit.evidence.fuse():
                self._attempt(visit, frame, fusion, inspection.pattern)
            else:
                self._stall(visit, "unsteady")

    def _swap(self, visit: Visit, look: Look) -> Visit:
        """Another face has taken the place. One that was here before resumes its own count of attempts."""
        self._answer_attempts(visit)
        visit.evidence.discard()
        if visit.claim:
            visit.claim, visit.decided = None, visit.decided or visit.tried  # or a card would buy the face new attempts
        returning = next((earlier for earlier in self._remembered() if earlier.evidence.admits(look)), None)
        if returning:
            self._displaced.remove(returning)
        self._displaced.append(visit)
        self.visit = returning or Visit(Evidence(self._recognizer), look.time_s)
        self.visit.seen_s, self.visit.blocked_s = look.time_s, None
        self._tracker.restart_pause()
        self._gate.visitor_changed()
        return self.visit

    def _remembered(self) -> list[Visit]:
        return [visit for visit in self._displaced if self._now_s - visit.seen_s <= REMEMBER_S]

    def _claim(self, visit: Visit, claim: Claim) -> None:
        """A card asks for a new decision, 1:1 and with attempts of its own."""
        if visit.claim and not visit.decided:
            if visit.claimed == claim.person_id:
                return
            self._answer_attempts(visit)
        if visit.decided:
            visit.evidence.discard()  # taken without liveness
        visit.claim, visit.attempts, visit.answered, visit.said = claim, [], 0, set()
        visit.decided, visit.blocked_s = False, None
        self._gate.visitor_changed()

    def _obstacle(self, visit: Visit, inspection: Inspection) -> str | None:
        if not visit.claim and self._policy.needs_card():
            return "card_required"
        return self._policy.covering_obstacle(inspection.pattern) or inspection.flaw

    def _stall(self, visit: Visit, obstacle: str) -> None:
        if visit.blocked_s is None:
            visit.blocked_s = self._now_s
        waited_s = self._now_s - visit.blocked_s
        self.prompt, previous, visit.obstacle = HINTS[obstacle], visit.obstacle, obstacle
        if obstacle != previous:  # one look proves little
            return
        if waited_s >= HINT_AFTER_S:
            self._hint(visit, HINTS[obstacle])
        if waited_s >= self._settings.patience_s and not visit.said & HINTS.keys():
            self._deny_once(visit, obstacle)  # the attempts that are left stay good

    def _attempt_is_due(self, visit: Visit, look: Look) -> bool:
        if not visit.attempts:
            return True
        first, last = visit.attempts[0], visit.attempts[-1]
        self.prompt = "look_at_camera"
        # A covered face's last attempt is kept for when it has followed the hint.
        still_covered = look.pattern != CLEAR and look.pattern.bit_count() >= last.pattern.bit_count()
        may_uncover = bool(look.pattern & EYES) or self._config.access.masks != "required"
        if len(visit.attempts) == self._settings.attempts - 1 and still_covered and may_uncover:
            self.prompt = "uncover_eyes" if look.pattern & EYES else "uncover_face"
            self._hint(visit, self.prompt)
            if look.time_s - first.time_s < self._settings.patience_s:
                return False
        return look.time_s - last.time_s >= self._settings.retry_s

    def _attempt(self, visit: Visit, frame: Frame, fusion: Fusion, seen_pattern: int) -> None:
        visit.blocked_s, visit.tried = None, True
        visit.attempts.append(attempt := Attempt(frame.time, fusion.pattern))
        visit.decided = len(visit.attempts) >= self._settings.attempts
        verdict = self._search(visit, fusion)
        attempt.verdict = verdict
        if verdict and verdict.matched:
            candidate = Candidate(verdict, seen_pattern, fusion.liveness, len(visit.attempts), visit.claim is not None)
            self._admit(visit, frame, candidate)
            return
        attempt.refusal = verdict.reason if verdict else "spoof"
        if visit.decided or attempt.refusal == "empty_gallery":
            self._refuse(visit, attempt.refusal)

    def _search(self, visit: Visit, fusion: Fusion) -> Verdict | None:
        """None for an artefact, which is not searched for: a photo must not learn whom it resembles."""
        if self._policy.checks_liveness and not (fusion.liveness or 0) >= self._config.liveness.threshold:
            return None
        with self._faults.guard("search"):
            attempts = self._settings.attempts
            return self._recognizer.judge(fusion.map, fusion.pattern, attempts=attempts, claimed=visit.claimed)

    def _admit(self, visit: Visit, frame: Frame, candidate: Candidate) -> None:
        person_id = candidate.verdict.person_id
        # A turn of the head can pass for a swap, and must not earn a second grant.
        already_in = not visit.claim and any(earlier.admitted == person_id for earlier in self._remembered())
        refusal = None if already_in else self._gate.admit(candidate, frame)
        visit.answered, self.prompt = len(visit.attempts), "idle"
        visit.decided |= refusal != "stale"
        if refusal is None:
            visit.admitted = person_id

    def _refuse(self, visit: Visit, reason: str) -> None:
        visit.decided, self.prompt = True, "idle"
        self._answer_attempts(visit, reason)

    def _answer_attempts(self, visit: Visit, reason: str | None = None) -> None:
        """No failed attempt goes without a refusal, and each such refusal counts towards the back-off."""
        if len(visit.attempts) > visit.answered:
            visit.answered = len(visit.attempts)
            self._backoff.refused(visit.claimed, self._now_s)
            reason = reason or visit.attempts[-1].refusal
        if reason:
            self._gate.deny(reason, self._frame_number)

    def _deny_once(self, visit: Visit, reason: str) -> None:
        if reason not in visit.said:
            visit.said.add(reason)
            self._gate.deny(reason, self._frame_number)

    def _hint(self, visit: Visit, hint: str) -> None:
        if hint not in visit.said:
            visit.said.add(hint)
            self._gate.hint(hint, self._frame_number)
