"""Turns anti-spoofing classifiers, such as MiniFASNet, into liveness stages of a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from edge.backends.cpu import CpuRunner
from edge.bundle import Bundle
from edge.bundle.manifest import Shape, Stage
from export.draft import Draft, replacing_bundle
from export.errors import ExportError
from export.graphs.rectifiers import without_prelu
from export.graphs.surgery import Preprocessing, finish_with, float_graph, load_network, to_bgr
from export.hub import release_at
from export.makers.minifasnet import read_minifasnet

MINIFASNET = Preprocessing("BGR", mean=0.0, std=1.0)


@dataclass(frozen=True)
class LivenessModel:
    """A network that maps a face with its surroundings to one logit a class."""

    path: Path
    scale: float  # how much the face box was grown in training
    live_class: int = 1
    preprocessing: Preprocessing = MINIFASNET


def add_liveness(source: Bundle, models: Sequence[LivenessModel], folder: Path, licence: str) -> Bundle:
    """Copy `source` to a new `folder`, with these models in place of any liveness stages that it had."""
    if folder.exists():
        raise ExportError(f"{folder} already exists; name a new folder")
    with replacing_bundle(folder) as scratch:
        with_liveness(Draft.of(source), models, licence).write(scratch)
    return Bundle(folder)


def with_liveness(bundle: Draft, models: Sequence[LivenessModel], licence: str) -> Draft:
    stages = {name: stage for name, stage in bundle.manifest.stages.items() if name not in bundle.manifest.liveness}
    files, scales = {}, {}
    for number, model in enumerate(models, 1):
        name, release = f"liveness{number}", release_at(model.path)
        files[f"{name}.onnx"], shape = liveness_graph(model)
        source, terms = (release.origin, release.licence) if release else (model.path.name, licence)
        stages[name] = Stage({"float": f"{name}.onnx"}, [shape], max_batch=1, source=source, licence=terms)
        scales[name] = model.scale
    return bundle.revised(files, stages=stages, liveness=scales)


def liveness_graph(model: LivenessModel) -> tuple[bytes, Shape]:
    """A graph whose output, (N, 1), is the chance that the face is live; and the crop size that it takes."""
    if not 1 <= model.scale <= 10:
        raise ExportError(f"{model.path}: the scale must be from 1 to 10, got {model.scale:g}")
    is_checkpoint = (release := release_at(model.path)) and release.file.endswith(".pth")
    network = read_minifasnet(model.path.read_bytes()) if is_checkpoint else load_network(model.path)
    shape = _check_classifier(network, model)
    nodes, logits = network.graph.node, network.graph.output[0].name
    network.graph.initializer.append(numpy_helper.from_array(np.array([model.live_class]), "liveness.class"))
    nodes.append(helper.make_node("Softmax", [logits], ["liveness.chances"], axis=1))
    nodes.append(helper.make_node("Gather", ["liveness.chances", "liveness.class"], ["liveness.live"], axis=1))
    network = finish_with(network, "liveness.live", "Identity", rank=2)
    graph = float_graph(without_prelu(to_bgr(network, model.preprocessing)), model.preprocessing)
    if not np.isfinite(CpuRunner(graph).run(np.full((1, *shape, 3), 128, np.uint8))).all():
        raise ExportError(f"{model.path} gives a NaN for a grey picture")
    return graph, shape


def _check_classifier(network: ModelProto, model: LivenessModel) -> Shape:
    graph = network.graph
    takes, gives = (
        [side.dim_value for side in end[0].type.tensor_type.shape.dim] for end in (graph.input, graph.output)
    )
    if len(takes) != 4 or takes[1] != 3 or not all(takes[2:]):
        raise ExportError(f"{model.path} must take pictures of a fixed size, (N, 3, H, W); it takes {takes}")
    if len(graph.output) != 1 or len(gives) != 2 or not 2 <= gives[1] <= 16:
        raise ExportError(f"{model.path} must give one output of 2 to 16 class logits, (N, classes); it gives {gives}")
    if not 0 <= model.live_class < gives[1]:
        raise ExportError(f"{model.path} has classes 0 to {gives[1] - 1}, so {model.live_class} cannot be the live one")
    if graph.node[-1].op_type == "Softmax":
        raise ExportError(f"{model.path} ends in a softmax; export it with its logits as the output")
    return takes[2], takes[3]
