"""Fits the tail of impostor scores that thresholds are read from."""

import math
from collections.abc import Collection
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

LOG_RATES = np.r_[-0.01, -np.arange(1, 45) / 4]
# Twice the share in a gallery that mixes fourteen groups evenly. A more uniform gallery raises its own threshold.
SAME_GROUP_SHARE = 1 / 7
FIT_FROM, FIT_TO = -1.5, -3.25  # log rates; further out, unlabelled photos of one person distort the tail
FEWEST_PAIRS_ABOVE = 30


def fit_tail(same_group: NDArray[np.floating], other_groups: NDArray[np.floating] | None = None) -> NDArray[np.float64]:
    """The score at each of LOG_RATES: as measured where pairs are plenty, then a Gaussian tail in Fisher's z."""
    grid = np.linspace(-1, 1, 4001)

    def share_above(scores: NDArray[np.floating]) -> NDArray[np.float64]:
        return 1 - np.searchsorted(np.sort(scores), grid) / len(scores)

    shares = share_above(same_group)
    if other_groups is not None and len(other_groups):
        shares = SAME_GROUP_SHARE * shares + (1 - SAME_GROUP_SHARE) * share_above(other_groups)
    measured = np.arctanh(np.interp(-(10**LOG_RATES), -shares, grid).clip(-0.9999, 0.9999))
    fit_to = min(max(FIT_TO, math.log10(FEWEST_PAIRS_ABOVE / len(same_group))), FIT_FROM - 0.5)
    fitted = np.flatnonzero((fit_to <= LOG_RATES) & (LOG_RATES <= FIT_FROM))
    deviations, last = -np.vectorize(NormalDist().inv_cdf)(10**LOG_RATES), fitted[-1]
    slope = np.polyfit(deviations[fitted], measured[fitted], 1)[0]
    measured[last:] = measured[last] + slope * (deviations[last:] - deviations[last])
    return np.tanh(measured)


def never_lower(tails: dict[int, NDArray[np.float64]], floors: Collection[int] = ()) -> dict[int, list[float]]:
    """Covering more of a face must never lower the bar: below that of `floors`, or of any pattern without them."""

    def bar(pattern: int) -> list[float]:
        parts = [part for part in (pattern, *(floors or tails)) if part & pattern == part]
        return np.max([tails[part] for part in parts], axis=0).round(4).tolist()

    return {pattern: bar(pattern) for pattern in tails}
