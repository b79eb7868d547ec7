"""Compares an engine with ONNX Runtime's results for the same graph before it is accepted."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.backends.base import Runner
from edge.backends.cpu import CpuBackend, CpuRunner
from edge.backends.trt.cache import InputShape
from edge.bundle import Bundle
from edge.bundle.patterns import COMMON_PATTERNS
from edge.bundle.ranges import StageRanges
from edge.samples import portraits
from edge.vision.analyzer import Analyzer
from edge.vision.embedding import MaskedHead
from export.engines.int8 import QdqRunner

MIN_SIZE = 0.1  # an output near zero, such as a clear face's occlusion map, is held to this root mean square


@dataclass(frozen=True)
class Limits:
    error: float  # of the output's size; unlike a cosine, it shows a wrong scale too
    cosine: float


FLOAT_LIMITS = Limits(0.04, 0.999)
# One value that rounds the other way changes the rounding of all after it. So two right INT8 runs differ about as
# much as INT8 does from float, and an engine may differ by this many times that.
INT8_SLACK = 2


@dataclass(frozen=True)
class Agreement:
    """The worst results over all pictures. An output that is not finite has an infinite error."""

    error: float
    picture: str  # the one with that error
    cosine: float | None  # between embeddings, under each common mask; the trunk only
    limits: Limits

    @property
    def acceptable(self) -> bool:
        return self.error <= self.limits.error and (self.cosine is None or self.cosine >= self.limits.cosine)

    def __str__(self) -> str:
        if math.isinf(self.error):
            return f"no finite result on {self.picture}"
        cosine = "" if self.cosine is None else f", embeddings at cosine {self.cosine:.5f}"
        return f"{self.error:.2%} from ONNX Runtime on {self.picture}{cosine}"


class Reference:
    """What one stage should give for the test pictures, at one size. With `ranges`, it is in INT8."""

    def __init__(self, bundle: Bundle, stage: str, size: tuple[int, int], ranges: StageRanges | None) -> None:
        pictures = dict(_pictures(size, extremes=not ranges))
        self._names, self._images = list(pictures), np.stack(list(pictures.values()))
        graph, self._limits = bundle.graph(stage), FLOAT_LIMITS
        self._expected = _run(QdqRunner(graph, ranges) if ranges else CpuRunner(graph), self._images, 1)
        self._head = MaskedHead.of(bundle) if stage == "trunk" else None
        if ranges:
            noise = self.compare(CpuRunner(graph), (1, *size))
            self._limits = Limits(
                max(INT8_SLACK * noise.error, FLOAT_LIMITS.error),
                min(1 - INT8_SLACK * (1 - (noise.cosine or 1)), FLOAT_LIMITS.cosine),
            )

    def compare(self, runner: Runner, shape: InputShape) -> Agreement:
        """Every slot of the batch is tried: the pictures repeat until they fill the last one."""
        batch = shape[0]
        order = np.arange(math.ceil(len(self._images) / batch) * batch) % len(self._images)
        found, expected = _run(runner, self._images[order], batch), self._expected[order]
        if found.shape != expected.shape:
            return Agreement(math.inf, self._names[0], None, self._limits)
        with np.errstate(invalid="ignore", over="ignore"):
            errors = _size(found - expected) / np.maximum(_size(expected), MIN_SIZE)
        errors[~np.isfinite(errors)] = math.inf
        error, picture = float(errors.max()), self._names[order[errors.argmax()]]
        if self._head is None or math.isinf(error):
            return Agreement(error, picture, None, self._limits)
        cosines = [
            (self._head.embed(found, mask) * self._head.embed(expected, mask)).sum(1) for mask in COMMON_PATTERNS
        ]
        return Agreement(error, picture, float(np.min(cosines)), self._limits)


def _run(runner: Runner, images: NDArray[np.uint8], batch: int) -> NDArray[np.float32]:
    return np.concatenate([runner.run(images[at : at + batch]) for at in range(0, len(images), batch)])


def _size(outputs: NDArray[np.float32]) -> NDArray[np.float64]:
    return np.sqrt(np.square(outputs.reshape(len(outputs), -1), dtype=np.float64).mean(1))


def _pictures(size: tuple[int, int], *, extremes: bool) -> Iterator[tuple[str, NDArray[np.uint8]]]:
    """Faces, and the extremes at which FP16 is likeliest to overflow. INT8's ranges are not made for those."""
    for name, picture in _faces().items():
        yield name, np.asarray(cv2.resize(picture, size[::-1], interpolation=cv2.INTER_AREA), np.uint8)
    if extremes:
        yield "white", np.full((*size, 3), 255, np.uint8)
        yield "black", np.zeros((*size, 3), np.uint8)
        yield "noise", np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)


@cache
def _faces() -> dict[str, NDArray[np.uint8]]:
    """Each packaged portrait whole, aligned by the starter, and with its mouth covered."""
    starter = Bundle()
    analyzer = Analyzer(starter, CpuBackend(starter, threads=1, precision="float"))
    faces: dict[str, NDArray[np.uint8]] = {}
    for name, portrait in portraits().items():
        crop = analyzer.describe(portrait, analyzer.find_in_photo(portrait)[:1])[0].crop
        covered = crop.copy()
        covered[64:, 16:-16] = (220, 190, 140)
        faces |= {name: portrait, f"{name}, aligned": crop, f"{name}, covered": covered}
    return faces
