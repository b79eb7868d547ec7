"""Rewrites that keep a network's values, so that it builds in TensorRT 8, runs quickly and quantises well."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper, version_converter

from export.errors import ExportError
from export.graphs.surgery import OPSET, Preprocessing, copy_of, prune, replace_all, weights_of

LOWEST_OPSET = 13  # the first that quantises each channel apart
_DEFAULT_DOMAINS = ("", "ai.onnx")


def evaluate(model: ModelProto, planes: NDArray[np.float32], tensors: Sequence[str]) -> list[NDArray[np.float32]]:
    """The values of any of a network's tensors for one input."""
    model = copy_of(model)
    replace_all(model.graph.output, [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(tensors)])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(prune(model).SerializeToString(), options, ["CPUExecutionProvider"])
        return session.run(list(tensors), {model.graph.input[0].name: planes})
    except Exception as error:  # its exceptions share no base class
        raise ExportError(f"the network does not run on an input of shape {planes.shape}: {error}") from error


def declared_shape(model: ModelProto) -> list[int]:
    """The input's sides, with 0 where one is free."""
    picture = model.graph.input[0].type.tensor_type
    if picture.elem_type != TensorProto.FLOAT or len(picture.shape.dim) != 4:
        kind = TensorProto.DataType.Name(picture.elem_type).lower()
        raise ExportError(f"the network takes {len(picture.shape.dim)}-dimensional {kind}; expected float32 pictures")
    return [max(side.dim_value, 0) for side in picture.shape.dim]


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def add_weight(model: ModelProto, name: str, values: NDArray[np.generic]) -> str:
    model.graph.initializer.append(numpy_helper.from_array(values, name))
    return name


def norm_terms(node: NodeProto, weights: dict[str, NDArray[np.generic]]) -> tuple[NDArray[np.float64], ...]:
    """A batch norm as a scale and a shift for each channel."""
    gain, shift, mean, variance = (weights[name].astype(np.float64) for name in node.input[1:])
    scale = gain / np.sqrt(variance + np.array(attributes_of(node).get("epsilon", 1e-5)))
    return scale, shift - mean * scale


def without_idle_nodes(model: ModelProto) -> ModelProto:
    """Drop Dropout and Identity."""
    model, aliases, nodes = copy_of(model), dict[str, str](), []
    for node in model.graph.node:
        node.input[:] = [aliases.get(name, name) for name in node.input]
        if node.op_type in ("Dropout", "Identity"):
            aliases[node.output[0]] = node.input[0]
        else:
            nodes.append(node)
    for value in model.graph.output:
        value.name = aliases.get(value.name, value.name)
    replace_all(model.graph.node, nodes)
    return prune(model)


def with_free_batch(model: ModelProto) -> ModelProto:
    """An export for one batch size writes that size into its Reshapes; there, 0 means "as the input"."""
    model, weights = copy_of(model), weights_of(model)
    batch = declared_shape(model)[0]
    for node in model.graph.node:
        if batch and node.op_type == "Reshape" and node.input[1] in weights and weights[node.input[1]][0] == batch:
            node.input[1] = add_weight(model, f"{node.output[0]}.shape", np.r_[0, weights[node.input[1]][1:]])
            del node.attribute[:]  # allowzero
    return prune(model)


def with_norms_folded(model: ModelProto) -> ModelProto:
    model, weights = copy_of(model), weights_of(model)
    graph = model.graph
    readers = Counter([*(name for node in graph.node for name in node.input), *(value.name for value in graph.output)])
    convolutions = {node.output[0]: node for node in graph.node if node.op_type == "Conv"}
    nodes = []
    for node in graph.node:
        conv = convolutions.get(node.input[0]) if node.op_type == "BatchNormalization" else None
        if conv is None or readers[node.input[0]] > 1 or not weights.keys() >= {*conv.input[1:], *node.input[1:]}:
            nodes.append(node)
            continue
        scale, shift = norm_terms(node, weights)
        kernel, *bias = (weights[name].astype(np.float64) for name in conv.input[1:])
        folded = {"kernel": kernel * scale[:, None, None, None], "bias": shift + scale * (bias[0] if bias else 0)}
        conv.input[1:] = [add_weight(model, f"{node.output[0]}.{k}", v.astype(np.float32)) for k, v in folded.items()]
        conv.output[0] = node.output[0]
    replace_all(graph.node, nodes)
    return prune(model)


def without_own_scaling(model: ModelProto, preprocessing: Preprocessing) -> tuple[ModelProto, Preprocessing]:
    """Move a network's opening shift and scale of all pixels into its preprocessing."""
    model, weights = copy_of(model), weights_of(model)
    graph, mean, std = model.graph, preprocessing.mean, preprocessing.std
    while len(readers := [node for node in graph.node if graph.input[0].name in node.input]) == 1:
        node = readers[0]
        constant = weights.get(node.input[-1])
        if node.op_type not in ("Add", "Sub", "Mul", "Div") or constant is None or len(np.unique(constant)) > 1:
            break
        value = float(constant.flat[0])
        if node.op_type in ("Add", "Sub"):
            mean += value * std * (1 if node.op_type == "Sub" else -1)
        elif value > 0:
            std *= value if node.op_type == "Div" else 1 / value
        else:
            break
        graph.input[0].name = node.output[0]
        graph.node.remove(node)
    return prune(model), Preprocessing(preprocessing.channels, mean, std)


def at_supported_opset(model: ModelProto) -> ModelProto:
    if foreign := sorted({f"{n.domain}.{n.op_type}" for n in model.graph.node if n.domain not in _DEFAULT_DOMAINS}):
        raise ExportError(f"the network uses {', '.join(foreign)}; export it with standard ONNX operators")
    version = next(opset.version for opset in model.opset_import if opset.domain in _DEFAULT_DOMAINS)
    model = copy_of(model)
    replace_all(model.opset_import, [helper.make_opsetid("", min(version, OPSET))])
    try:
        if version < LOWEST_OPSET:
            model, outputs = version_converter.convert_version(model, OPSET), model.graph.output
            replace_all(model.graph.output, outputs)  # the converter writes in the sizes that it infers
        elif version > OPSET:  # ONNX's own converter refuses most steps down, even for operators that never changed
            weights = weights_of(model)
            for node in model.graph.node:
                _lower(node, weights)
        onnx.checker.check_model(prune(model))
    except (RuntimeError, onnx.checker.ValidationError) as error:
        reason = str(error).splitlines()[0]
        raise ExportError(f"cannot rewrite opset {version} as {OPSET}: {reason}; export it at opset {OPSET}") from error
    return model


def _lower(node: NodeProto, weights: dict[str, NDArray[np.generic]]) -> None:
    """Attributes that opset 17 lacks are dropped; the importers then compare values, which shows if one mattered."""
    if not onnx.defs.has(node.op_type, OPSET, ""):
        raise RuntimeError(f"{node.op_type} is newer")
    known = onnx.defs.get_schema(node.op_type, OPSET).attributes
    replace_all(node.attribute, [attribute for attribute in node.attribute if attribute.name in known])
    if node.op_type.startswith("Reduce") and "axes" in known and node.input[-1] in weights:
        node.attribute.append(helper.make_attribute("axes", weights[node.input.pop()].tolist()))
