"""Splits a trunk into its convolutions and its linear head, and proves that the two give what the whole did."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, helper

from edge.backends.cpu import CpuRunner
from edge.errors import BackendError
from edge.vision.alignment import CROP, TEMPLATE
from edge.vision.embedding import unit
from export.errors import ExportError
from export.graphs import simplify
from export.graphs.pytorch import PYTORCH_SUFFIXES, load_pytorch
from export.graphs.surgery import Preprocessing, finish_with, float_graph, load_network, rename, to_bgr, weights_of
from export.graphs.tail import fold_tail
from export.presets import PRESETS

WIDTHS = (CROP, 96)  # the 112x96 alignment is the middle of the 112x112 one
LARGEST_MAP = 2048 * 7 * 7
LARGEST_ERROR = 1e-3  # of an embedding's length; float32's own rounding gives about 1e-6
_PROOF_PICTURES = 4


@dataclass(frozen=True, eq=False)
class Trunk:
    network: ModelProto  # `normalised` BGR in, the flattened map out
    preprocessing: Preprocessing
    map_shape: tuple[int, int, int]
    head: NDArray[np.float32]  # weights, then the bias as the last row
    feature_space: str
    preset: str
    error: float  # the largest distance from the source's embeddings, as a share of their length

    def summary(self) -> str:
        elements, shape = len(self.head) - 1, "x".join(map(str, self.map_shape))
        return (
            f"preset {self.preset}; a {shape} map and a linear head to {self.head.shape[1]} values match the source "
            f"within {self.error:.0e}; a gallery takes {elements / 1e3:.1f} kB a template, {elements / 100:,.0f} MB "
            "for 10,000"
        )


def import_trunk(path: Path, preset: str | None = None) -> Trunk:
    return split_trunk(load_trunk(path, preset), preset)


def load_trunk(path: Path, preset: str | None = None) -> ModelProto:
    if path.suffix.lower() in PYTORCH_SUFFIXES:
        return load_pytorch(path, (CROP, PRESETS[preset or "arcface"].width or CROP))
    return load_network(path)


def split_trunk(source: ModelProto, preset: str | None = None) -> Trunk:
    """With no preset, a network that scales its own input takes raw pixels, and any other takes ArcFace's."""
    if len(source.graph.output) != 1:
        raise ExportError(f"the trunk has {len(source.graph.output)} outputs; expected one embedding")
    model = simplify.without_idle_nodes(source)
    if preset is None:
        raw = Preprocessing("RGB", 0, 1)
        preset = "arcface" if simplify.without_own_scaling(model, raw)[1] == raw else "raw"
    given = Preprocessing(PRESETS[preset].channels, PRESETS[preset].mean, PRESETS[preset].std)
    batch, width = _input_of(model, preset)
    pictures = _proof_pictures(batch * -(-_PROOF_PICTURES // batch))
    planes = _planes(pictures, given, width)

    tail = fold_tail(model, planes[:batch])
    if len(tail.head) - 1 > LARGEST_MAP:
        raise ExportError(f"the last map is {'x'.join(map(str, tail.map_shape))}; a gallery holds up to 2048x7x7")
    features = finish_with(model, tail.map, "Flatten", rank=2)
    space = feature_space(features, given, width)
    features = simplify.at_supported_opset(simplify.with_norms_folded(simplify.with_free_batch(features)))
    features, preprocessing = simplify.without_own_scaling(features, given)
    network = _narrowed(to_bgr(features, preprocessing), width)

    try:
        embeddings = CpuRunner(float_graph(network, preprocessing)).run(pictures) @ tail.head[:-1] + tail.head[-1]
    except (BackendError, ValueError) as error:
        raise ExportError(f"the trunk takes only one batch size; export it with a free one ({error})") from error
    outputs = [simplify.evaluate(source, part, [source.graph.output[0].name])[0] for part in _batches(planes, source)]
    expected = np.concatenate(outputs).reshape(len(pictures), -1)
    if tail.embedding != model.graph.output[0].name:
        embeddings, expected = unit(embeddings), unit(expected)
    distance = float((np.linalg.norm(embeddings - expected, axis=1) / np.linalg.norm(expected, axis=1)).max())
    if not distance <= LARGEST_ERROR:
        last = model.graph.node[-1].op_type
        raise ExportError(f"folding the tail that ends in {last} moves the embedding by {distance:.1e} of its length")
    return Trunk(network, preprocessing, tail.map_shape, tail.head, space, preset, distance)


def feature_space(features: ModelProto, preprocessing: Preprocessing, width: int = CROP) -> str:
    """Hash what decides a map: the weights up to it, the preprocessing and the alignment.

    Galleries store this, so the recipe must never change. Names, node order and storage types do not enter it.
    """
    weights = weights_of(features)
    used = (weights[name] for node in features.graph.node for name in node.input if name in weights)
    digests = sorted(
        hashlib.sha256(values.astype("<f4").tobytes()).digest() for values in used if values.dtype.kind == "f"
    )
    numbers = np.array([preprocessing.mean, preprocessing.std, width, *TEMPLATE.ravel()], "<f4")
    return hashlib.sha256(b"".join([preprocessing.channels.encode(), numbers.tobytes(), *digests])).hexdigest()


def _input_of(model: ModelProto, preset: str) -> tuple[int, int]:
    """A batch size that the network takes, and its width."""
    batch, *sides = simplify.declared_shape(model)
    width = PRESETS[preset].width or sides[2] or CROP
    if width not in WIDTHS or any(side not in (0, fit) for side, fit in zip(sides, (3, CROP, width), strict=True)):
        found, widths = "x".join(str(side or "any") for side in sides), PRESETS[preset].width or "112 or 3x112x96"
        raise ExportError(f"the trunk takes {found} pictures, and the preset {preset} gives 3x112x{widths}")
    return batch or 1, width


def _batches(planes: NDArray[np.float32], model: ModelProto) -> list[NDArray[np.float32]]:
    return np.split(planes, len(planes) // (simplify.declared_shape(model)[0] or len(planes)))


def _proof_pictures(count: int) -> NDArray[np.uint8]:
    """Smooth and coloured, so that a swapped channel or a shifted column shows."""
    blotches = np.random.default_rng(0).integers(0, 256, (count, 14, 14, 3), np.uint8)
    return np.array([cv2.resize(small, (CROP, CROP), interpolation=cv2.INTER_CUBIC) for small in blotches], np.uint8)


def _planes(pictures: NDArray[np.uint8], preprocessing: Preprocessing, width: int) -> NDArray[np.float32]:
    left, order = (CROP - width) // 2, -1 if preprocessing.channels == "RGB" else 1
    planes = pictures[:, :, left : left + width, ::order].transpose(0, 3, 1, 2)
    return np.ascontiguousarray((planes - preprocessing.mean) / preprocessing.std, np.float32)


def _narrowed(network: ModelProto, width: int) -> ModelProto:
    if width == CROP:
        return network
    rename(network, "normalised", "narrowed")
    network.graph.input[0].name, left = "normalised", (CROP - width) // 2
    bounds = {"start": left, "end": left + width, "axis": 3}
    names = [simplify.add_weight(network, f"narrowed.{name}", np.array([value])) for name, value in bounds.items()]
    network.graph.node.insert(0, helper.make_node("Slice", ["normalised", *names], ["narrowed"]))
    return network
