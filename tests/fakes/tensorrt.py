"""The `tensorrt` module of releases 8.5, 10.3 and 11.1, after their binding sources. Plans run in ONNX Runtime.

Each release has only its own names and flag values, and a failure is a None or a False with a line in the log.
"""

import weakref
from enum import Enum
from functools import cached_property
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

from export.engines.graph import to_half
from tests.fakes.half import rounding_every_layer
from tests.fakes.machine import as_bytes

VERSIONS = ("8.5.2.2", "10.3.0", "11.1.0.106")


class BoundEnum(Enum):
    """Like pybind11's: int() works, and arithmetic does not."""

    def __int__(self):
        return self.value


DataType = BoundEnum("DataType", {"FLOAT": 0, "HALF": 1, "UINT8": 5})
MemoryPoolType = BoundEnum("MemoryPoolType", {"WORKSPACE": 0})
DTYPES = {
    onnx.TensorProto.FLOAT: DataType.FLOAT,
    onnx.TensorProto.FLOAT16: DataType.HALF,
    onnx.TensorProto.UINT8: DataType.UINT8,
}


class ILogger:
    Severity = BoundEnum("Severity", {"INTERNAL_ERROR": 0, "ERROR": 1, "WARNING": 2, "INFO": 3, "VERBOSE": 4})


class TensorRt:
    ILogger, MemoryPoolType, uint8, float32 = ILogger, MemoryPoolType, DataType.UINT8, DataType.FLOAT
    __spec__ = ModuleSpec("tensorrt", None)

    def __init__(self, machine, version):
        self.machine, self.__version__, self.major = machine, version, int(version.split(".")[0])
        creation = {8: {"EXPLICIT_BATCH": 0}, 10: {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1}, 11: {"STRONGLY_TYPED": 0}}
        libraries = {"CUBLAS": 0, "CUBLAS_LT": 1, "CUDNN": 2} if self.major < 11 else {}
        self.NetworkDefinitionCreationFlag = BoundEnum("NetworkDefinitionCreationFlag", creation[self.major])
        self.BuilderFlag = BoundEnum(
            "BuilderFlag", {"TF32": 7 if self.major == 8 else 6} | ({"FP16": 0, "INT8": 1} if self.major < 11 else {})
        )
        self.TacticSource = BoundEnum("TacticSource", libraries | {"EDGE_MASK_CONVOLUTIONS": 3, "JIT_CONVOLUTIONS": 4})
        self.builds = []  # the config of each, for tests to read
        self.distort = lambda output, precision: output  # for tests to play a faulty kernel
        self._logger = None

    def Builder(self, logger):  # noqa: N802
        self._register(logger, "createInferBuilder")
        return Builder(self)

    def Runtime(self, logger):  # noqa: N802
        self._register(logger, "createInferRuntime")
        return SimpleNamespace(deserialize_cuda_engine=self._deserialize)

    def OnnxParser(self, network, logger):  # noqa: N802
        return Parser(self, network)

    def refuses(self, call, reason=None):
        self.machine.require(self.machine.is_current, f"{call} without a current context")
        if self.machine.fails(call):
            reason = "injected fault"
        if reason:
            self._logger.log(ILogger.Severity.ERROR, f"[{call}]\nError Code 1: {reason}")
        return bool(reason)

    def _register(self, logger, call):
        self.machine.require(isinstance(logger, ILogger) and self._logger in (None, logger), "a second logger")
        self.machine.require(self.machine.is_current, f"{call} without a current context")
        self._logger = logger
        logger.log(ILogger.Severity.INFO, "[MemUsageChange] Init CUDA")
        if self.machine.fails(call):
            logger.log(ILogger.Severity.WARNING, "CUDA initialization failure: injected fault")
            raise TypeError("pybind11::init(): factory function returned nullptr")

    def _deserialize(self, plan):
        version, precision, graph = bytes(plan).split(b"|", 2)
        if self.refuses("deserialize_cuda_engine", version.decode() != self.__version__ and "version mismatch"):
            return None
        return Engine(self, graph, precision.decode())


class Parser:
    def __init__(self, trt, network):
        self._trt, self._network, self._errors = trt, network, []
        network.parser = weakref.ref(self)

    @property
    def num_errors(self):
        return len(self._errors)

    def get_error(self, index):
        return self._errors[index]

    def parse(self, model):
        self._network.model = onnx.load_from_string(model)
        self._errors = list(self._objections(self._network.model))
        return not self._errors

    def _objections(self, model):
        graph, old = model.graph, self._trt.major == 8
        if self._trt.machine.fails("parse"):
            yield "In node 0: UNSUPPORTED_NODE:\ninjected fault"
        if old and not self._network.flags & 1:
            yield "only networks with an explicit batch dimension are supported"
        weights = {tensor.name for tensor in graph.initializer} | _dequantised(model)
        for node in graph.node if old else ():  # what later releases refuse too is left to NVIDIA's own parser
            if node.op_type == "LayerNormalization":
                yield f"no importer for {node.op_type}"
            if node.op_type in ("Conv", "ConvTranspose") and node.input[1] not in weights:
                yield "the kernel must be an initializer, or come from Q/DQ"


class Config:
    __slots__ = ("flags", "tactics", "timings", "trt", "workspace")

    def __init__(self, trt):
        self.trt, self.flags, self.workspace, self.timings = trt, {"TF32"}, None, None
        self.tactics = sum(1 << int(source) for source in trt.TacticSource)

    def set_flag(self, flag):
        self.flags.add(flag.name)

    def clear_flag(self, flag):
        self.flags.discard(flag.name)

    def set_memory_pool_limit(self, pool, pool_size):
        self.workspace = {MemoryPoolType.WORKSPACE: pool_size}[pool]

    def get_tactic_sources(self):
        return self.tactics

    def set_tactic_sources(self, tactic_sources):
        self.tactics = tactic_sources
        return tactic_sources >= 0

    def create_timing_cache(self, serialized_timing_cache):
        data = bytearray(serialized_timing_cache)  # a byte for each build that it has seen
        if self.trt.refuses("create_timing_cache"):
            return None
        return SimpleNamespace(data=data, known=len(data), serialize=lambda: memoryview(bytes(data)))

    def set_timing_cache(self, cache, ignore_mismatch):
        if self.trt.refuses("set_timing_cache"):
            return False
        self.timings = cache
        return True


class ConfigWithAuxStreams(Config):
    __slots__ = ("max_aux_streams",)


class Builder:
    def __init__(self, trt):
        self._trt = trt

    def create_network(self, flags=0):
        known = sum(1 << int(flag) for flag in self._trt.NetworkDefinitionCreationFlag)
        self._trt.machine.require(not flags & ~known, "a network flag of another release")
        return SimpleNamespace(flags=flags)

    def create_builder_config(self):
        return (Config if self._trt.major == 8 else ConfigWithAuxStreams)(self._trt)

    def build_serialized_network(self, network, config):
        trt, model = self._trt, network.model
        trt.machine.require(network.parser() is not None, "the parser, which owns the weights, is gone")
        strongly_typed = trt.major == 11 or (trt.major == 10 and network.flags & 2)
        reason = None
        if strongly_typed and config.flags & {"FP16", "INT8"}:
            reason = "a strongly typed network takes no precision flags"
        if not strongly_typed and _dequantised(model) and "INT8" not in config.flags:
            reason = "the network has Q/DQ layers, and INT8 is not configured in the builder"
        if not all(_shape(model.graph.input[0])):
            reason = "dynamic shapes need an optimization profile"
        if trt.refuses("build_serialized_network", reason):
            return None
        trt.builds.append(config)
        if config.timings:
            config.timings.data.append(0)
        if "FP16" in config.flags:
            model = to_half(model)
        half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)
        precision = b"int8" if _dequantised(model) else b"fp16" if half else b"fp32"
        graph = rounding_every_layer(model).SerializeToString()
        return memoryview(b"|".join([trt.__version__.encode(), precision, graph]))


class Engine:
    def __init__(self, trt, graph, precision):
        self.trt, self._graph, self._precision = trt, graph, precision
        model = onnx.load_from_string(graph)
        values = [*model.graph.output, *model.graph.input]  # their order is not promised
        self._tensors = {value.name: (_shape(value), DTYPES[value.type.tensor_type.elem_type]) for value in values}
        self.num_io_tensors = len(values)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_shape(self, name):
        return list(self._tensors[name][0])

    def get_tensor_dtype(self, name):
        return self._tensors[name][1]

    def create_execution_context(self):
        return None if self.trt.refuses("create_execution_context") else ExecutionContext(self)

    def infer(self, addresses):
        view, shape = self.trt.machine.view, self.get_tensor_shape("image")
        image = view(addresses["image"], int(np.prod(shape))).reshape(shape)
        output = self.trt.distort(self._session.run(["output"], {"image": image})[0], self._precision)
        view(addresses["output"], output.nbytes)[:] = as_bytes(output)

    @cached_property
    def _session(self):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level, options.enable_cpu_mem_arena = 1, 3, False
        return onnxruntime.InferenceSession(self._graph, options, providers=["CPUExecutionProvider"])


class ExecutionContext:
    def __init__(self, engine):
        self._engine, self._addresses, self._warm = engine, {}, False

    def set_tensor_address(self, name, memory):
        if type(memory) is not int:
            raise TypeError("set_tensor_address(): incompatible function arguments")
        if self._engine.trt.refuses("set_tensor_address", memory % 256 and "the address is not aligned"):
            return False
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        trt = self._engine.trt
        queue = trt.machine.streams[stream_handle]
        trt.machine.require(self._warm or queue.captured is None, "captured a context's first run")
        if trt.refuses("execute_async_v3", len(self._addresses) < self._engine.num_io_tensors and "unbound tensor"):
            return False
        self._warm = True
        machine, context, addresses = trt.machine, weakref.ref(self), dict(self._addresses)  # a graph freezes them

        def work():
            machine.require(context() is not None, "ran a destroyed execution context")
            context()._engine.infer(addresses)

        queue.submit(work)
        return True


def _dequantised(model):
    return {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}


def _shape(value):
    return tuple(dimension.dim_value for dimension in value.type.tensor_type.shape.dim)
