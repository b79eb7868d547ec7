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

Reason = Literal["match", "unknown", "ambiguous", "uncover", "too_small", "empty_gallery"]


@dataclass(frozen=True)
class Verdict:
    reason: Reason
    person_id: str | None = None  # the nearest person, matched or not
    score: float | None = None
    threshold: float | None = None

    @property
    def matched(self) -> bool:
        return self.reason == "match"


class Thresholds:
    def __init__(self, calibration: Calibration, false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE) -> None:
        if not 1e-6 <= false_accept_rate <= 1e-2:
            raise ConfigError(f"the false-accept rate must be from 1e-6 to 0.01, got {false_accept_rate}")
        self._calibration, self._rate = calibration, false_accept_rate
        self._rarities = -np.array(calibration.log_rates)
        self._scores = {pattern: np.array(scores) for pattern, scores in calibration.scores.items()}

    def largest_gallery(self, attempts: int = 1) -> int:
        """The most templates for which the calibration supports the false-accept rate."""
        return round(self._rate / attempts / self._calibration.lowest_rate)

    def calibrated(self, pattern: int, templates: int, attempts: int = 1) -> float:
        """The bundle's threshold, with the rate shared among `attempts` searches of `templates` templates."""
        pair_rate = min(self._rate / attempts / max(templates, 1), LOOSEST_PAIR_RATE)
        return float(self._score_at(pattern, -math.log10(pair_rate)))

    def judge(self, neighbours: Neighbours, attempts: int = 1, *, claimed: bool = False) -> Verdict:
        best, others = neighbours.best, neighbours.others
        if best is None:
            return Verdict("uncover" if neighbours.templates else "empty_gallery")
        threshold = self.calibrated(best.pattern, 1 if claimed else neighbours.templates, attempts)
        reason: Reason = "unknown"
        if best.score >= threshold:  # false for a NaN
            reason = "match" if not len(others) or best.score - others[0] >= TIE_MARGIN else "ambiguous"
        return Verdict(reason, best.person_id, best.score, threshold)

    def _score_at(self, pattern: int, rarity: float | NDArray[np.float64]) -> NDArray[np.float64]:
        """The score that one impostor pair in 10**rarity exceeds; past the table, one that nobody reaches."""
        return np.interp(rarity, self._rarities, self._scores[pattern], right=1.0)
