"""A search index's rows in host memory."""

import numpy as np
from numpy.typing import NDArray


class CpuMatrix:
    def __init__(self, columns: int) -> None:
        self._rows = np.zeros((0, columns), np.int8)

    def write(self, start: int, rows: NDArray[np.int8]) -> None:
        if (end := start + len(rows)) > len(self._rows):
            self._rows = np.pad(self._rows, ((0, end + end // 4 - len(self._rows)), (0, 0)))
        self._rows[start:end] = rows

    def dot(self, vector: NDArray[np.int8], count: int) -> NDArray[np.float32]:
        return self._rows[:count].astype(np.float32) @ vector.astype(np.float32)

    def close(self) -> None:
        self._rows = self._rows[:0].copy()
