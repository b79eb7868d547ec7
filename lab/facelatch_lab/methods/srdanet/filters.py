"""Learns a stage's filters in one pass over its patches."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from facelatch_lab.methods.framing import Greys
from facelatch_lab.methods.linear import Matrix, unit_columns


def patches_of(maps: Greys, size: int, stride: int = 1) -> Matrix:
    """(maps, size * size, places): the patch around each pixel, with zeros beyond the edge."""
    reach = size // 2
    padded = np.pad(maps, ((0, 0), (reach, reach), (reach, reach)))
    windows = sliding_window_view(padded, maps.shape[1:], axis=(1, 2))[..., ::stride, ::stride]
    return windows.reshape(len(maps), size * size, -1)


def convolve(maps: Greys, filters: Matrix) -> Greys:
    """(maps * filters, height, width). The filters sum to zero, which removes each patch's mean."""
    return (filters.reshape(len(filters), -1) @ patches_of(maps, filters.shape[1])).reshape(-1, *maps.shape[1:])


@dataclass(frozen=True, eq=False)
class Moments:
    """All that either kind of filter needs of the patches, each less its own mean."""

    scatter: NDArray[np.float64]  # (values, values)
    sums: NDArray[np.float64]  # (classes, values)
    counts: NDArray[np.float64]  # (classes,)

    @classmethod
    def of(cls, labelled: Iterable[tuple[int, Greys]], classes: int, size: int, stride: int) -> "Moments":
        values = size * size
        scatter, sums, counts = np.zeros((values, values)), np.zeros((classes, values)), np.zeros(classes)
        for label, maps in labelled:
            patches = patches_of(maps, size, stride)
            patches = patches - patches.mean(1, keepdims=True)
            scatter += (patches @ patches.transpose(0, 2, 1)).sum(0)
            sums[label] += patches.sum((0, 2))
            counts[label] += len(patches) * patches.shape[2]
        return cls(scatter, sums, counts)


def pca_filters(moments: Moments, count: int) -> Matrix:
    return _as_filters(np.linalg.eigh(moments.scatter)[1][:, ::-1][:, :count])


def srda_filters(moments: Moments, count: int, ridge: float) -> Matrix:
    """Spectral regression (Cai, He and Han, 2008): ridge regression of the patches on responses that name the class.

    The class indicators, less their mean, span the c - 1 responses, and all have the eigenvalue 1. So they are turned
    to the directions that the regression fits best, which ranks the filters as LDA would.
    """
    centre = moments.sums.sum(0) / moments.counts.sum()
    total = moments.scatter - moments.counts.sum() * np.outer(centre, centre)
    correlations = ((moments.sums - np.outer(moments.counts, centre)) / np.sqrt(moments.counts)[:, None]).T
    damping = ridge * np.trace(total) / len(total) + 1e-12
    regressions = np.linalg.solve(total + damping * np.eye(len(total)), correlations)
    directions, _ = np.linalg.qr(correlations.T)  # no more of them matter than a patch has values
    turn = np.linalg.eigh((correlations @ directions).T @ (regressions @ directions))[1][:, ::-1]
    return _as_filters(regressions @ (directions @ turn[:, : min(count, len(moments.counts) - 1)]))


def _as_filters(vectors: NDArray[np.float64]) -> Matrix:
    size = round(len(vectors) ** 0.5)
    return unit_columns((vectors - vectors.mean(0)).astype(np.float32)).T.reshape(-1, size, size)
