"""Resizing, warping and the head, on the GPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing

import numpy as np
from numpy.typing import NDArray

from edge.backends.trt.checks import check_kernels
from edge.backends.trt.gpu import Gpu
from edge.backends.trt.head import GpuHead
from edge.backends.trt.runner import TensorRtRunner
from edge.backends.trt.sampler import Sampler
from edge.backends.trt.viewer import GpuViewer
from edge.bundle import Bundle


class GpuAccelerator:
    """`resources` closes what it makes."""

    def __init__(self, gpu: Gpu, bundle: Bundle, load: Callable[[str], TensorRtRunner], resources: ExitStack) -> None:
        check_kernels(gpu)  # at every start, as a new driver compiles them anew
        self._gpu, self._load, self._resources = gpu, load, resources
        self._sampler = resources.enter_context(closing(Sampler(gpu)))
        self._head = resources.enter_context(closing(GpuHead(gpu, bundle.head[:-1])))
        self._viewers: dict[tuple[str, ...], GpuViewer] = {}

    def viewer(self, *stages: str) -> GpuViewer:
        runners = {stage: self._load(stage) for stage in stages}
        if stages not in self._viewers:
            self._viewers[stages] = GpuViewer(self._gpu, self._sampler, runners, self._resources)
        return self._viewers[stages]

    def holding(self, picture: NDArray[np.uint8]) -> AbstractContextManager[None]:
        return self._sampler.holding(picture)

    def head_product(self, face_map: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._head.product(face_map)
