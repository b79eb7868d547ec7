"""The paper's last stage, training on with the binary masks, as far as a frozen trunk allows: on the head alone."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve

from edge.bundle.patterns import blocks_of
from export.adapt.pairs import Pairs

MOST_BARE, MOST_COVERED = 2000, 3600  # the cost grows with the square of their sum
COVERED_WEIGHT = 0.3  # beside 1 for keeping bare faces' embeddings as they are
RIDGES = (1, 10, 50)  # times a map element's variance


def refitted_heads(
    pairs: Pairs, head: NDArray[np.float32], keep: NDArray[np.bool_] | None
) -> Iterator[NDArray[np.float32]]:
    """For each ridge, one head for all patterns that heeds less of what an occluder changes among the kept elements."""
    bare, rows = pairs.bare[:MOST_BARE], np.flatnonzero(pairs.patterns >= 0)[:MOST_COVERED]
    samples = np.empty((len(bare) + len(rows), bare.shape[1]), np.float32)
    samples[: len(bare)] = bare
    for change, row, pattern in zip(samples[len(bare) :], rows, pairs.patterns[rows].tolist(), strict=True):
        np.subtract(pairs.occluded[row], pairs.bare[pairs.sources[row]], out=change)
        if keep is not None:
            change *= keep[blocks_of(pattern)].all(0)
    wanted = -(samples @ head[:-1])
    wanted[: len(bare)] = 0
    # In the dual form, as a map may have far more elements than there are faces.
    gram = samples @ samples.T
    variance = gram.diagonal()[: len(bare)].mean() / bare.shape[1]
    slack = variance * np.repeat(np.array([len(bare), len(rows) / COVERED_WEIGHT], np.float32), [len(bare), len(rows)])
    for ridge in RIDGES:
        duals = solve(gram + np.diag(ridge * slack), wanted, assume_a="pos", overwrite_a=True)
        yield np.vstack([head[:-1] + samples.T @ duals, head[-1]])
