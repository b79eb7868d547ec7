"""Splits a trunk into its convolutions and its linear head."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto

from edge.vision.alignment import CROP, TEMPLATE
from export.errors import ExportError
from export.graphs.surgery import Preprocessing, finish_with, load_network, to_bgr, weights_of


@dataclass(frozen=True, eq=False)
class Trunk:
    network: ModelProto  # `normalised` BGR in, the flattened map out
    preprocessing: Preprocessing
    map_shape: tuple[int, int, int]
    head: NDArray[np.float32]  # weights, then the bias as the last row
    feature_space: str


def import_trunk(path: Path, preprocessing: Preprocessing) -> Trunk:
    model = load_network(path)
    flatten, linear = model.graph.node[-2:]
    if (flatten.op_type, linear.op_type) != ("Flatten", "MatMul"):
        raise ExportError(f"{path} ends with {flatten.op_type} and {linear.op_type}; expected Flatten and MatMul")
    shapes = {
        value.name: value.type.tensor_type.shape for value in onnx.shape_inference.infer_shapes(model).graph.value_info
    }
    channels, rows, columns = (side.dim_value for side in shapes[flatten.input[0]].dim[1:])
    head = np.pad(weights_of(model)[linear.input[1]], ((0, 1), (0, 0))).astype(np.float32)
    features = finish_with(model, flatten.input[0], "Flatten", rank=2)
    space = feature_space(features, preprocessing)
    return Trunk(to_bgr(features, preprocessing), preprocessing, (channels, rows, columns), head, space)


def feature_space(features: ModelProto, preprocessing: Preprocessing) -> str:
    """Hash what decides a map: the weights up to it, the preprocessing and the alignment.

    Galleries store this, so the recipe must never change. Names, node order and storage types do not enter it.
    """
    weights = weights_of(features)
    used = (weights[name] for node in features.graph.node for name in node.input if name in weights)
    digests = sorted(
        hashlib.sha256(values.astype("<f4").tobytes()).digest() for values in used if values.dtype.kind == "f"
    )
    numbers = np.array([preprocessing.mean, preprocessing.std, CROP, *TEMPLATE.ravel()], "<f4")
    return hashlib.sha256(b"".join([preprocessing.channels.encode(), numbers.tobytes(), *digests])).hexdigest()
