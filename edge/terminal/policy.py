"""The site's rules that do not depend on who is there: factors, masks, and what is too unsafe to start."""

from functools import lru_cache

from edge.backends.cores import MAX_DEFAULT_THREADS, usable_cores
from edge.bundle.patterns import EYES, MOUTH, pattern_of
from edge.errors import ConfigError
from edge.gallery.capacity import DoorRules
from edge.gallery.timekeeping import TerminalClock
from edge.recognizer import Recognizer
from edge.system.clock import TimeSource, Trust
from edge.terminal.audit import AuditLog
from edge.terminal.config import TerminalConfig
from edge.terminal.inspection import Inspection

# What a visitor is told while each obstacle stands. If it stays, the obstacle is the reason for the refusal.
HINTS = {
    "card_required": "present_card",
    "eyes_covered": "uncover_eyes",
    "too_covered": "uncover_face",
    "mask_required": "wear_mask",
    "nose_uncovered": "cover_nose",
    "mask_forbidden": "uncover_face",
    "too_small": "come_closer",
    "turned_away": "look_at_camera",
    "too_dark": "poor_light",
    "too_bright": "poor_light",
    "blurred": "hold_still",
    "unsteady": "hold_still",
}


# Attempts a second apart see nearly the same face, so each after the first adds only this much of a new chance.
# Three were measured to be worth 1.5 to 1.9: `lab/benchmarks/terminal.py attempts`.
REPEAT_WORTH = 0.5
NOSE_TIP, LIPS = pattern_of([4]), pattern_of([7])
TURNED_DEGREES = 25  # well inside the angles at which a face is not tried at all


def cause_of_mismatch(seen: Inspection) -> str:
    """What stood in the way of a face that matched nobody: light, angle, cover, or else it is simply no match."""
    quality = seen.quality
    if quality.poorly_lit:
        return "light"
    if max(abs(quality.yaw), abs(quality.pitch), abs(quality.roll)) > TURNED_DEGREES:
        return "angle"
    return "cover" if seen.face.pattern or seen.face.brow_covered else "no_match"


def is_masked(pattern: int) -> bool:
    """Most of the mouth's row is covered. A scarf or a hand counts too."""
    return (pattern & MOUTH).bit_count() >= 2


def open_recognizer(config: TerminalConfig) -> Recognizer:
    # The web server has the other half of the cores, and a network is as slow as its slowest thread.
    own_cores = min(max(usable_cores() // 2, 1), MAX_DEFAULT_THREADS) if config.web else None
    return Recognizer(
        config.gallery,
        bundle=config.bundle,
        backend=config.backend,
        key_file=config.key_file,
        false_accept_rate=config.access.false_accept_rate,
        threads=config.threads or own_cores,
    )


def open_clock(audit: AuditLog, trust: Trust, source: TimeSource | None = None) -> TerminalClock:
    last = audit.last()
    not_before = last.event.time if last else None
    return TerminalClock(audit.gallery, trust=trust, source=source, not_before=not_before, history=audit.days_in_use())


class Policy:
    def __init__(self, config: TerminalConfig, recognizer: Recognizer) -> None:
        self._config, self._recognizer = config, recognizer
        self.independent_attempts = 1 + REPEAT_WORTH * (config.visit.attempts - 1)
        self._largest_gallery = recognizer.thresholds.largest_gallery(self.independent_attempts)
        self._people = lru_cache(maxsize=1)(lambda revision: recognizer.gallery.face_count())
        has_liveness, enabled = bool(recognizer.bundle.manifest.liveness), config.liveness.enabled
        self.checks_liveness = has_liveness if enabled is None else enabled
        self._refuse_unsafe_start()

    def needs_card(self) -> bool:
        """Asked afresh for each attempt, since the gallery grows while the terminal runs."""
        factors = self._config.access.factors
        if factors == "auto":
            return self._people(self._recognizer.gallery.revision()) > self._largest_gallery
        return factors == "card_and_face"

    def rules(self) -> DoorRules:
        """For enrolment, which must not tip this door into asking everybody for a card unawares."""
        access = self._config.access
        limited = access.factors == "auto" and not self.needs_card()
        return DoorRules(
            false_accept_rate=access.false_accept_rate, attempts=self.independent_attempts, limited=limited
        )

    def may_learn(self, *, by_card: bool) -> bool:
        return self._config.access.learn_looks and (by_card or self.checks_liveness)

    def problem(self) -> str | None:
        """Why nobody can get in, if that is so."""
        if self._config.doors.wiegand_reader or not self._config.camera.live or not self.needs_card():
            return None
        if self._config.access.factors == "card_and_face":  # a simulated door is given its cards
            missing = "card and face needs a card reader: add a [wiegand_reader] section"
            return missing if self._config.doors.has_real_output else None
        return (
            f"the bundle's calibration supports the face alone up to {self._largest_gallery:,} people, and the "
            "gallery has more: add a [wiegand_reader] for card and face, or raise access.false_accept_rate"
        )

    def covering_obstacle(self, pattern: int) -> str | None:
        if self._recognizer.bundle.manifest.calibration.widen(pattern) is None:
            return "eyes_covered" if pattern & EYES else "too_covered"
        masks = self._config.access.masks
        if masks == "required" and not (is_masked(pattern) and pattern & NOSE_TIP):
            return "nose_uncovered" if is_masked(pattern) else "mask_required"
        return "mask_forbidden" if masks == "forbidden" and is_masked(pattern) else None

    def hint_after_mismatch(self, seen: Inspection) -> str | None:
        """What the visitor could do about it. A headscarf, which covers only the sides, gets no hint."""
        if cause_of_mismatch(seen) == "light":
            return "poor_light"
        if seen.face.brow_covered:  # ahead of the eyes, which a cap's peak may be what covers
            return "lift_cap"
        if seen.face.pattern & EYES:
            return "uncover_eyes"
        may_unmask = self._config.access.masks != "required"
        return "uncover_face" if may_unmask and seen.face.pattern & (NOSE_TIP | LIPS) else None

    def is_live(self, liveness: float | None) -> bool:
        return not self.checks_liveness or (liveness or 0) >= self._config.liveness.threshold

    def _refuse_unsafe_start(self) -> None:
        access = self._config.access
        face_alone = access.factors != "card_and_face"  # `auto` too: the gallery may shrink
        guarded = self.checks_liveness or access.photos_may_open_the_door
        if self._config.doors.has_real_output and face_alone and not guarded:
            raise ConfigError(
                "with no liveness check, a photo would open this door. Add one with `facelatch-export liveness`, or "
                'under [access] set factors = "card_and_face" or photos_may_open_the_door = true'
            )
