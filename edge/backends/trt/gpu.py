"""The process's one handle on the GPU: its primary context, a stream and the TensorRT runtime."""

import atexit
import importlib
import logging
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from edge.backends.trt.graphs import GraphApi
from edge.errors import BackendError

OLDEST_TENSORRT = (8, 5)  # the first with uint8 inputs and execute_async_v3
MAX_REASONS = 3
STREAM_NON_BLOCKING = 1  # else other code's use of the default stream would spoil a graph capture
KERNELS = Path(__file__).with_name("kernels.ptx")
# Each kernel's arguments, as `struct` writes them.
SIGNATURES = {
    "draw_views": "PPiii",
    "multiply_slices": "PPPiii",
    "add_slices": "PPii",
    "score_rows": "PPPPiifi",
    "find_peaks": "PPii",
    "pick_groups": "PPPiiii",
}
BLOCK = 128  # threads
TENSORRT_CURE = "on a Jetson, run `sudo apt install nvidia-jetpack` and use a venv made with `--system-site-packages`"
PYCUDA_CURE = "with the NVIDIA driver installed and nvcc on the PATH, run `pip install pycuda`"
OR_CPU = "or pass `--backend cpu`"

log = logging.getLogger(__name__)


class Gpu:
    """Call `cuda`, `trt` and whatever they made only inside `current()`."""

    def __init__(self) -> None:
        self.trt = _require("tensorrt", TENSORRT_CURE)
        self.cuda = _require("pycuda.driver", PYCUDA_CURE)
        self.version = tuple(int(part) for part in self.trt.__version__.split(".")[:2])
        if self.version < OLDEST_TENSORRT:
            raise BackendError(f"TensorRT {self.trt.__version__} is too old; install 8.5 or later, {OR_CPU}")
        try:
            self.cuda.init()
            self.graphs = GraphApi()
            device, attributes = self.cuda.Device(0), self.cuda.device_attribute
            self.integrated = bool(device.get_attribute(attributes.INTEGRATED))
            major, minor = device.compute_capability()
            self.name: str = device.name()
            self.model = f"{self.name}, sm_{major}{minor}, {device.get_attribute(attributes.MULTIPROCESSOR_COUNT)} SMs"
            self._context = device.retain_primary_context()  # the one that TensorRT uses
        except self.cuda.Error as error:
            raise BackendError(
                f"no usable NVIDIA GPU: {error}; check the driver with `nvidia-smi`, that this user is in the "
                f"`video` group and that a container runs with `--runtime nvidia`, {OR_CPU}"
            ) from error
        self._lock = threading.RLock()
        self._errors: list[str] = []
        self._warnings: deque[str] = deque(maxlen=MAX_REASONS)
        self._closed = False
        self.logger = _logger(self.trt, self._errors, self._warnings)
        try:
            with self.current():
                self.stream = self.cuda.Stream(STREAM_NON_BLOCKING)
                self._runtime = self.create(self.trt.Runtime)
        except BackendError:
            self.close()
            raise

    @contextmanager
    def current(self) -> Iterator[None]:
        """Give this thread the GPU. PyCUDA aborts the process if a thread ends with the context still pushed."""
        with self._lock:
            if self._closed:
                raise BackendError("the GPU has been released, as the program is ending")
            self._errors.clear()
            self._warnings.clear()
            try:
                self._context.push()
                try:
                    yield
                finally:
                    self._context.pop()
            except self.cuda.Error as error:
                raise BackendError(f"CUDA failed: {error}") from error

    def check(self, result: Any, action: str) -> Any:
        """TensorRT reports a failure by returning None or False, and its cause to the logger."""
        if result is None or result is False:
            raise self._failure(action)
        return result

    def create(self, factory: Any) -> Any:
        """Make a TensorRT Runtime or Builder."""
        try:
            return factory(self.logger)
        except TypeError as error:  # how pybind11 reports a null pointer from a constructor
            raise self._failure("start") from error

    def deserialize(self, plan: bytes) -> Any:
        return self.check(self._runtime.deserialize_cuda_engine(plan), "load the engine")

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """What is queued inside has finished when the block ends, even on Ctrl-C: nothing is left using a buffer."""
        try:
            yield
        finally:
            self.stream.synchronize()

    def launch(self, kernel: str, threads: int, *arguments: float) -> None:
        """Queue a kernel of kernels.cu."""
        if threads:
            grid = ((threads + BLOCK - 1) // BLOCK, 1)
            self._kernels[kernel].prepared_async_call(grid, (BLOCK, 1, 1), self.stream, *arguments)

    @cached_property
    def _kernels(self) -> dict[str, Any]:
        """The driver compiles the PTX, so a terminal needs no nvcc."""
        module = self.cuda.module_from_buffer(KERNELS.read_bytes() + b"\0")
        return {name: module.get_function(name).prepare(types) for name, types in SIGNATURES.items()}

    def close(self) -> None:
        """PyCUDA can destroy a stream or a module from any thread only while the context is current."""
        with self.current():
            for name in ("_kernels", "_runtime", "stream"):
                vars(self).pop(name, None)
            self._closed = True
        self._context.detach()  # PyCUDA's destructor would treat a primary context as an ordinary one

    def _failure(self, action: str) -> BackendError:
        reasons = self._errors[:MAX_REASONS] or self._warnings  # 8.5 logs a driver that will not start as a warning
        return BackendError(f"TensorRT could not {action}: {' '.join(reasons) or 'it gave no reason'}")


_opening = threading.Lock()


def open_gpu() -> Gpu:
    """Shared until the process ends, as TensorRT keeps the first logger that it is given."""
    with _opening:
        return _shared_gpu()


@cache
def _shared_gpu() -> Gpu:
    gpu = Gpu()
    atexit.register(gpu.close)
    return gpu


def _require(module: str, cure: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise BackendError(f"the TensorRT back end cannot import {module} ({error}); {cure}, {OR_CPU}") from error


def _logger(trt: Any, errors: list[str], warnings: deque[str]) -> Any:
    """TensorRT's own logger prints to standard output, which `--json` needs for itself."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                errors.append(" ".join(message.split()))
            elif int(severity) == int(trt.ILogger.Severity.WARNING):
                warnings.append(" ".join(message.split()))
                log.info("TensorRT: %s", message)

    return Logger()
