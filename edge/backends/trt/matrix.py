"""A search index in device memory. Its scores stay there, and only the groups that hold the best come back."""

import math
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Scores
from edge.backends.scores import HostScores
from edge.backends.trt.gpu import Gpu
from edge.backends.trt.part import Part

LINE = 128  # the kernel reads rows in steps of this many bytes
THREADS_PER_ROW = 8
MIN_CAPACITY = 256
GROUPS = 1024  # ranking their peaks takes the square of this


class GpuScores(Part):
    """Room for the scores of `capacity` rows."""

    def __init__(self, gpu: Gpu, capacity: int) -> None:
        super().__init__(gpu)
        self.count = 0
        with self._making():
            self.address, self._peaks = self._allocate(4 * capacity), self._allocate(4 * GROUPS)
            self._picked = self._buffer((capacity + 2 * GROUPS,), np.float32)

    def highest(self, count: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        gpu, groups = self._gpu, min(max(self.count, 1), GROUPS)
        size, wanted = math.ceil(max(self.count, 1) / groups), min(int(count), groups)
        with self._open():
            with gpu.finishing():
                gpu.launch("find_peaks", groups, self.address, self._peaks, self.count, groups)
                arrays = self.address, self._peaks, self._picked.address
                gpu.launch("pick_groups", groups, *arrays, self.count, groups, size, wanted)
                self._picked.download(wanted * (size + 1))
            lines = self._picked.host[: wanted * (size + 1)].reshape(wanted, size + 1)
            places, scores = HostScores(lines[:, 1:].ravel()).highest(count)
            line, member = np.divmod(places, size)
            return lines[line, 0].astype(np.intp) + member * groups, scores


class _Storage(Part):
    def __init__(self, gpu: Gpu, capacity: int, stride: int) -> None:
        super().__init__(gpu)
        self.capacity = capacity
        with self._making():
            self.rows, self.scales = self._allocate(capacity * stride), self._allocate(4 * capacity)
            self.vector = self._buffer((stride,), np.int8)
            self.scores = self._resources.enter_context(closing(GpuScores(gpu, capacity)))
            with gpu.finishing():
                gpu.cuda.memset_d8_async(self.rows, 0, capacity * stride, gpu.stream)
                gpu.cuda.memset_d8_async(self.scales, 0, 4 * capacity, gpu.stream)


class GpuMatrix(Part):
    def __init__(self, gpu: Gpu, columns: int) -> None:
        super().__init__(gpu)
        self._columns, self._stride = columns, math.ceil(columns / LINE) * LINE
        self._storage = _Storage(gpu, MIN_CAPACITY, self._stride)
        self._resources.callback(lambda: self._storage.close())

    def write(self, start: int, rows: NDArray[np.int8], scales: NDArray[np.float32]) -> None:
        if start < 0 or rows.dtype != np.int8 or rows.shape != (len(scales), self._columns):
            expected = len(scales), self._columns
            raise ValueError(f"expected int8 {expected} from row 0 on, got {rows.dtype} {rows.shape} at {start}")
        if not len(rows):
            return
        gpu, start, scales = self._gpu, int(start), np.ascontiguousarray(scales, np.float32)
        padded = np.zeros((len(rows), self._stride), np.int8)
        padded[:, : self._columns] = rows
        with self._open():
            if (end := start + len(rows)) > self._storage.capacity:
                self._grow(end + end // 4)
            with gpu.finishing():
                gpu.cuda.memcpy_htod_async(self._storage.rows + start * self._stride, padded, gpu.stream)
                gpu.cuda.memcpy_htod_async(self._storage.scales + 4 * start, scales, gpu.stream)

    def scores(self, vector: NDArray[np.int8], count: int, weight: float, onto: Scores | None = None) -> GpuScores:
        if vector.dtype != np.int8 or vector.shape != (self._columns,):
            raise ValueError(f"expected an int8 vector of {self._columns}, got {vector.dtype} {vector.shape}")
        with self._open(), self._gpu.finishing():
            storage, count = self._storage, int(count)
            if not 0 <= count <= storage.capacity:
                raise ValueError(f"cannot search {count} rows: fewer have been written")
            if onto is not None and not (isinstance(onto, GpuScores) and not onto.closed and onto.count == count):
                raise ValueError(f"cannot add to anything but the GPU's scores of {count} rows")
            scores = storage.scores if onto is None else onto
            storage.vector.host[: self._columns] = vector
            storage.vector.upload()
            arrays = storage.rows, storage.scales, storage.vector.address, scores.address
            settings = count, self._stride // 16, float(weight), int(onto is not None)
            self._gpu.launch("score_rows", count * THREADS_PER_ROW, *arrays, *settings)
            scores.count = count
        return scores

    def _grow(self, capacity: int) -> None:
        """If memory runs out, the old rows stay as they were."""
        gpu, old = self._gpu, self._storage
        new = _Storage(gpu, capacity, self._stride)
        try:
            with gpu.finishing():
                gpu.cuda.memcpy_dtod_async(new.rows, old.rows, old.capacity * self._stride, gpu.stream)
                gpu.cuda.memcpy_dtod_async(new.scales, old.scales, 4 * old.capacity, gpu.stream)
            self._storage = new
        finally:
            (old if self._storage is new else new).close()
