"""The recent looks at one visitor, and whether two looks show one person. They live in memory only."""

from collections import deque
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from edge.gallery.index.probe import Probe
from edge.recognizer import Recognizer

MAX_AGE_S = 1.0
MIN_FUSED = 2
MAX_FUSED = 4
LIVENESS_MEMORY = 30  # looks
# Two frames of one face, moments apart, are far more alike than two photos of it. Two people in the same sunglasses
# under the same lamp can be as alike as two photos, but not as two frames.
SAME_SIGHTING = 0.8


@dataclass(frozen=True, eq=False)
class Look:
    time_s: float
    map: NDArray[np.float32]
    probe: Probe
    pattern: int  # a calibrated one
    quality: float
    liveness: float | None  # None: not measured

    def can_join(self, newest: "Look") -> bool:
        checked_alike = (self.liveness is None) == (newest.liveness is None)
        return checked_alike and self.pattern == newest.pattern and newest.time_s - self.time_s <= MAX_AGE_S


@dataclass(frozen=True, eq=False)
class Fusion:
    probe: Probe
    pattern: int
    liveness: float | None


class LookComparer:
    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self._one_to_one_bar = cache(partial(recognizer.thresholds.calibrated, templates=1))

    def may_be_one_person(self, first: Look, second: Look) -> bool:
        """The bar is that of a 1:1 match, which a turn of the head or a mask put on usually clears."""
        pattern = self._recognizer.bundle.manifest.calibration.widen(first.pattern | second.pattern)
        if pattern is None:
            return False
        return self._cosine(first, second, pattern) >= self._one_to_one_bar(pattern)

    def one_sighting(self, first: Look, second: Look) -> bool:
        """The stricter question. It cannot be asked across a change of cover, where the looser one stands in."""
        if first.pattern != second.pattern:
            return self.may_be_one_person(first, second)
        return self._cosine(first, second, first.pattern) >= SAME_SIGHTING

    def _cosine(self, first: Look, second: Look, pattern: int) -> float:
        return first.probe.under(pattern).cosine(second.probe.under(pattern))


class Evidence:
    def __init__(self, comparer: LookComparer) -> None:
        self._comparer = comparer
        self._looks: deque[Look] = deque(maxlen=16)
        self._liveness: deque[float] = deque(maxlen=LIVENESS_MEMORY)
        self._latest: Look | None = None
        self._best: Look | None = None

    def continues(self, look: Look, *, strictly: bool) -> bool:
        """Whether this is still the same person. The best look so far bridges a turn of the head."""
        if self._latest is None or self._best is None:
            return True
        same = self._comparer.one_sighting if strictly else self._comparer.may_be_one_person
        return same(look, self._latest) or same(look, self._best)

    def add(self, look: Look) -> None:
        self._looks.append(look)
        self._latest = look
        if self._best is None or look.quality > self._best.quality:
            self._best = look
        if look.liveness is not None:
            self._liveness.append(look.liveness)

    def discard(self) -> None:
        """Drop all that could count towards a grant, and keep only enough to know the person again."""
        self._looks.clear()
        self._liveness.clear()

    def fuse(self) -> Fusion | None:
        """The newest look, averaged with the best recent ones like it; None until there are enough."""
        *older, newest = self._looks
        recent = [look for look in older if look.can_join(newest)]
        # Each is checked against the newest: a chain of neighbours could lead from one face to another.
        alike = [look for look in recent if self._comparer.may_be_one_person(look, newest)]
        chosen = [newest, *sorted(alike, key=lambda look: -look.quality)[: MAX_FUSED - 1]]
        if len(chosen) < MIN_FUSED:
            return None
        scores = [look.liveness for look in chosen if look.liveness is not None]
        # Both must pass, so that neither a lucky moment nor a live face shown earlier carries a photo.
        liveness = min(sum(scores) / len(scores), sum(self._liveness) / len(self._liveness)) if scores else None
        return Fusion(Probe.mean([look.probe for look in chosen]), newest.pattern, liveness)
