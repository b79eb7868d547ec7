"""Tells a working camera from one that is silent, frozen or blacked out."""

import numpy as np

from edge.cameras.base import Image
from edge.cameras.settings import CameraSettings

BLACK_LEVEL = 20  # of 255; above a covered sensor's noise
LIT_SHARE = 0.02  # of the picture; more than a clock printed on it, less than a face
SAMPLES_A_SIDE = 48
FROZEN = "its picture is frozen"
BLACK = "its picture is black: it is covered, or the light is off"


class Health:
    """The reader reports what it sees; `fault` judges by the time, so a reader that is stuck cannot hide."""

    def __init__(self, settings: CameraSettings, now: float) -> None:
        self._settings = settings
        self._previous: Image | None = None
        self._state = (now + settings.open_timeout_s, "it sends no frames")  # when a fault is due, and which
        self._last_good = now

    def fault(self, now: float) -> str | None:
        due, symptom = self._state
        return symptom if now >= due else None

    def lost(self, cause: str) -> None:
        self._state = (0.0, cause)

    def accept(self, image: Image, now: float) -> bool:
        """Whether the picture shows something new."""
        step = max(1, min(image.shape[:2]) // SAMPLES_A_SIDE)
        sample = image[::step, ::step]
        previous, self._previous = self._previous, image.copy()  # the caller may draw on its own
        if np.count_nonzero(sample > BLACK_LEVEL) < LIT_SHARE * sample.size:
            self._reject(BLACK, self._settings.read_timeout_s)
            return False
        if (
            previous is not None
            and np.array_equal(sample, previous[::step, ::step])
            and np.array_equal(image, previous)
        ):
            self._reject(FROZEN, self._settings.frozen_timeout_s)
            return False
        self._last_good = now
        self._state = (now + self._settings.read_timeout_s, "it sends no fresh frames")
        return True

    def _reject(self, symptom: str, patience_s: float) -> None:
        already_faulty = self._state[0] == 0.0
        self._state = (0.0 if already_faulty else self._last_good + patience_s, symptom)
