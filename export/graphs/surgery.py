"""Edits that every network needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from export.errors import ExportError

OPSET = 17  # the highest that TensorRT 8 reads
IR_VERSION = 8


@dataclass(frozen=True)
class Preprocessing:
    """A network's input is (pixel - mean) / std, with channels first."""

    channels: Literal["RGB", "BGR"] = "RGB"
    mean: float = 127.5
    std: float = 127.5


def load_network(path: Path) -> ModelProto:
    """Load a network with its constants as float32 initializers, and nothing but the picture as input."""
    try:
        model = onnx.load(path)
        onnx.checker.check_model(model)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ExportError(f"{path} is not a whole ONNX model: {error}") from error
    graph, values = model.graph, weights_of(model)
    nodes = []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            values[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
        elif node.op_type == "Cast" and node.input[0] in values:
            target = helper.tensor_dtype_to_np_dtype(helper.get_node_attr_value(node, "to"))
            values[node.output[0]] = values[node.input[0]].astype(target)
        else:
            nodes.append(node)
    read = {name for node in nodes for name in node.input}  # OpenCV's files list weights that they no longer have
    replace_all(graph.input, [value for value in graph.input if value.name in read - values.keys()])
    if len(graph.input) != 1:
        raise ExportError(f"{path} takes {len(graph.input)} inputs; expected one picture")
    replace_all(graph.node, nodes)
    replace_all(graph.initializer, [numpy_helper.from_array(value, name) for name, value in values.items()])
    model.ir_version = IR_VERSION
    return prune(model)


def weights_of(model: ModelProto) -> dict[str, NDArray[np.generic]]:
    return {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}


def replace_all(field: object, items: Iterable[object]) -> None:
    """Assign to a repeated protobuf field, which `items` may come from."""
    kept = list(items)
    del field[:]  # type: ignore[attr-defined]
    field.extend(kept)  # type: ignore[attr-defined]


def prune(model: ModelProto) -> ModelProto:
    """Drop the nodes and weights that no output needs, and shapes that an edit may have outdated."""
    graph = model.graph
    needed, nodes = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(node.input)
    replace_all(graph.node, reversed(nodes))
    replace_all(graph.initializer, (weight for weight in graph.initializer if weight.name in needed))
    del graph.value_info[:]
    return model


def copy_of(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def rename(model: ModelProto, old: str, new: str) -> None:
    for node in model.graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
        node.output[:] = [new if name == old else name for name in node.output]
    for value in (*model.graph.input, *model.graph.output):
        if value.name == old:
            value.name = new


def finish_with(model: ModelProto, tensor: str, op: str, rank: int) -> ModelProto:
    """End the network with one more operator on `tensor`, whose result is the bundle's `output`."""
    model = copy_of(model)
    rename(model, "output", "source.output")
    model.graph.node.append(helper.make_node(op, ["source.output" if tensor == "output" else tensor], ["output"]))
    sides = ["batch", *(f"output_{axis}" for axis in range(1, rank))]
    replace_all(model.graph.output, [helper.make_tensor_value_info("output", TensorProto.FLOAT, sides)])
    return prune(model)


def to_bgr(model: ModelProto, preprocessing: Preprocessing) -> ModelProto:
    """Make the network take BGR under the name `normalised`, at no cost where it starts with convolutions."""
    model = copy_of(model)
    graph = model.graph
    rename(model, graph.input[0].name, "normalised")
    sides: list[str | int] = ["batch", 3, "height", "width"]
    replace_all(graph.input, [helper.make_tensor_value_info("normalised", TensorProto.FLOAT, sides)])
    if preprocessing.channels == "BGR":
        return model
    weights = {weight.name: weight for weight in graph.initializer}
    readers = [node for node in graph.node if "normalised" in node.input]
    if all(node.op_type == "Conv" and weights[node.input[1]].dims[1] == 3 for node in readers):
        for name in {node.input[1] for node in readers}:
            weights[name].CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights[name])[:, ::-1], name))
        return model
    for node in readers:
        node.input[:] = ["rgb" if name == "normalised" else name for name in node.input]
    graph.initializer.append(numpy_helper.from_array(np.array([2, 1, 0]), "rgb.order"))
    graph.node.insert(0, helper.make_node("Gather", ["normalised", "rgb.order"], ["rgb"], axis=1))
    return model


def feed_from_image(model: ModelProto, nodes: list[NodeProto]) -> ModelProto:
    """Put `nodes` in front, and make the bundle's uint8 `image` the input."""
    graph = model.graph
    replace_all(graph.node, [*nodes, *graph.node])
    sides: list[str | int] = ["batch", "height", "width", 3]
    replace_all(graph.input, [helper.make_tensor_value_info("image", TensorProto.UINT8, sides)])
    onnx.checker.check_model(prune(model))
    return model


def float_graph(network: ModelProto, preprocessing: Preprocessing) -> bytes:
    """The bundle's reference graph, from the result of `to_bgr`."""
    model = copy_of(network)
    constants = {"image.mean": preprocessing.mean, "image.scale": 1 / preprocessing.std}
    model.graph.initializer.extend(numpy_helper.from_array(np.array(v, np.float32), k) for k, v in constants.items())
    nodes = [
        helper.make_node("Cast", ["image"], ["image.float"], to=TensorProto.FLOAT),  # TensorRT wants this first
        helper.make_node("Transpose", ["image.float"], ["image.planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Sub", ["image.planes", "image.mean"], ["image.centred"]),
        helper.make_node("Mul", ["image.centred", "image.scale"], ["normalised"]),
    ]
    return feed_from_image(model, [*nodes, *_halve_weights(model)]).SerializeToString()


def compact(values: NDArray[np.float32]) -> NDArray[np.floating]:
    """As float16 where that loses nothing."""
    with np.errstate(over="ignore"):
        half = values.astype(np.float16)
    return half if np.array_equal(half, values) else values


def _halve_weights(model: ModelProto) -> list[NodeProto]:
    casts = []
    for weight in model.graph.initializer:
        if weight.data_type == TensorProto.FLOAT and len(weight.dims) > 1:
            name, values = weight.name, compact(numpy_helper.to_array(weight))
            if values.dtype == np.float16:
                weight.CopyFrom(numpy_helper.from_array(values, f"{name}.half"))
                casts.append(helper.make_node("Cast", [weight.name], [name], to=TensorProto.FLOAT))
    return casts
