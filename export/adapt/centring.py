"""Learning and reporting work on maps less their mean, so that a dropped element becomes its mean and not zero.

Where a trunk's map is far from centred, zeroing even a few elements shifts every face the same way.
"""

import numpy as np
from numpy.typing import NDArray

from edge.vision.analyzer import Analyzer

FACES = 256


class Centred(Analyzer):
    """Use its maps with a head from `shifted`, not with its own."""

    def __init__(self, analyzer: Analyzer, mean: NDArray[np.float32]) -> None:
        super().__init__(analyzer.bundle, analyzer.backend)
        self._mean = mean

    def maps(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        return super().maps(crops) - self._mean


def mean_map(analyzer: Analyzer, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
    return analyzer.maps(crops[:: max(len(crops) // FACES, 1)]).mean(0)


def shifted(head: NDArray[np.float32], by: NDArray[np.float32]) -> NDArray[np.float32]:
    """The head that gives the same embeddings from maps with `by` taken off."""
    return np.vstack([head[:-1], head[-1] + by @ head[:-1]])
