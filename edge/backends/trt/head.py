"""The linear head's weights in device memory."""

import math

import numpy as np
from numpy.typing import NDArray

from edge.backends.trt.gpu import Gpu
from edge.backends.trt.part import Part

SLICE = 64  # rows that one thread adds up


class GpuHead(Part):
    def __init__(self, gpu: Gpu, weights: NDArray[np.float32]) -> None:
        super().__init__(gpu)
        weights = np.ascontiguousarray(weights, np.float32)
        rows, columns = weights.shape
        slices = math.ceil(rows / SLICE)
        with self._making():
            self._vector, self._product = self._buffer((rows,), np.float32), self._buffer((columns,), np.float32)
            matrix, parts = self._allocate(4 * rows * columns), self._allocate(4 * slices * columns)
            with gpu.finishing():
                gpu.cuda.memcpy_htod_async(matrix, weights, gpu.stream)

            def enqueue() -> None:
                self._vector.upload()
                gpu.launch(
                    "multiply_slices", slices * columns, self._vector.address, matrix, parts, rows, columns, SLICE
                )
                gpu.launch("add_slices", columns, parts, self._product.address, slices, columns)
                self._product.download()

            self._launch = self._record(enqueue)

    def product(self, vector: NDArray[np.float32]) -> NDArray[np.float32]:
        with self._open():
            self._vector.host[:] = vector
            with self._gpu.finishing():
                self._launch()
            return self._product.host.copy()
