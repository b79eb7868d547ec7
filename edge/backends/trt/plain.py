"""The benchmark's peer, the usual TensorRT pipeline: the same engines, with OpenCV and NumPy between them."""

import math

import numpy as np
from numpy.typing import NDArray

from edge.backends.scores import HostMatrix
from edge.backends.trt import TensorRtBackend
from edge.backends.trt.runner import Engine
from edge.bundle import Bundle


class PlainEngine(Engine):
    """Device buffers allocated once, blocking copies from pageable memory, and no CUDA graph."""

    def _prepare(self) -> None:
        # A blocking stream waits for copies on the default stream, which may return before they land.
        self._stream = self._gpu.cuda.Stream()
        self._resources.callback(delattr, self, "_stream")
        self._device_image = self._allocate(3 * math.prod(self.shape))
        self._device_output = self._allocate(4 * math.prod(self.output_shape))
        self._execute = self.bind(self._resources, self._device_image, self._device_output)

    def _infer(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        output = np.empty((len(images), *self.output_shape[1:]), np.float32)
        self._gpu.cuda.memcpy_htod(self._device_image, np.ascontiguousarray(images))
        self._execute(self._stream.handle)
        self._stream.synchronize()
        self._gpu.cuda.memcpy_dtoh(output, self._device_output)
        return output


class FloatMatrix:
    def __init__(self, columns: int) -> None:
        self._rows = np.zeros((0, columns), np.float32)

    def write(self, start: int, rows: NDArray[np.int8]) -> None:
        if (end := start + len(rows)) > len(self._rows):
            self._rows = np.pad(self._rows, ((0, end + end // 4 - len(self._rows)), (0, 0)))
        self._rows[start:end] = rows

    def dot(self, vector: NDArray[np.int8], count: int) -> NDArray[np.float32]:
        return self._rows[:count] @ vector.astype(np.float32)

    def close(self) -> None:
        self._rows = self._rows[:0].copy()


class PlainTensorRtBackend(TensorRtBackend):
    name = "plain tensorrt"
    engine_type = PlainEngine

    def matrix(self, columns: int) -> HostMatrix:
        return HostMatrix(FloatMatrix(columns))

    def _accelerate(self, bundle: Bundle) -> None:
        return None
