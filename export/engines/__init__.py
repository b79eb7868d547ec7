"""Builds a bundle's TensorRT engines on the machine that will run them."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from edge.backends.trt.cache import EngineCache, EngineFile, EngineKey, EnginePrecision, UnusableEngineError
from edge.backends.trt.checks import check_kernels
from edge.backends.trt.gpu import open_gpu
from edge.backends.trt.runner import Engine
from edge.bundle import Bundle
from edge.bundle.manifest import Precision
from edge.bundle.ranges import StageRanges
from edge.errors import BackendError
from export.engines.builder import PlanBuilder
from export.engines.comparison import Reference
from export.engines.graph import specialise


@dataclass(frozen=True)
class EngineReport:
    key: EngineKey
    path: Path
    precision: EnginePrecision
    error: float
    built: bool  # False if it was fresh already
    seconds: float


def build_engines(
    bundle: Bundle,
    *,
    precision: Precision | None = None,
    force: bool = False,
    progress: Callable[[str], None] = lambda message: None,
) -> Iterator[EngineReport]:
    """Each engine is saved as soon as it is accepted, so an interrupted run loses only the one in hand."""
    check_kernels(open_gpu())
    workshop = _Workshop(bundle, precision, force, progress)
    for key in workshop.cache.needed():
        started, file = time.perf_counter(), None
        if not force:
            with suppress(UnusableEngineError):
                file = workshop.cache.probe(key)
        built = file is None
        file = file or workshop.build(key)
        seconds = time.perf_counter() - started
        yield EngineReport(key, workshop.cache.path(key), file.precision, file.error, built, seconds)


class _Workshop:
    def __init__(
        self, bundle: Bundle, precision: Precision | None, retime: bool, progress: Callable[[str], None]
    ) -> None:
        self._bundle, self._progress, self._gpu = bundle, progress, open_gpu()
        self.cache = EngineCache(bundle, self._gpu, precision)
        self._builder = PlanBuilder(self._gpu, b"" if retime else self.cache.read_timings())
        self._references: dict[tuple[str, tuple[int, int]], Reference] = {}

    def build(self, key: EngineKey) -> EngineFile:
        self.cache.write_timings(self._builder.timings)  # a read-only folder should fail now, not after the build
        try:
            file = self._attempt(key, "int8") if key.ranges else self._attempt_float(key)
        except BackendError as error:
            raise BackendError(f"cannot build the engine for {key.label}: {error}") from error
        self.cache.write(file)
        self.cache.write_timings(self._builder.timings)
        return file

    def _attempt_float(self, key: EngineKey) -> EngineFile:
        try:
            return self._attempt(key, "fp16")
        except BackendError as error:
            self._progress(f"{key.label}: FP16 was refused: {error}")
        return self._attempt(key, "fp32")

    def _attempt(self, key: EngineKey, precision: EnginePrecision) -> EngineFile:
        self._progress(f"{key.label}: building in {precision.upper()}")
        ranges = self._bundle.ranges[key.stage] if key.ranges else None
        plan = self._builder.build(specialise(self._bundle.graph(key.stage), key.shape, ranges), precision, key.options)
        with closing(Engine(self._gpu, plan, key.shape)) as engine:
            agreement = self._reference(key.stage, key.shape[1:], ranges).compare(engine, key.shape)
        if not agreement.acceptable:
            raise BackendError(f"it differs too much ({agreement})")
        return EngineFile(key, precision, agreement.error, plan)

    def _reference(self, stage: str, size: tuple[int, int], ranges: StageRanges | None) -> Reference:
        if (stage, size) not in self._references:
            self._references[stage, size] = Reference(self._bundle, stage, size, ranges)
        return self._references[stage, size]
