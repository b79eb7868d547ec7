"""Runs engines. Each has one input shape, buffers allocated once, and a CUDA graph that replays its launches."""

from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from edge.backends.trt.cache import InputShape
from edge.backends.trt.gpu import Gpu
from edge.backends.trt.memory import Buffer
from edge.errors import BackendError


class Engine:
    """A plan loaded on the GPU."""

    def __init__(self, gpu: Gpu, plan: bytes, shape: InputShape) -> None:
        self._gpu = gpu
        with gpu.current(), ExitStack() as resources:
            engine = gpu.deserialize(plan)
            tensors = {
                name: engine.get_tensor_dtype(name)
                for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
            }
            expected = {"image": gpu.trt.uint8, "output": gpu.trt.float32}
            if tensors != expected or tuple(engine.get_tensor_shape("image")) != (*shape, 3):
                raise BackendError(f"the engine does not map a uint8 `image` {(*shape, 3)} to one float32 `output`")
            # The context keeps its engine alive.
            self._context = gpu.check(engine.create_execution_context(), "make an execution context")
            resources.callback(delattr, self, "_context")
            self._prepare(resources, (*shape, 3), tuple(engine.get_tensor_shape("output")))
            self._resources: ExitStack | None = resources.pop_all()

    def run(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Takes up to a full batch, and returns an array of the caller's own."""
        with self._gpu.current():
            if self._resources is None:
                raise BackendError("the TensorRT back end is closed")
            return self._infer(images)

    def close(self) -> None:
        if self._resources is not None:
            with self._gpu.current():
                resources, self._resources = self._resources, None
                resources.close()

    def _prepare(self, resources: ExitStack, input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> None:
        gpu = self._gpu
        self._image = Buffer(gpu, input_shape, np.uint8, mapped=gpu.integrated)
        resources.callback(self._image.free)
        self._output = Buffer(gpu, output_shape, np.float32, mapped=gpu.integrated)
        resources.callback(self._output.free)
        self._bind(self._image.address, self._output.address)
        try:
            self._enqueue()  # TensorRT finishes its set-up in the first run, with calls that a capture forbids
        finally:
            gpu.stream.synchronize()
        self._graph = gpu.graphs.capture(gpu.stream.handle, self._enqueue)
        resources.callback(gpu.graphs.destroy, self._graph)

    def _infer(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        gpu = self._gpu
        self._image.host[: len(images)] = images
        try:
            gpu.graphs.launch(self._graph, gpu.stream.handle)
        finally:  # even on Ctrl-C, nothing may be left using the buffers
            gpu.stream.synchronize()
        return self._output.host[: len(images)].copy()

    def _bind(self, image: int, output: int) -> None:
        for name, address in (("image", image), ("output", output)):
            self._gpu.check(self._context.set_tensor_address(name, address), f"bind `{name}`")

    def _enqueue(self) -> None:
        self._image.upload()
        self._execute(self._gpu.stream.handle)
        self._output.download()

    def _execute(self, stream: int) -> None:
        self._gpu.check(self._context.execute_async_v3(stream), "run the engine")


class TensorRtRunner:
    """Sends each batch to the smallest of a stage's engines that holds it."""

    def __init__(self, engines: Mapping[InputShape, Engine]) -> None:
        self._shapes = sorted(engines)
        self._engines = {
            (count, height, width, 3): engines[batch, height, width]
            for batch, height, width in reversed(self._shapes)
            for count in range(1, batch + 1)
        }

    def run(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        if images.dtype != np.uint8 or images.shape not in self._engines:
            raise BackendError(
                f"no engine takes {images.dtype} {images.shape}; they take uint8 BGR, with (most images, H, W) "
                f"among {self._shapes}"
            )
        return self._engines[images.shape].run(images)
