"""Learns a stage's filters in one pass over its patches."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.linalg import eigh

from facelatch_lab.methods.framing import Greys
from facelatch_lab.methods.linear import Matrix, unit_columns

PLACE = 2  # pixels a side: the patches that start in such a square of one person's pictures are one class


def convolve(maps: Greys, filters: Matrix) -> Greys:
    """(maps * filters, height, width), with zeros beyond the edge. The filters sum to zero, so a patch's mean drops."""
    reach = filters.shape[1] // 2
    padded = np.pad(maps, ((0, 0), (reach, reach), (reach, reach)))
    patches = sliding_window_view(padded, maps.shape[1:], axis=(1, 2)).reshape(len(maps), filters[0].size, -1)
    return (filters.reshape(len(filters), -1) @ patches).reshape(-1, *maps.shape[1:])


def patches_by_place(maps: Greys, size: int) -> Matrix:
    """(PLACE * PLACE, places, size * size), each patch less its mean.

    None reaches past the edge, where the step down to the padding would outweigh the face.
    """
    windows = sliding_window_view(maps, (size, size), axis=(1, 2))
    rows, columns = (length // PLACE * PLACE for length in windows.shape[1:3])
    shifted = [windows[:, row:rows:PLACE, column:columns:PLACE] for row, column in np.ndindex(PLACE, PLACE)]
    patches = np.reshape(shifted, (len(shifted), -1, size * size))
    return patches - patches.mean(-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Scatters:
    """All that either kind of filter needs of the patches. Each is (values, values)."""

    total: NDArray[np.float64]
    between: NDArray[np.float64]  # of people's mean patches, about everybody's mean at the same place

    @classmethod
    def of(cls, people: Iterable[Iterable[Greys]], size: int) -> "Scatters":
        """From the maps of each picture of each person.

        People are compared place by place. Over a whole picture the patches cancel out but for its border, and a
        person's mean patch says almost nothing of them.
        """
        total, between = np.zeros((2, size * size, size * size))
        everybody, samples = np.zeros(1), 0
        for pictures in people:
            sums, count = np.zeros(1), 0
            for maps in pictures:
                patches = patches_by_place(maps, size)
                total += (flat := patches.reshape(-1, size * size)).T @ flat
                sums, count = sums + patches.sum(0), count + len(patches)
            between += sums.T @ sums / count
            everybody, samples = everybody + sums, samples + count
        overall = everybody.sum(0)
        return cls(
            total - np.outer(overall, overall) / (samples * len(everybody)), between - everybody.T @ everybody / samples
        )


def pca_filters(scatters: Scatters, count: int) -> Matrix:
    return _as_filters(eigh(scatters.total)[1], count)


def srda_filters(scatters: Scatters, count: int, ridge: float) -> Matrix:
    """Spectral regression (Cai, He and Han, 2008): ridge regression of responses that name the class on the patches.

    SRDA's responses all have the eigenvalue 1, so it does not say which filters lead. The responses that the regression
    fits best give these eigenvectors, which are far cheaper to find where classes outnumber a patch's values.
    """
    damping = ridge * np.trace(scatters.total) / len(scatters.total) + 1e-12
    return _as_filters(eigh(scatters.between, scatters.total + damping * np.eye(len(scatters.total)))[1], count)


def _as_filters(vectors: NDArray[np.float64], count: int) -> Matrix:
    """The leading ones, from eigenvectors in rising order."""
    size, leading = round(len(vectors) ** 0.5), vectors[:, ::-1][:, :count]
    return unit_columns((leading - leading.mean(0)).astype(np.float32)).T.reshape(-1, size, size)
