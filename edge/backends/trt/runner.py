"""Runs engines. Each has one input shape, buffers allocated once, and a CUDA graph that replays its launches."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from edge.backends.trt.cache import InputShape
from edge.backends.trt.gpu import Gpu
from edge.backends.trt.part import Part
from edge.errors import BackendError

TIMED_RUNS = 20


class Engine(Part):
    """A plan loaded on the GPU."""

    def __init__(self, gpu: Gpu, plan: bytes, shape: InputShape) -> None:
        super().__init__(gpu)
        self.shape = shape
        with self._making():
            self._engine = engine = gpu.deserialize(plan)
            self._resources.callback(delattr, self, "_engine")
            tensors = {
                name: engine.get_tensor_dtype(name)
                for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
            }
            expected = {"image": gpu.trt.uint8, "output": gpu.trt.float32}
            if tensors != expected or tuple(engine.get_tensor_shape("image")) != (*shape, 3):
                raise BackendError(f"the engine does not map a uint8 `image` {(*shape, 3)} to one float32 `output`")
            self.output_shape: tuple[int, ...] = tuple(engine.get_tensor_shape("output"))
            self._prepare()

    def run(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Takes up to a full batch, and returns an array of the caller's own."""
        with self._open():
            return self._infer(images)

    def time_ms(self) -> float:
        """Of one run among many that are queued together, so that the host's work does not count."""
        with self._open():
            start = time.perf_counter()
            with self._gpu.finishing():
                for _ in range(TIMED_RUNS):
                    self._launch()
            return 1000 * (time.perf_counter() - start) / TIMED_RUNS

    def bind(self, resources: ExitStack, image: int, output: int) -> Callable[[int], None]:
        """A function that queues a run between these addresses on a stream. Each CUDA graph needs one of its own."""
        gpu = self._gpu
        contexts = [gpu.check(self._engine.create_execution_context(), "make an execution context")]
        resources.callback(contexts.clear)  # it must go while the GPU is current, whoever keeps the function
        for name, address in (("image", image), ("output", output)):
            gpu.check(contexts[0].set_tensor_address(name, address), f"bind `{name}`")
        return lambda stream: gpu.check(contexts[0].execute_async_v3(stream), "run the engine")

    def _prepare(self) -> None:
        self._image = self._buffer((*self.shape, 3), np.uint8, once=True)
        self._output = self._buffer(self.output_shape, np.float32, once=True)
        execute = self.bind(self._resources, self._image.address, self._output.address)

        def enqueue() -> None:
            self._image.upload()
            execute(self._gpu.stream.handle)
            self._output.download()

        self._launch = self._record(enqueue)

    def _infer(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        self._image.host[: len(images)] = images
        with self._gpu.finishing():
            self._launch()
        return self._output.host[: len(images)].copy()


class TensorRtRunner:
    """Sends each batch to the smallest of a stage's engines that holds it."""

    def __init__(self, engines: Mapping[InputShape, Engine]) -> None:
        self._shapes = sorted(engines)
        self.engines = {  # by the shape of the batch
            (count, height, width, 3): engines[batch, height, width]
            for batch, height, width in reversed(self._shapes)
            for count in range(1, batch + 1)
        }

    def run(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        if images.dtype != np.uint8 or images.shape not in self.engines:
            raise BackendError(
                f"no engine takes {images.dtype} {images.shape}; they take uint8 BGR, with (most images, H, W) "
                f"among {self._shapes}"
            )
        return self.engines[images.shape].run(images)
