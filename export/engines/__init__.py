"""Builds a bundle's TensorRT engines on the machine that will run them."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edge.backends.cores import require_all_cores
from edge.backends.trt.cache import EngineCache, EngineKey, EnginePrecision, UnusableEngineError
from edge.backends.trt.checks import check_kernels
from edge.backends.trt.gpu import open_gpu
from edge.bundle import Bundle
from edge.bundle.manifest import Precision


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
    cache, workshop = EngineCache(bundle, open_gpu(), precision), None
    for key in cache.needed():
        started, file = time.perf_counter(), None
        if not force:
            with suppress(UnusableEngineError):
                file = cache.probe(key)
        built = file is None
        if file is None:
            require_all_cores("building an engine")
            from export.engines.workshop import Workshop  # it imports ONNX Runtime, which fresh engines do without

            workshop = workshop or Workshop(bundle, cache, force, progress)
            file = workshop.build(key)
        seconds = time.perf_counter() - started
        yield EngineReport(key, cache.path(key), file.precision, file.error, built, seconds)
