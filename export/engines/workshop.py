"""Builds one engine, and compares it with ONNX Runtime before it is kept."""

from collections.abc import Callable
from contextlib import closing

from edge.backends.trt.cache import EngineCache, EngineFile, EngineKey, EnginePrecision
from edge.backends.trt.gpu import open_gpu
from edge.backends.trt.runner import Engine
from edge.bundle import Bundle
from edge.bundle.ranges import StageRanges
from edge.errors import BackendError
from export.engines.builder import PlanBuilder
from export.engines.comparison import Reference
from export.engines.graph import specialise


class Workshop:
    def __init__(self, bundle: Bundle, cache: EngineCache, retime: bool, progress: Callable[[str], None]) -> None:
        self._bundle, self._progress, self._gpu = bundle, progress, open_gpu()
        self._cache = cache
        self._builder = PlanBuilder(self._gpu, b"" if retime else self._cache.read_timings())
        self._references: dict[tuple[str, tuple[int, int]], Reference] = {}

    def build(self, key: EngineKey) -> EngineFile:
        self._cache.write_timings(self._builder.timings)  # a read-only folder should fail now, not after the build
        try:
            file = self._attempt(key, "int8") if key.ranges else self._attempt_float(key)
        except BackendError as error:
            raise BackendError(f"cannot build the engine for {key.label}: {error}") from error
        self._cache.write(file)
        self._cache.write_timings(self._builder.timings)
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
