"""What everything that holds GPU resources has in common."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from numpy.typing import DTypeLike

from edge.backends.trt.gpu import Gpu
from edge.backends.trt.memory import Buffer
from edge.errors import BackendError


class Part:
    """Owns buffers, contexts and CUDA graphs until it closes."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._resources = gpu, ExitStack()
        self.closed = False

    def close(self) -> None:
        if not self.closed:
            with self._gpu.current():
                self.closed = True
                self._resources.close()

    @contextmanager
    def _making(self) -> Iterator[None]:
        """For a constructor: if it fails, nothing is left behind."""
        try:
            with self._gpu.current():
                yield
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _open(self) -> Iterator[None]:
        with self._gpu.current():
            if self.closed:
                raise BackendError("this part of the TensorRT back end is closed")
            yield

    def _buffer(self, shape: tuple[int, ...], dtype: DTypeLike, *, once: bool = False) -> Buffer:
        """`once` says that the GPU passes over it once, so that a Jetson may use it in place."""
        buffer = Buffer(self._gpu, shape, dtype, mapped=once and self._gpu.integrated)
        self._resources.callback(buffer.free)
        return buffer

    def _allocate(self, size: int) -> int:
        """The address of new memory that only the GPU reaches."""
        allocation = self._gpu.cuda.mem_alloc(size)
        self._resources.callback(allocation.free)
        return int(allocation)

    def _record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """A function that queues the same work as `enqueue`, as one CUDA graph."""
        gpu = self._gpu
        with gpu.finishing():
            enqueue()  # TensorRT finishes its set-up in the first run, with calls that a capture forbids
        graph = gpu.graphs.capture(gpu.stream.handle, enqueue)
        self._resources.callback(gpu.graphs.destroy, graph)
        return partial(gpu.graphs.launch, graph, gpu.stream.handle)
