"""Turns frames into visits, and each visit into one decision. All times are the camera's: see `Frame.time`."""

import math
import time
from collections import deque
from dataclasses import dataclass, field

from edge.cameras import Frame
from edge.gallery.thresholds import Verdict
from edge.recognizer import Recognizer
from edge.terminal.backoff import Backoff
from edge.terminal.config import TerminalConfig
from edge.terminal.evidence import Evidence, Fusion, Look, LookComparer
from edge.terminal.faults import Faults
from edge.terminal.gate import Candidate, Gate
from edge.terminal.inspection import Inspection, Inspector
from edge.terminal.learning import Learner
from edge.terminal.policy import HINTS, Policy, cause_of_mismatch
from edge.terminal.tracking import Tracker
from edge.vision.detection import Detection

LOOK_EVERY_S = 0.1  # neighbouring frames add cost but no evidence
WATCH_EVERY_S = 0.25  # after the decision, only to see somebody else step in
HINT_AFTER_S = 0.5
TURN_S = 1.0  # an answer stays on the screen for this long before somebody alongside has their turn
REMEMBER_S = 20.0  # somebody displaced from an unbroken queue is known again for this long
REMEMBER_VISITS = 8


@dataclass(frozen=True)
class Claim:
    person_id: str
    expires_s: float


@dataclass
class Attempt:
    """It is counted before it is made, so that an error cannot give it back."""

    look: Look  # the newest of those that were averaged
    inspection: Inspection
    verdict: Verdict | None = None
    refusal: str = "fault"


@dataclass(eq=False)
class Visit:
    evidence: Evidence
    began_s: float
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
    told_s: float | None = None  # when it last got a grant or a refusal, or was found to have had one

    @property
    def claimed(self) -> str | None:
        return self.claim.person_id if self.claim else None


class Visits:
    """One thread drives it. `visit`, `faces`, `visitor`, `inspection` and `prompt` describe the last frame."""

    def __init__(
        self,
        config: TerminalConfig,
        recognizer: Recognizer,
        policy: Policy,
        gate: Gate,
        faults: Faults,
        learner: Learner,
    ) -> None:
        self._config, self._settings = config, config.visit
        self._recognizer, self._policy, self._gate, self._faults = recognizer, policy, gate, faults
        self._learner = learner
        self._inspector = Inspector(recognizer, faults, policy.checks_liveness)
        self._tracker, self._comparer = Tracker(config.visit), LookComparer(recognizer)
        self._backoff = Backoff(self._comparer, config.visit.backoff_after, config.visit.backoff_s)
        self._displaced: deque[Visit] = deque(maxlen=REMEMBER_VISITS)
        self._waiting_card: Claim | None = None
        self._looked_s = self._now_s = self._ignoring_until_s = -math.inf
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
        faces = self._inspector.find(frame, occupied=self.visit is not None, following=self.visitor is not None)
        if faces is None:
            return
        if (visit := self.visit) and visit.told_s is not None and frame.time - visit.told_s >= TURN_S:
            visit.told_s = frame.time
            self._tracker.pass_turn()
        self.faces, self.visitor = faces, self._tracker.follow(faces, frame.image.shape, frame.time)
        if self.visitor is None:
            if self._tracker.too_far:
                self.prompt = "come_closer"
            elif self.visit is None:
                self.prompt = "look_at_camera" if self._waiting_card else "idle"
            return
        visit = self.visit = self.visit or Visit(Evidence(self._comparer), frame.time, frame.time)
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
        self._backoff.forget_old(now_s)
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
        self.ignore_faces(0)
        if self.visit and self.visitor is not None:
            self._claim(self.visit, claim)
        else:
            self._waiting_card, self.prompt = claim, "look_at_camera"

    def ignore_faces(self, seconds: float) -> None:
        """Whoever is at the door in this time is getting in another way, and must not be refused meanwhile."""
        self._ignoring_until_s, self._waiting_card = self._now_s + seconds, None

    def came_in_by_card(self, person_id: str) -> None:
        self.ignore_faces(0)
        if visit := self.visit:
            visit.decided, visit.answered, visit.admitted = True, len(visit.attempts), person_id
            visit.told_s = self._now_s

    def abandon_frame(self) -> None:
        """After an exception: nothing seen so far may count."""
        self._tracker.restart_pause()
        if visit := self.visit:
            visit.evidence.discard()
            if visit.decided or len(visit.attempts) >= self._settings.attempts:
                self._refuse(visit)
            else:
                self._deny_once(visit, "fault")

    def _consider(self, visit: Visit, frame: Frame, inspection: Inspection) -> None:
        if look := inspection.look:
            # Until the decision, the search settles a doubt. After it, a doubt would cost the next person their turn.
            if not visit.evidence.continues(look, strictly=visit.decided):
                visit = self._swap(visit, look)
            if card := self._waiting_card:
                self._waiting_card = None
                self._claim(visit, card)
            visit.evidence.add(look)
        if self.enrolling and not visit.claim:
            visit.decided, visit.answered = True, len(visit.attempts)
        visit.decided |= frame.time < self._ignoring_until_s
        if visit.decided:
            self.prompt = "idle"
        elif not self._tracker.paused:
            self.prompt = "hold_still"
        elif self._gate.mode == "lockdown":
            self._deny_once(visit, "lockdown")
        elif obstacle := self._obstacle(visit, inspection):
            self._stall(visit, obstacle)
        elif look:
            self._try(visit, frame, Attempt(look, inspection))

    def _try(self, visit: Visit, frame: Frame, attempt: Attempt) -> None:
        last = visit.attempts[-1] if len(visit.attempts) > visit.answered else None
        if last and last.verdict and last.verdict.matched and frame.time - last.look.time_s < self._settings.retry_s:
            self._admit_if_supported(visit, frame, last.verdict, attempt)
        elif len(visit.attempts) >= self._settings.attempts:
            self._refuse(visit)
        elif not self._attempt_is_due(visit, attempt):
            return
        elif self._backoff.blocks(visit.claimed, attempt.look, frame.time):
            self._deny_once(visit, "backoff")
            self.prompt = "wait"
        elif fusion := visit.evidence.fuse():
            self._attempt(visit, frame, attempt, fusion)
        else:
            self._stall(visit, "unsteady")

    def _swap(self, visit: Visit, look: Look) -> Visit:
        """Another face has taken the place. One that was here before resumes its own count of attempts."""
        self._answer_attempts(visit)
        visit.evidence.discard()
        if visit.claim:
            visit.claim, visit.decided = None, visit.decided or visit.tried  # or a card would buy the face new attempts
        known = (other for other in self._remembered() if other.evidence.continues(look, strictly=other.decided))
        if returning := next(known, None):
            self._displaced.remove(returning)
        self._displaced.append(visit)
        self.visit = visit = returning or Visit(Evidence(self._comparer), look.time_s, look.time_s)
        visit.seen_s, visit.blocked_s, visit.told_s = look.time_s, None, look.time_s if visit.decided else None
        self._tracker.restart_pause()
        self._gate.visitor_changed()
        return visit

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
        visit.decided, visit.blocked_s, visit.told_s = False, None, None
        self._gate.visitor_changed()

    def _obstacle(self, visit: Visit, inspection: Inspection) -> str | None:
        if not visit.claim and self._policy.needs_card():
            return "card_required"
        return self._policy.covering_obstacle(inspection.face.pattern) or inspection.flaw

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

    def _attempt_is_due(self, visit: Visit, attempt: Attempt) -> bool:
        if not visit.attempts:
            return True
        look, first, last = attempt.look, visit.attempts[0].look, visit.attempts[-1].look
        hint = self._policy.hint_after_mismatch(attempt.inspection)
        self.prompt = hint or "look_at_camera"
        # The last attempt is kept for when the visitor has followed the hint.
        unchanged = look.pattern.bit_count() >= last.pattern.bit_count()
        if hint and unchanged and len(visit.attempts) == self._settings.attempts - 1:
            self._hint(visit, hint)
            if look.time_s - first.time_s < self._settings.patience_s:
                return False
        return look.time_s - last.time_s >= self._settings.retry_s

    def _attempt(self, visit: Visit, frame: Frame, attempt: Attempt, fusion: Fusion) -> None:
        visit.blocked_s, visit.told_s, visit.tried = None, None, True
        visit.attempts.append(attempt)
        verdict = attempt.verdict = self._search(visit, fusion)
        attempt.refusal = "spoof" if verdict is None else "unknown" if verdict.matched else verdict.reason
        if verdict and verdict.matched:
            self._admit_if_supported(visit, frame, verdict, attempt)
        elif len(visit.attempts) >= self._settings.attempts or attempt.refusal == "empty_gallery":
            self._refuse(visit)

    def _search(self, visit: Visit, fusion: Fusion) -> Verdict | None:
        """None for an artefact, which is not searched for: a photo must not learn whom it resembles."""
        if not self._policy.is_live(fusion.liveness):
            return None
        with self._faults.guard("search"):
            attempts = self._policy.independent_attempts
            return self._recognizer.judge(fusion.probe, fusion.pattern, attempts=attempts, claimed=visit.claimed)

    def _match_alone(self, look: Look, person_id: str | None) -> Verdict | None:
        """An average may hold looks of somebody who has just left, so the newest must pass on its own, 1:1."""
        if not self._policy.is_live(look.liveness):
            return None
        with self._faults.guard("search"):
            verdict = self._recognizer.judge(look.probe, look.pattern, claimed=person_id)
        return verdict if verdict.matched else None

    def _admit_if_supported(self, visit: Visit, frame: Frame, verdict: Verdict, now: Attempt) -> None:
        look, person_id = now.look, verdict.person_id
        if (alone := self._match_alone(look, person_id)) is None:
            return
        second_try = bool(visit.said & HINTS.keys() or self._backoff.refusals_of(visit.claimed, look))
        candidate = Candidate(
            verdict, now.inspection, len(visit.attempts), bool(visit.claim), frame.time - visit.began_s, second_try
        )
        # A turn of the head can pass for a swap, and must not earn a second grant.
        already_in = not visit.claim and any(earlier.admitted == person_id for earlier in self._remembered())
        refusal = None if already_in else self._gate.admit(candidate, frame)
        visit.answered, visit.told_s, self.prompt = len(visit.attempts), frame.time, "idle"
        visit.decided = refusal != "stale"
        if refusal is None:
            visit.admitted = person_id
            self._backoff.admitted()
            if self._policy.may_learn(by_card=candidate.by_card):
                self._learner.offer(look, alone, by_card=candidate.by_card)

    def _refuse(self, visit: Visit, reason: str | None = None) -> None:
        visit.decided, visit.told_s, self.prompt = True, self._now_s, "idle"
        self._answer_attempts(visit, reason)

    def _answer_attempts(self, visit: Visit, reason: str | None = None) -> None:
        """No failed attempt goes without a refusal, and each such refusal counts towards the back-off."""
        last, cause = None, None
        if len(visit.attempts) > visit.answered:
            visit.answered, last = len(visit.attempts), visit.attempts[-1]
            self._backoff.refused(visit.claimed, last.look, self._now_s)
            reason = reason or last.refusal
            if reason == "unknown":
                cause = cause_of_mismatch(last.inspection)
        if reason:
            self._gate.deny(reason, self._frame_number, seen=last.inspection if last else None, cause=cause)

    def _deny_once(self, visit: Visit, reason: str) -> None:
        if reason not in visit.said:
            visit.said.add(reason)
            visit.told_s = self._now_s
            self._gate.deny(reason, self._frame_number, seen=self.inspection)

    def _hint(self, visit: Visit, hint: str) -> None:
        if hint not in visit.said:
            visit.said.add(hint)
            self._gate.hint(hint, self._frame_number)
