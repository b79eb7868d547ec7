"""Imports the detector, the landmark network and the occlusion network."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, helper

from edge.backends.cpu import CpuRunner
from edge.bundle.manifest import DetectorSettings
from edge.errors import BackendError
from edge.vision.alignment import CROP
from edge.vision.decoders import STRIDES
from export.errors import ExportError
from export.graphs import simplify
from export.graphs.surgery import Preprocessing, finish_with, float_graph, load_network, prune, replace_all, to_bgr

_CANVAS = (256, 320)
# Detectors with a head at each stride, known by the channels of that head's outputs.
_PYRAMIDS = {
    (1, 1, 4, 10): (DetectorSettings(decoder="yunet", min_score=0.5), Preprocessing("BGR", 0, 1)),
    (2, 8, 20): (DetectorSettings(decoder="scrfd", min_score=0.5), Preprocessing("RGB", 127.5, 128)),
}
_KNOWN = "expected the starter's kind, YuNet, or SCRFD with landmarks"


@dataclass(frozen=True, eq=False)
class Network:
    model: ModelProto  # `normalised` BGR in, `output` out
    preprocessing: Preprocessing

    @property
    def has_depthwise_layers(self) -> bool:
        groups = (simplify.attributes_of(node).get("group", 1) for node in self.model.graph.node)
        return any(count > 1 for count in groups)

    def output_shape(self, height: int, width: int) -> tuple[int, ...]:
        """For one picture; empty if the network cannot take that size."""
        try:
            runner = CpuRunner(float_graph(self.model, self.preprocessing))
            return runner.run(np.zeros((1, height, width, 3), np.uint8)).shape[1:]
        except BackendError:
            return ()


def import_detector(path: Path) -> tuple[Network, DetectorSettings]:
    model = load_network(path)
    if len(model.graph.output) > 1:
        return _import_pyramid(model, path)
    network = _import(model, "Identity")
    if network.output_shape(*_CANVAS) != (15, 32, 40):
        raise ExportError(f"{path} is not a detector that facelatch can read: {_KNOWN}")
    return network, DetectorSettings(decoder="cells", min_score=0.4)


def import_occlusion(path: Path) -> Network:
    network = _import(load_network(path), "Sigmoid")
    shape = network.output_shape(CROP, CROP)
    if len(shape) != 3 or shape[0] != 1 or shape[1] != shape[2]:
        raise ExportError(f"{path} is not an occlusion network: expected one square map of logits for a 112x112 face")
    return network


def import_landmarks(path: Path) -> Network:
    network = _import(load_network(path), "Identity", rank=3)
    if network.output_shape(CROP, CROP) != (5, 2):
        raise ExportError(f"{path} is not a landmark network: expected five points for a 112x112 face")
    return network


def _import(model: ModelProto, last_op: str, rank: int = 4) -> Network:
    model = simplify.at_supported_opset(finish_with(model, model.graph.output[0].name, last_op, rank))
    return Network(to_bgr(model, Preprocessing()), Preprocessing())


def _import_pyramid(source: ModelProto, path: Path) -> tuple[Network, DetectorSettings]:
    """Cut off the reshaping that ties a file to one size, and join the heads as (N, channels, cells of all strides)."""
    model = simplify.without_idle_nodes(source)
    makers = {name: node for node in model.graph.node for name in node.output}
    heads = [_before_reshaping(value.name, makers) for value in model.graph.output]
    batch, _, height, width = simplify.declared_shape(model)
    shape = (batch or 1, 3, height or _CANVAS[0], width or _CANVAS[1])
    planes = np.random.default_rng(0).random(shape, np.float32)
    values = dict(zip(heads, simplify.evaluate(model, planes, heads), strict=True))
    heads.sort(key=lambda name: values[name].shape[1:2])
    levels = [[h for h in heads if values[h].shape[2:] == (shape[2] // s, shape[3] // s)] for s in STRIDES]
    layout, *others = {tuple(values[name].shape[1] for name in level) for level in levels}
    if others or layout not in _PYRAMIDS or len(layout) * len(STRIDES) != len(heads):
        raise ExportError(f"{path} is not a detector that facelatch can read: {_KNOWN}")

    free_upsampling(model)
    row = simplify.add_weight(model, "level.shape", np.array([0, sum(layout), -1]))
    for stride, level in zip(STRIDES, levels, strict=True):
        model.graph.node.append(helper.make_node("Concat", level, [f"level.{stride}"], axis=1))
        model.graph.node.append(helper.make_node("Reshape", [f"level.{stride}", row], [f"cells.{stride}"]))
    model.graph.node.append(helper.make_node("Concat", [f"cells.{stride}" for stride in STRIDES], ["cells"], axis=2))
    replace_all(model.graph.output, [])
    model = prune(finish_with(model, "cells", "Identity", rank=3))
    model = simplify.at_supported_opset(simplify.with_norms_folded(model))

    expected = np.dstack([np.hstack([values[h] for h in level]).reshape(shape[0], sum(layout), -1) for level in levels])
    settings, preprocessing = _PYRAMIDS[layout]
    network = Network(to_bgr(model, preprocessing), preprocessing)
    same = np.allclose(simplify.evaluate(model, planes, ["output"])[0], expected, rtol=1e-3, atol=1e-3)
    if not same or not network.output_shape(*_CANVAS):
        raise ExportError(f"{path} looks like {settings.decoder}, but cannot be made to take pictures of any size")
    return network, settings


def free_upsampling(model: ModelProto) -> ModelProto:
    """In place. A pyramid's file may have the sizes of its levels written in, and each always doubles the last."""
    for node in model.graph.node:
        if node.op_type == "Resize" and len(node.input) == 4:
            node.input[2:] = [simplify.add_weight(model, f"{node.output[0]}.scales", np.array([1, 1, 2, 2], "f4"))]
    return model


def _before_reshaping(tensor: str, makers: dict[str, NodeProto]) -> str:
    while tensor in makers and makers[tensor].op_type in ("Sigmoid", "Reshape", "Transpose"):
        tensor = makers[tensor].input[0]
    return tensor
