"""Where the visitor is: whether anything moved, which face is at the door, and whether it has paused."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.terminal.config import VisitSettings
from edge.vision.alignment import place_of
from edge.vision.detection import Detection

THUMBNAIL = (64, 48)
CHANGED_LEVELS = 12  # grey levels; above a sensor's noise once four pixels are averaged
CHANGED_SPOTS = 4  # the smallest face that can enter covers about 30
SETTLE_S = 1.0  # keep looking after the last movement, in case the detector missed a face as it stopped

# Over the default half-second pause, a quarter of a face is about 0.1 m/s: a tenth of a slow walk.
MAX_DRIFT = 0.25
MAX_GROWTH = 1.12
MAX_GAP_S = 0.4  # unseen for longer, a face may have been anywhere
CLEARLY_NEARER = 1.25


class MotionGate:
    """Spares the detector while the scene is still."""

    def __init__(self) -> None:
        self._reference: NDArray[np.uint8] | None = None
        self._moved_s = 0.0

    def stirred(self, picture: NDArray[np.uint8], now_s: float) -> bool:
        small = cv2.resize(picture, THUMBNAIL, interpolation=cv2.INTER_LINEAR)
        grey = np.asarray(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY), np.uint8)
        # The reference is the scene at its last change, not the last frame, so that a slow approach adds up.
        if (
            self._reference is None
            or np.count_nonzero(cv2.absdiff(grey, self._reference) > CHANGED_LEVELS) >= CHANGED_SPOTS
        ):
            self._reference, self._moved_s = grey, now_s
        return now_s - self._moved_s <= SETTLE_S


class Position(NamedTuple):
    time_s: float
    centre: complex
    size: float
    glanced: bool


class Tracker:
    """Follows the nearest face in the trigger zone. Who it belongs to is not geometry's to say: see `Evidence`."""

    def __init__(self, settings: VisitSettings) -> None:
        self._settings = settings
        self._trail: deque[Position] = deque(maxlen=2048)  # all of them near the newest
        self._passing = False
        self.too_far = False  # a face is in the zone, but too small

    def follow(self, faces: Sequence[Detection], shape: tuple[int, ...], now_s: float) -> Detection | None:
        """The face at the door, among `faces` (largest first) in a picture of this shape."""
        (height, width), passing, self._passing = shape[:2], self._passing, False
        left, top, right, bottom = self._settings.zone
        inside = [
            (face, position)
            for face, position in ((face, Position(now_s, *place_of(face.landmarks), face.glanced)) for face in faces)
            if left <= position.centre.real / width <= right and top <= position.centre.imag / height <= bottom
        ]
        near = [pair for pair in inside if pair[0].box[2] >= self._settings.min_face * min(height, width)]
        self.too_far = bool(inside) and not near
        if self._trail and now_s - self._trail[-1].time_s > MAX_GAP_S:
            self._trail.clear()
        if not near:
            return None
        # Of two people side by side, stay with one until their turn is over, or neither would ever seem to pause.
        rivals = [pair for pair in near if pair[1].size * CLEARLY_NEARER >= near[0][1].size]
        rivals.sort(key=lambda pair: pair[1].centre.real)
        distances = [abs(pair[1].centre - self._trail[-1].centre) if self._trail else -pair[1].size for pair in rivals]
        face, position = rivals[(distances.index(min(distances)) + passing) % len(rivals)]
        self._extend(position)
        return face

    @property
    def paused(self) -> bool:
        return len(self._trail) > 2 and self._trail[-1].time_s - self._trail[0].time_s >= self._settings.pause_s

    def pass_turn(self) -> None:
        """Move on to the next face that is as near, if the next frame has one. Somebody behind has to step up."""
        self._passing = True

    def restart_pause(self) -> None:
        while len(self._trail) > 1:
            self._trail.popleft()

    def _extend(self, position: Position) -> None:
        trail = self._trail
        while len(trail) > 2 and position.time_s - trail[1].time_s >= self._settings.pause_s:
            trail.popleft()
        _, centre, size, glanced = position
        smallest, largest, reach, steady = size / MAX_GROWTH, size * MAX_GROWTH, size * MAX_DRIFT, 0
        for _, past_centre, past_size, past_glanced in reversed(trail):
            same_size = past_glanced != glanced or smallest <= past_size <= largest  # only like compares with like
            if not (same_size and abs(centre - past_centre) <= reach):
                break
            steady += 1
        while len(trail) > steady:
            trail.popleft()
        trail.append(position)
