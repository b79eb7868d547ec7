"""Imports the detector and the occlusion network."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto

from edge.backends.cpu import CpuRunner
from edge.bundle.manifest import DetectorSettings
from edge.errors import BackendError
from edge.vision.alignment import CROP
from export.errors import ExportError
from export.graphs.surgery import Preprocessing, finish_with, float_graph, load_network, to_bgr


@dataclass(frozen=True, eq=False)
class Network:
    model: ModelProto  # `normalised` BGR in, `output` out
    preprocessing: Preprocessing

    def output_shape(self, height: int, width: int) -> tuple[int, ...]:
        """For one picture; empty if the network cannot take that size."""
        try:
            runner = CpuRunner(float_graph(self.model, self.preprocessing))
            return runner.run(np.zeros((1, height, width, 3), np.uint8)).shape[1:]
        except BackendError:
            return ()


def import_detector(path: Path) -> tuple[Network, DetectorSettings]:
    network = _import(path, "Identity")
    if network.output_shape(256, 320) != (15, 32, 40):
        raise ExportError(f"{path} is not a detector: expected 15 values for each 8x8 cell of a picture of any size")
    return network, DetectorSettings(decoder="cells", min_score=0.4)


def import_occlusion(path: Path) -> Network:
    network = _import(path, "Sigmoid")
    shape = network.output_shape(CROP, CROP)
    if len(shape) != 3 or shape[0] != 1 or shape[1] != shape[2]:
        raise ExportError(f"{path} is not an occlusion network: expected one square map of logits for a 112x112 face")
    return network


def _import(path: Path, last_op: str) -> Network:
    model, preprocessing = load_network(path), Preprocessing()
    return Network(
        to_bgr(finish_with(model, model.graph.output[0].name, last_op, rank=4), preprocessing), preprocessing
    )
