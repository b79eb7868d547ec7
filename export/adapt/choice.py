"""Chooses the method and the discard ratios on validation people."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge.bundle.patterns import CLEAR, EYES, MOUTH, NOSE, pattern_of
from edge.progress import track
from edge.vision.analyzer import Analyzer
from export.adapt.trials import Bank, Masks, Trial, own_trial
from export.calibration import PATTERNS
from export.covering import PatternCovers
from export.dictionary import binarise
from export.faces import FaceSet

WORN = (EYES, MOUTH, NOSE | MOUTH, pattern_of([4]) | MOUTH)  # sunglasses, a scarf, and a high and a low mask
VALIDATED = (*WORN, pattern_of([2, 5, 8]), pattern_of([0, 1, 3, 4]))  # and something at one side, or over one eye
WORN_WEIGHT = 3  # beside 1 for the others, which a door sees far less often
ROWS = (EYES, NOSE, MOUTH)
RATIOS = (0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.35, 0.45)

Discard = tuple[float, ...]  # for the blocks of each row


def mean_error(errors: Mapping[int, float]) -> float:
    weights = [WORN_WEIGHT if pattern in (CLEAR, *WORN) else 1 for pattern in errors]
    return float(np.average(list(errors.values()), weights=weights))


@dataclass(frozen=True, eq=False)
class Validation:
    trials: Mapping[int, Trial]  # by pattern, the clear one too

    @classmethod
    def of(cls, analyzer: Analyzer, faces: FaceSet, rng: Generator) -> "Validation":
        """Every other face is covered with each pattern, and tried against all the other photos."""
        covers, probed = PatternCovers(PATTERNS, analyzer.bundle.masks.geometry, rng), np.arange(0, len(faces), 2)
        gallery, trials = Bank(analyzer.enrolment_maps(faces.crops)), {}
        for pattern in track((CLEAR, *VALIDATED), "Covering validation faces"):
            probes = Bank(analyzer.maps(covers.cover(faces.crops[probed], pattern)))
            trials[pattern] = own_trial(probes, np.full_like(probed, pattern), probed, gallery, faces.people)
        return cls(trials)

    def error(self, pattern: int, head: NDArray[np.float32], masks: Masks | None) -> float:
        """False rejects at FAR 1e-3."""
        trial = self.trials[pattern]
        return 1 - trial.accepts(trial.scores(head, masks)).share

    def overall(self, head: NDArray[np.float32], masks: Masks | None) -> float:
        return mean_error({pattern: self.error(pattern, head, masks) for pattern in self.trials})


@dataclass(frozen=True, eq=False)
class Choice:
    method: str
    discard: Discard
    keep: NDArray[np.bool_]
    sweep: dict[str, dict[float, float]]  # mean false rejects of covered faces, by method and ratio, from 0
    without: dict[int, float]  # false rejects by pattern, with no masks
    chosen: dict[int, float]  # and with these

    def best_ratio(self, method: str) -> float:
        return min(RATIOS, key=self.sweep[method].__getitem__)


def choose(validation: Validation, head: NDArray[np.float32], means: Mapping[str, NDArray[np.float32]]) -> Choice:
    """The best method at one ratio, then each row's own. No worn pattern, nor the mean, may lose by the masks."""

    @cache
    def keep(method: str, discard: Discard) -> NDArray[np.bool_]:
        return binarise(means[method], np.repeat(discard, 3).tolist())

    @cache
    def error(pattern: int, method: str, discard: Discard) -> float:
        return validation.error(pattern, head, keep(method, discard))

    def errors(method: str, discard: Discard) -> dict[int, float]:
        """A row that a pattern does not touch cannot matter to it, so those results are shared."""
        touched = {p: tuple(d if p & row else 0 for d, row in zip(discard, ROWS, strict=True)) for p in VALIDATED}
        return {p: error(p, method, part) if any(part) else without[p] for p, part in touched.items()}

    def cost(discard: Discard) -> tuple[float, float]:
        found = errors(method, discard)
        return sum(max(found[p] - without[p], 0) for p in WORN), mean_error(found)

    without = {pattern: validation.error(pattern, head, None) for pattern in VALIDATED}
    sweep = {
        name: {ratio: mean_error(errors(name, (ratio,) * 3)) for ratio in (0, *RATIOS)}
        for name in track(list(means), "Sweeping the discard ratio")
    }
    method, ratio = min(((name, ratio) for name in means for ratio in RATIOS), key=lambda at: sweep[at[0]][at[1]])
    discard = min((0.0,) * 3, _descend((ratio,) * 3, cost), key=cost)
    return Choice(method, discard, keep(method, discard), sweep, without, errors(method, discard))


def _descend(discard: Discard, cost: Callable[[Discard], tuple[float, float]]) -> Discard:
    for row in (0, 2, 1):  # the nose's row is validated only together with the mouth's
        discard = min(((*discard[:row], ratio, *discard[row + 1 :]) for ratio in (0, *RATIOS)), key=cost)
    return discard
