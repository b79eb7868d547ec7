"""Rates, with their intervals. A pair that could not be scored has the score MISSED, and always counts as an error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

MISSED = -2.0  # below any cosine
_Z = 1.959964  # a two-sided 95% interval


@dataclass(frozen=True)
class Rate:
    count: int
    total: int

    @classmethod
    def of(cls, outcomes: ArrayLike) -> "Rate":
        return cls(int(np.count_nonzero(outcomes)), int(np.size(outcomes)))

    @property
    def share(self) -> float:
        return self.count / max(self.total, 1)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's. It takes attempts as independent, so it is too narrow where one person makes several."""
        centre = (self.count + _Z**2 / 2) / (self.total + _Z**2)
        half = _Z * math.sqrt(self.count * (1 - self.share) + _Z**2 / 4) / (self.total + _Z**2)
        return max(centre - half, 0), min(centre + half, 1)

    def to_json(self) -> dict[str, object]:
        return {"rate": self.share, "interval": self.interval, "count": self.count, "total": self.total}

    def __str__(self) -> str:
        low, high = self.interval
        return f"{100 * self.share:.2f} ({100 * low:.2f}-{100 * high:.2f})"


def true_accepts(scores: NDArray[np.floating], genuine: NDArray[np.bool_], false_accept_rate: float) -> Rate:
    """Genuine pairs above the lowest threshold that lets through no more than that share of scored impostors."""
    impostors = np.sort(scores[~genuine & (scores > MISSED)])[::-1]
    threshold = impostors[int(false_accept_rate * len(impostors))] if len(impostors) else math.inf
    return Rate.of(scores[genuine] > threshold)


def rank_one(scores: NDArray[np.floating], genuine: NDArray[np.bool_]) -> Rate:
    """Of the probes (rows) whose person has a reference, those nearer to it than to anybody else's."""
    own, others = np.where(genuine, scores, MISSED).max(1), np.where(genuine, MISSED, scores).max(1)
    return Rate.of((own > others)[genuine.any(1)])


def cross_validated_accuracy(folds: Sequence[tuple[NDArray[np.floating], NDArray[np.bool_]]]) -> Rate:
    """LFW's protocol: each fold of (scores, genuine) is judged at the best threshold of the others."""
    thresholds = np.linspace(-1, 1, 2001)[:, None]
    right = np.array([(((scores > thresholds) == genuine) & (scores > MISSED)).sum(1) for scores, genuine in folds])
    chosen = (right.sum(0) - right).argmax(1)
    return Rate(int(right[np.arange(len(folds)), chosen].sum()), sum(len(scores) for scores, _ in folds))
