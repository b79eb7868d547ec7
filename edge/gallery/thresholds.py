"""Decides whether the nearest person is near enough."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from edge.bundle.manifest import Calibration
from edge.bundle.patterns import closest
from edge.errors import ConfigError
from edge.gallery.matches import Hit, Neighbours

DEFAULT_FALSE_ACCEPT_RATE = 1e-3  # of strangers' attempts
LOOSEST_ATTEMPT_RATE = 1e-2
LOOSEST_PAIR_RATE = 1e-5
MOST_PEOPLE = 10_000  # at the default rate; the cohort's rule has been measured this far
TIE_MARGIN = 0.05
# One camera and one room make everybody more alike, and a small site has too few people to show by how much. By the
# number of people, what it pays instead: the fewest have few pairs to go wrong.
SMALL_SITE_MARGINS = {1: 0.025, 16: 0.045, 24: 0.045, 100: 0.0}
FEWEST_RUNNERS_UP = 16  # in format 1, fewer count for less

Reason = Literal["match", "unknown", "ambiguous", "uncover", "empty_gallery"]


@dataclass(frozen=True)
class Verdict:
    reason: Reason
    person_id: str | None = None  # the nearest person, matched or not
    score: float | None = None
    threshold: float | None = None
    runner_up: float | None = None  # the score of the nearest other person

    @property
    def matched(self) -> bool:
        return self.reason == "match"


class Thresholds:
    def __init__(self, calibration: Calibration, false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE) -> None:
        if not 1e-6 <= false_accept_rate <= LOOSEST_ATTEMPT_RATE:
            raise ConfigError(f"the false-accept rate must be from 1e-6 to 0.01, got {false_accept_rate}")
        self._calibration, self._cohort, self._rate = calibration, calibration.cohort, false_accept_rate
        self._rarities = -np.array(calibration.log_rates)
        self.margin, self._allowances = lru_cache(256)(self._margin), lru_cache(256)(self._find_allowances)

    def largest_gallery(self, attempts: float = 1) -> int:
        """The most people for whom the calibration supports the false-accept rate."""
        rivals = self._rate / attempts / self._calibration.lowest_rate
        if self._cohort is None:
            return round(rivals)
        people = 1 / room if (room := 1 / rivals - 1 / self._cohort.group_size) > 0 else math.inf
        return round(min(people, MOST_PEOPLE * self._rate / DEFAULT_FALSE_ACCEPT_RATE))

    def calibrated(self, pattern: int, templates: int, attempts: float = 1) -> float:
        """The cosine that impostors reach, with the rate shared among `attempts` searches of `templates` faces."""
        return self._bar(self._calibration.scores[pattern], max(templates, 1) * attempts)

    def _margin(self, pattern: int, people: int, attempts: float = 1) -> float:
        """How far a cosine must exceed the two faces' nearness to other people; without a cohort, the cosine itself."""
        if self._cohort is None:
            return self.calibrated(pattern, people, attempts)
        # A false match must stand out among the cohort and the site together, and a larger site makes that harder.
        rivals = 1 / (1 / max(people, 1) + 1 / self._cohort.group_size)
        return self._bar(self._cohort.scores[pattern], rivals * attempts)

    def judge(self, neighbours: Neighbours, attempts: float = 1, *, claimed: bool = False) -> Verdict:
        best, others = neighbours.best, neighbours.others
        if best is None:
            return Verdict("uncover" if neighbours.people else "empty_gallery")
        people = 1 if claimed else neighbours.people
        if self._cohort and best.nearness is not None:
            small, covered = self._allowances(best.pattern, neighbours.people)
            bar = best.nearness + self.margin(best.pattern, people, attempts) + small + covered * best.covered_share
        else:
            bar = self._without_cohort(neighbours, best, self.calibrated(best.pattern, people, attempts))
        threshold = min(bar, 1.0)
        reason: Reason = "unknown"
        if best.score >= threshold:  # false for a NaN
            reason = "match" if not len(others) or best.score - others[0] >= TIE_MARGIN else "ambiguous"
        return Verdict(reason, best.person_id, best.score, threshold, float(others[0]) if len(others) else None)

    def _without_cohort(self, neighbours: Neighbours, best: Hit, bar: float) -> float:
        """The rule that format 1 was calibrated for: a short embedding, or runners-up that lie close, raise the bar."""
        lengths = np.array([best.probe_length, best.enrolled_length])
        probe, enrolled = np.minimum(lengths / self._calibration.weak_below[best.pattern], 1).tolist()
        rates = (np.arange(len(neighbours.others)) + 1.5) / (neighbours.people + 0.5)  # where each rank falls
        expected = np.interp(-np.log10(rates), self._rarities, self._calibration.scores[best.pattern])
        excess = float((neighbours.others * probe - expected).sum()) / max(len(expected), FEWEST_RUNNERS_UP)
        return (bar + max(excess, 0.0)) / (probe * enrolled)

    def _bar(self, scores: list[float], pairs: float) -> float:
        """With the rate shared among these pairs; past the table, a score that nobody reaches."""
        rarity = -math.log10(min(self._rate / pairs, LOOSEST_PAIR_RATE))
        return float(np.interp(rarity, self._rarities, scores, right=1.0))

    def _find_allowances(self, pattern: int, people: int) -> tuple[float, float]:
        """For a site too small to speak for itself, and for a person enrolled or learned with their face covered."""
        assert self._cohort
        small = np.interp(people, list(SMALL_SITE_MARGINS), list(SMALL_SITE_MARGINS.values()))
        return float(small), self._cohort.covered_margins[closest(pattern, self._cohort.covered_margins)]
