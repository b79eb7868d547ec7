"""A search's scores in host memory, and the picking of the best."""

from typing import Protocol, cast

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Scores

_LOWEST = np.finfo(np.float32).min


class Products(Protocol):
    def write(self, start: int, rows: NDArray[np.int8]) -> None: ...

    def dot(self, vector: NDArray[np.int8], count: int) -> NDArray[np.number]: ...

    def close(self) -> None: ...


class HostScores:
    def __init__(self, values: NDArray[np.float32]) -> None:
        self.values = values  # NaN or minus infinity at absent rows

    def highest(self, count: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        scores, groups, floor = self.values, 32 * count, _LOWEST
        if len(scores) > groups:  # the groups' peaks bound the answer from below, for a fraction of a partition's cost
            peaks = np.fmax.reduce(scores[: len(scores) // groups * groups].reshape(-1, groups), initial=_LOWEST)
            peaks.sort()
            floor = peaks[-count]
        (places,) = (scores >= floor).nonzero()
        places = places[scores[places].argsort()[: -count - 1 : -1]]
        return places, scores[places]


class HostMatrix:
    """Scales the products of a matrix in host memory."""

    def __init__(self, products: Products) -> None:
        self._products = products
        self._scales = np.zeros(0, np.float32)

    def write(self, start: int, rows: NDArray[np.int8], scales: NDArray[np.float32]) -> None:
        self._products.write(start, rows)
        if (end := start + len(rows)) > len(self._scales):
            self._scales = np.concatenate([self._scales, np.zeros(end + end // 4 - len(self._scales), np.float32)])
        self._scales[start:end] = scales

    def scores(self, vector: NDArray[np.int8], count: int, weight: float, onto: Scores | None = None) -> HostScores:
        scores = self._products.dot(vector, count).astype(np.float32)
        scores *= self._scales[:count]
        scores *= weight
        if onto is not None:
            scores += cast(HostScores, onto).values
        return HostScores(scores)

    def close(self) -> None:
        self._products.close()
