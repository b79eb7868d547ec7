"""Whether one person's photos agree with one another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge.bundle.manifest import Calibration
from edge.bundle.patterns import CLEAR
from edge.enrolment.records import Portrait
from edge.gallery.records import Template
from edge.vision.embedding import MaskedHead

ALIKE_LOG_RATE = -1.5  # photos of one person agree, on average, better than all but this share of strangers' pairs
SAME_LOG_RATE = -4.0  # and one pair this close is enough


class Agreement:
    def __init__(self, calibration: Calibration, head: MaskedHead) -> None:
        self._calibration, self._head = calibration, head
        rarities = np.negative(calibration.log_rates)
        self.alike, self.same = np.interp([-ALIKE_LOG_RATE, -SAME_LOG_RATE], rarities, calibration.scores[CLEAR])

    def any_same(self, first: Sequence[Portrait], second: Sequence[Portrait]) -> bool:
        return any(one.embedding @ other.embedding >= self.same for one in first for other in second)

    def odd_ones(self, new: Sequence[Portrait], enrolled: Sequence[Template]) -> list[bool]:
        if not new:
            return []
        known = [self._head.embed(one.map.ravel(), self._calibration.widen(one.pattern) or CLEAR) for one in enrolled]
        return odd_ones(np.stack([*known, *(face.embedding for face in new)]), len(known), self.alike, self.same)


def odd_ones(faces: NDArray[np.float32], enrolled: int, alike: float, same: float) -> list[bool]:
    """Which faces after the enrolled ones show another person: than those, else than most, else than the first."""
    scores = faces @ faces.T
    members = np.arange(len(faces)) < enrolled
    if not members.any():
        # Close pairs count twice, so that a stranger who is faintly like everybody is not taken for the subject.
        members[((scores >= alike).sum(1) + (scores >= same).sum(1)).argmax()] = True
    # Growing the group until nobody else fits means that a second run refuses the same photos as the first.
    while (joining := ~members & ((scores[members].mean(0) >= alike) | (scores[members].max(0) >= same))).any():
        members |= joining
    return (~members[enrolled:]).tolist()
