"""Learning and reporting work on maps less a neutral one, so that a dropped element becomes neutral and not zero.

Where a trunk's map is far from centred, zeroing even a few elements shifts every face the same way.
"""

import numpy as np
from numpy.typing import NDArray

from edge.vision.analyzer import Analyzer

RIDGE = 0.01  # of the embeddings' mean variance


class Centred(Analyzer):
    """Use its maps with a head from `shifted`, not with its own."""

    def __init__(self, analyzer: Analyzer, neutral: NDArray[np.float32]) -> None:
        super().__init__(analyzer.bundle, analyzer.backend)
        self._neutral = neutral

    def maps(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        return super().maps(crops) - self._neutral


def neutral_map(maps: NDArray[np.float32], head: NDArray[np.float32]) -> NDArray[np.float32]:
    """The map to expect of a face whose embedding is zero, by regression.

    The plain mean is the average of one kind of people. Filled with it, all other kinds would look more alike.
    """
    mean = maps.mean(0)
    spread = (maps - mean) @ head[:-1]
    scatter = (spread.T @ spread).astype(np.float64)
    scatter += (RIDGE * scatter.diagonal().mean() + 1e-30) * np.eye(len(scatter))
    weights = spread @ np.linalg.solve(scatter, mean @ head[:-1] + head[-1])
    return mean - weights.astype(np.float32) @ (maps - mean)


def shifted(head: NDArray[np.float32], by: NDArray[np.float32]) -> NDArray[np.float32]:
    """The head that gives the same embeddings from maps with `by` taken off."""
    return np.vstack([head[:-1], head[-1] + by @ head[:-1]])
