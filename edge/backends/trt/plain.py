"""The benchmark's peer, the usual TensorRT pipeline: the same engines, with blocking copies and a NumPy search."""

from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from edge.backends.trt import TensorRtBackend
from edge.backends.trt.runner import Engine


class PlainEngine(Engine):
    """Device buffers allocated once, copies from pageable memory, and no CUDA graph."""

    def _prepare(self, resources: ExitStack, input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> None:
        cuda = self._gpu.cuda
        self._row_shape = output_shape[1:]
        # A blocking stream waits for copies on the default stream, which may return before they land.
        self._stream = cuda.Stream()
        resources.callback(delattr, self, "_stream")
        self._device_image = cuda.mem_alloc(int(np.prod(input_shape)))
        resources.callback(self._device_image.free)
        self._device_output = cuda.mem_alloc(4 * int(np.prod(output_shape)))
        resources.callback(self._device_output.free)
        self._bind(int(self._device_image), int(self._device_output))

    def _infer(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        output = np.empty((len(images), *self._row_shape), np.float32)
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

    def matrix(self, columns: int) -> FloatMatrix:
        return FloatMatrix(columns)
