"""Runs the networks on a frame, and no more of them than the scene calls for."""

import math
from dataclasses import dataclass

from edge.cameras import Frame
from edge.recognizer import Recognizer
from edge.terminal.evidence import Look
from edge.terminal.faults import Faults
from edge.terminal.tracking import MotionGate
from edge.vision.analyzer import Face
from edge.vision.detection import Detection
from edge.vision.liveness import Liveness
from edge.vision.quality import Flaw, Quality, QualityLimits, measure_quality

# Stricter on yaw than enrolment: somebody who stops side-on to the door is not asking to come in.
LIMITS = QualityLimits(max_yaw=32)
SEARCH_EVERY_S = 0.25  # the whole frame, while one visitor is followed: half of the usual pause


@dataclass(frozen=True, eq=False)
class Inspection:
    face: Face  # its pattern is the covered blocks as they were seen
    quality: Quality
    flaw: Flaw | None
    look: Look | None  # None if the face is flawed or too covered to compare


class Inspector:
    def __init__(self, recognizer: Recognizer, faults: Faults, checks_liveness: bool) -> None:
        self._recognizer, self._faults = recognizer, faults
        self._liveness = Liveness(recognizer.bundle, recognizer.backend) if checks_liveness else None
        self._motion = MotionGate()
        self._found, self._searched_s = list[Detection](), -math.inf

    def find(self, frame: Frame, *, occupied: bool, following: bool) -> list[Detection] | None:
        """The faces, or None for a still scene that was not searched. `following`: the last frame had a visitor."""
        analyzer = self._recognizer.analyzer
        with self._faults.guard("detection"), self._recognizer.turn:
            if not (occupied or self._motion.stirred(frame.image, frame.time) or self._faults.has("detection")):
                return None
            # Always from the last search's face: a chain of glances would wander, even on a still picture.
            is_alone = following and len(self._found) == 1 and 0 <= frame.time - self._searched_s < SEARCH_EVERY_S
            if is_alone and (same := analyzer.find_again(frame.image, self._found[0])):
                return same
            self._found, self._searched_s = analyzer.find_in_frame(frame.image), frame.time
            return self._found

    def inspect(self, frame: Frame, detection: Detection, *, for_grant: bool) -> Inspection:
        """Liveness is measured only `for_grant`, and on the very frame that the look is taken from."""
        bundle = self._recognizer.bundle
        with self._faults.guard("recognition"), self._recognizer.turn:
            (face,) = self._recognizer.analyzer.describe(frame.image, [detection])
            quality = measure_quality(face.crop, detection, bundle.masks.geometry, face.pattern)
        flaw, pattern = LIMITS.flaw(quality), bundle.manifest.calibration.widen(face.pattern)
        if flaw or pattern is None:
            return Inspection(face, quality, flaw[0] if flaw else None, None)
        liveness = None
        if self._liveness and for_grant:
            with self._faults.guard("liveness"), self._recognizer.turn:
                liveness = self._liveness.score(frame.image, detection.box)
        look = Look(frame.time, face.map, self._recognizer.index.probe(face.map), pattern, quality.score, liveness)
        return Inspection(face, quality, None, look)
