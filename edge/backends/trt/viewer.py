"""Draws views of a picture into one input, and runs engines on it, all in one CUDA graph."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing

import numpy as np
from numpy.typing import NDArray

from edge.backends.trt.cache import InputShape
from edge.backends.trt.gpu import Gpu
from edge.backends.trt.part import Part
from edge.backends.trt.runner import Engine, TensorRtRunner
from edge.backends.trt.sampler import RECORD, Sampler
from edge.backends.views import View
from edge.errors import BackendError

Seen = tuple[NDArray[np.uint8], list[NDArray[np.float32]]]


class Viewing(Part):
    """For one input shape. An engine with a smaller batch reads the first images."""

    def __init__(
        self, gpu: Gpu, sampler: Sampler, shape: InputShape, engines: Sequence[Engine], *, returns_images: bool = True
    ) -> None:
        super().__init__(gpu)
        self._sampler, self._size, self.engines = sampler, shape[1:], engines
        self._returns_images = returns_images
        with self._making():
            self._records = self._buffer((shape[0] * RECORD.size,), np.uint8)
            self._images = images = self._buffer((*shape, 3), np.uint8)  # drawn, then read by each engine
            self._outputs = [self._buffer(engine.output_shape, np.float32, once=True) for engine in engines]
            runs = [
                engine.bind(self._resources, images.address, output.address)
                for engine, output in zip(engines, self._outputs, strict=True)
            ]

            def enqueue() -> None:
                self._records.upload()
                gpu.launch("draw_views", math.prod(shape), self._records.address, images.address, *shape)
                for execute in runs:
                    execute(gpu.stream.handle)
                if returns_images:
                    images.download()
                for output in self._outputs:
                    output.download()

            self._launch = self._record(enqueue)

    def run(self, picture: NDArray[np.uint8], views: Sequence[View]) -> Seen:
        with self._open():
            with self._gpu.finishing():
                records = self._sampler.enqueue(picture, views, self._size)
                self._records.host.data[:] = records.ljust(len(self._records.host), b"\0")
                self._launch()
            count = len(views)
            images = self._images.host[: count if self._returns_images else 0]
            return images.copy(), [output.host[:count].copy() for output in self._outputs]


class GpuViewer:
    """Sends each batch of views to the smallest engines that hold it. `resources` closes what it makes."""

    def __init__(self, gpu: Gpu, sampler: Sampler, runners: Mapping[str, TensorRtRunner], resources: ExitStack) -> None:
        self._stages, self._viewings = list(runners), dict[InputShape, Viewing]()
        made: dict[tuple[Engine, ...], Viewing] = {}
        for batch in sorted(set.intersection(*(set(runner.engines) for runner in runners.values()))):
            engines = tuple(runner.engines[batch] for runner in runners.values())
            if engines not in made:
                shape = max(engine.shape for engine in engines)
                viewing = Viewing(gpu, sampler, shape, engines, returns_images="detector" not in runners)
                made[engines] = resources.enter_context(closing(viewing))
            self._viewings[batch[:3]] = made[engines]
        self._batch = max((shape[0] for shape in self._viewings), default=1)

    def run(self, picture: NDArray[np.uint8], views: Sequence[View], size: tuple[int, int]) -> Seen:
        parts = [viewing.run(picture, views[part]) for viewing, part in self._batches(len(views), size)]
        if len(parts) == 1:
            return parts[0]
        images, outputs = zip(*parts, strict=True)
        return np.concatenate(images), [np.concatenate(stage) for stage in zip(*outputs, strict=True)]

    def network_ms(self, count: int, size: tuple[int, int]) -> dict[str, float]:
        times = [[engine.time_ms() for engine in viewing.engines] for viewing, _ in self._batches(count, size)]
        return dict(zip(self._stages, np.sum(times, axis=0).tolist(), strict=True))

    def _batches(self, count: int, size: tuple[int, int]) -> Iterator[tuple[Viewing, slice]]:
        for start in range(0, count, self._batch):
            if (shape := (min(count - start, self._batch), *size)) not in self._viewings:
                raise BackendError(f"no engines of {' and '.join(self._stages)} take images of size {size}")
            yield self._viewings[shape], slice(start, start + self._batch)
