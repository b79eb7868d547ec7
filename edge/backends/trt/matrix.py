"""A search index's rows in device memory, multiplied by the kernel in dot.ptx."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from numpy.typing import NDArray

from edge.backends.trt.gpu import Gpu
from edge.backends.trt.memory import Buffer
from edge.errors import BackendError

LINE = 128  # the kernel reads rows in steps of this many bytes
THREADS_PER_ROW = 8
BLOCK = 256
MIN_CAPACITY = 256


class GpuMatrix:
    def __init__(self, gpu: Gpu, columns: int) -> None:
        self._gpu, self._columns = gpu, columns
        self._stride = math.ceil(columns / LINE) * LINE
        self._capacity = 0
        self._storage = ExitStack()
        self.closed = False
        with self._submitting():
            self._kernel = gpu.dot_kernel
            self._grow(MIN_CAPACITY)

    def write(self, start: int, rows: NDArray[np.int8]) -> None:
        if start < 0 or rows.dtype != np.int8 or rows.shape[1:] != (self._columns,):
            raise ValueError(
                f"expected int8 (N, {self._columns}) from row 0 on, got {rows.dtype} {rows.shape} at {start}"
            )
        if not len(rows):
            return
        padded = np.zeros((len(rows), self._stride), np.int8)
        padded[:, : self._columns] = rows
        with self._submitting():
            if (end := int(start) + len(rows)) > self._capacity:
                self._grow(end + end // 4)
            self._gpu.cuda.memcpy_htod_async(self._rows + int(start) * self._stride, padded, self._gpu.stream)

    def dot(self, vector: NDArray[np.int8], count: int) -> NDArray[np.float32]:
        if vector.dtype != np.int8 or vector.shape != (self._columns,):
            raise ValueError(f"expected an int8 vector of {self._columns}, got {vector.dtype} {vector.shape}")
        if not 0 <= count <= self._capacity:
            raise ValueError(f"cannot search {count} rows: fewer have been written")
        with self._gpu.current():
            with self._submitting():
                if count:
                    self._enqueue_dot(vector, int(count))
            return self._products.host[:count].copy()

    def close(self) -> None:
        if not self.closed:
            with self._gpu.current():
                self.closed, self._kernel = True, None
                self._storage.close()

    @contextmanager
    def _submitting(self) -> Iterator[None]:
        """What is queued inside has finished when the block ends."""
        with self._gpu.current():
            if self.closed:
                raise BackendError("the search index is closed")
            try:
                yield
            finally:
                self._gpu.stream.synchronize()

    def _enqueue_dot(self, vector: NDArray[np.int8], count: int) -> None:
        self._vector.host[: self._columns] = vector
        self._vector.upload()
        grid = (math.ceil(count * THREADS_PER_ROW / BLOCK), 1)
        arguments = (self._rows, self._vector.address, self._products.address, count, self._stride)
        self._kernel.prepared_async_call(grid, (BLOCK, 1, 1), self._gpu.stream, *arguments)
        self._products.download(count)

    def _grow(self, capacity: int) -> None:
        """If memory runs out, the old rows stay as they were."""
        gpu = self._gpu
        with ExitStack() as storage:
            rows = gpu.cuda.mem_alloc(capacity * self._stride)
            storage.callback(rows.free)
            # Not mapped: every row reads the vector again, and products are written four bytes at a time.
            vector = Buffer(gpu, (self._stride,), np.int8, mapped=False)
            storage.callback(vector.free)
            products = Buffer(gpu, (capacity,), np.float32, mapped=False)
            storage.callback(products.free)
            gpu.cuda.memset_d8_async(int(rows), 0, capacity * self._stride, gpu.stream)
            if self._capacity:
                gpu.cuda.memcpy_dtod_async(int(rows), self._rows, self._capacity * self._stride, gpu.stream)
            gpu.stream.synchronize()
            old, self._storage = self._storage, storage.pop_all()
        self._rows: int = int(rows)
        self._vector, self._products, self._capacity = vector, products, capacity
        old.close()
