"""Turns an ONNX graph into a TensorRT plan. All that differs between TensorRT 8, 10 and 11 is here."""

from typing import Any

from onnx import ModelProto

from edge.backends.trt.cache import BuildOptions, EnginePrecision
from edge.backends.trt.gpu import Gpu
from edge.errors import BackendError
from export.engines.graph import to_half

# Their kernels would load hundreds of megabytes of libraries. TensorRT 11 has none of them.
LIBRARY_TACTICS = ("CUBLAS", "CUBLAS_LT", "CUDNN")


class PlanBuilder:
    """`timings` carries TensorRT's timings of its kernels from one build to the next."""

    def __init__(self, gpu: Gpu, timings: bytes) -> None:
        self._gpu, self.timings = gpu, timings
        # Before 10, a flag allows FP16 or INT8 layers. From 10 on, the graph's own types decide.
        self._strongly_typed = gpu.version >= (10, 0)

    def build(self, model: ModelProto, precision: EnginePrecision, options: BuildOptions) -> bytes:
        if precision == "fp16" and self._strongly_typed:
            model = to_half(model)
        with self._gpu.current():  # outlasts TensorRT's objects, which are `_build`'s locals
            return self._build(model.SerializeToString(), precision, options)

    def _build(self, graph: bytes, precision: EnginePrecision, options: BuildOptions) -> bytes:
        gpu, trt = self._gpu, self._gpu.trt
        builder = gpu.create(trt.Builder)
        # By name: the flags' values differ between releases.
        kind = getattr(
            trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED" if self._strongly_typed else "EXPLICIT_BATCH", None
        )
        network = gpu.check(builder.create_network(0 if kind is None else 1 << int(kind)), "make a network")
        parser = trt.OnnxParser(network, gpu.logger)  # it owns the weights until the build ends
        if not parser.parse(graph):
            errors = " ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
            raise BackendError(f"TensorRT cannot read the network: {' '.join(errors.split())}")

        config = gpu.check(builder.create_builder_config(), "configure a build")
        self._configure(config, precision, options)
        timings = self._attach_timings(config)
        plan = gpu.check(builder.build_serialized_network(network, config), "build the engine")
        self.timings = bytes(memoryview(gpu.check(timings.serialize(), "save its timings")))
        return bytes(memoryview(plan))

    def _configure(self, config: Any, precision: EnginePrecision, options: BuildOptions) -> None:
        trt = self._gpu.trt
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options.workspace_mib << 20)
        libraries = sum(
            1 << int(getattr(trt.TacticSource, name)) for name in LIBRARY_TACTICS if hasattr(trt.TacticSource, name)
        )
        self._gpu.check(config.set_tactic_sources(config.get_tactic_sources() & ~libraries), "choose its tactics")
        if hasattr(config, "max_aux_streams"):  # absent in 8.5
            config.max_aux_streams = 0
        if precision == "fp32":
            config.clear_flag(trt.BuilderFlag.TF32)  # it rounds as coarsely as FP16
        elif not self._strongly_typed:
            config.set_flag(trt.BuilderFlag.INT8 if precision == "int8" else trt.BuilderFlag.FP16)

    def _attach_timings(self, config: Any) -> Any:
        """Start afresh if TensorRT refuses the saved timings, as it does after some driver updates."""
        timings = config.create_timing_cache(self.timings)
        if timings is None or not config.set_timing_cache(timings, False):
            timings = self._gpu.check(config.create_timing_cache(b""), "make a timing cache")
            self._gpu.check(config.set_timing_cache(timings, False), "use a timing cache")
        return timings
