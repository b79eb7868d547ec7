"""Decides whether the nearest person is near enough."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from edge.bundle.manifest import Calibration
from edge.errors import ConfigError
from edge.gallery.matches import Neighbours

DEFAULT_FALSE_ACCEPT_RATE = 1e-3  # of strangers' attempts
LOOSEST_PAIR_RATE = 1e-5
TIE_MARGIN = 0.05
FULL_COHORT = 16  # fewer runners-up count for less: they are noisy, and so small a gallery has a margin already

Reason = Literal["match", "unknown", "ambiguous", "uncover", "empty_gallery"]


@dataclass(frozen=True)
class Verdict:
    reason: Reason
    person_id: str | None = None  # the nearest person, matched or not
    score: float | None = None
    threshold: float | None = None

    @property
    def matched(self) -> bool:
        return self.reason == "match"


def strength(lengths: NDArray[np.floating], weak_below: float) -> NDArray[np.floating]:
    """Up to 1. Blurred, dark and turned faces have short embeddings, and all resemble one another."""
    return np.minimum(lengths / weak_below, 1)


class Thresholds:
    def __init__(self, calibration: Calibration, false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE) -> None:
        if not 1e-6 <= false_accept_rate <= 1e-2:
            raise ConfigError(f"the false-accept rate must be from 1e-6 to 0.01, got {false_accept_rate}")
        self._calibration, self._rate = calibration, false_accept_rate
        self._rarities = -np.array(calibration.log_rates)
        self._scores = {pattern: np.array(scores) for pattern, scores in calibration.scores.items()}

    def largest_gallery(self, attempts: float = 1) -> int:
        """The most templates for which the calibration supports the false-accept rate."""
        return round(self._rate / attempts / self._calibration.lowest_rate)

    def calibrated(self, pattern: int, templates: int, attempts: float = 1) -> float:
        """The bundle's threshold, with the rate shared among `attempts` searches of `templates` templates."""
        pair_rate = min(self._rate / attempts / max(templates, 1), LOOSEST_PAIR_RATE)
        return float(self._score_at(pattern, -math.log10(pair_rate)))

    def judge(self, neighbours: Neighbours, attempts: float = 1, *, claimed: bool = False) -> Verdict:
        """Nothing here lowers the calibrated threshold: the gallery and a weak face can only raise it."""
        best, others = neighbours.best, neighbours.others
        if best is None:
            return Verdict("uncover" if neighbours.templates else "empty_gallery")
        weak_below = self._calibration.weak_below[best.pattern]
        probe, enrolled = strength(np.array([best.probe_length, best.enrolled_length]), weak_below).tolist()
        bar = self.calibrated(best.pattern, 1 if claimed else neighbours.templates, attempts)
        bar += self._crowding(best.pattern, others * probe, neighbours.templates)
        threshold = min(bar / (probe * enrolled), 1.0)
        reason: Reason = "unknown"
        if best.score >= threshold:  # false for a NaN
            reason = "match" if not len(others) or best.score - others[0] >= TIE_MARGIN else "ambiguous"
        return Verdict(reason, best.person_id, best.score, threshold)

    def _crowding(self, pattern: int, others: NDArray[np.float32], templates: int) -> float:
        """How much nearer this face is to the other people than calibration expects of impostors.

        One camera, one room or one kind of face makes everybody more alike, and the runners-up show it.
        """
        rates = (np.arange(len(others)) + 1.5) / (templates + 0.5)  # where each rank falls, on average
        excess = others - self._score_at(pattern, -np.log10(rates))
        return max(float(excess.sum()) / max(len(others), FULL_COHORT), 0.0)

    def _score_at(self, pattern: int, rarity: float | NDArray[np.float64]) -> NDArray[np.float64]:
        """The score that one impostor pair in 10**rarity exceeds; past the table, one that nobody reaches."""
        return np.interp(rarity, self._rarities, self._scores[pattern], right=1.0)
