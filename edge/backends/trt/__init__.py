"""The TensorRT back end. `facelatch-export engines` builds the engines that it runs."""

import atexit
from contextlib import ExitStack

from edge.backends.base import Int8Matrix
from edge.backends.trt.accelerator import GpuAccelerator
from edge.backends.trt.cache import EngineCache, EngineKey, UnusableEngineError
from edge.backends.trt.gpu import open_gpu
from edge.backends.trt.matrix import GpuMatrix
from edge.backends.trt.runner import Engine, TensorRtRunner
from edge.bundle import Bundle
from edge.bundle.manifest import Precision
from edge.errors import BackendError


class TensorRtBackend:
    """Opens only if all the bundle's engines are present and fresh. It never builds one, as that takes minutes."""

    name = "tensorrt"
    engine_type = Engine

    def __init__(self, bundle: Bundle, precision: Precision | None = None) -> None:
        self._gpu = gpu = open_gpu()
        self._cache = EngineCache(bundle, gpu, precision)
        precisions = " and ".join(sorted({self._cache.read(key).precision for key in self._cache.needed()}))
        self.description = f"{self.name} (TensorRT {gpu.trt.__version__}, {precisions}, {gpu.name})"
        self._runners: dict[str, TensorRtRunner] = {}
        self._matrices: list[GpuMatrix] = []
        self._parts, self._closed = ExitStack(), False
        try:
            self.accelerator = self._accelerate(bundle)
        except BaseException:
            self._parts.close()
            raise
        atexit.register(self.close)  # runs before the GPU's own, which was registered earlier

    def load(self, stage: str) -> TensorRtRunner:
        self._check_open()
        if stage not in self._runners:
            self._runners[stage] = TensorRtRunner({key.shape: self._open(key) for key in self._cache.needed(stage)})
        return self._runners[stage]

    def matrix(self, columns: int) -> Int8Matrix:
        self._check_open()
        self._matrices = [matrix for matrix in self._matrices if not matrix.closed]
        self._matrices.append(GpuMatrix(self._gpu, columns))
        return self._matrices[-1]

    def close(self) -> None:
        self._closed = True
        atexit.unregister(self.close)
        with self._parts:
            for matrix in self._matrices:
                matrix.close()

    def _accelerate(self, bundle: Bundle) -> GpuAccelerator | None:
        return GpuAccelerator(self._gpu, bundle, self.load, self._parts)

    def _open(self, key: EngineKey) -> Engine:
        plan = self._cache.read(key).plan
        try:
            engine = self.engine_type(self._gpu, plan, key.shape)
        except BackendError:
            self._cache.probe(key)  # if the file is at fault, say how to mend it
            raise
        self._parts.callback(engine.close)
        return engine

    def _check_open(self) -> None:
        if self._closed:
            raise BackendError("the TensorRT back end is closed")


def engine_problems(bundle: Bundle, precision: Precision | None = None) -> list[str]:
    """A line for each engine that is missing, stale or damaged, naming the command that mends it.

    Raises BackendError if there is no TensorRT, PyCUDA or GPU.
    """
    cache = EngineCache(bundle, open_gpu(), precision)
    problems = []
    for key in cache.needed():
        try:
            cache.probe(key)
        except UnusableEngineError as error:
            problems.append(str(error))
    return problems
