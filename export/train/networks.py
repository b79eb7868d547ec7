"""Our trunk, detector and landmark network, and their weights on disk. Attribute names are checkpoints' keys."""

import pickle
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

from edge.vision.alignment import CROP, TEMPLATE
from export.train.fcn import OcclusionNet
from export.train.layers import Residual, conv
from export.train.loop import TrainingError, export_onnx

STARTER_WIDTH = 32
_MAP_SIDE = CROP // 16
_OFFSET_UNIT = 4  # pixels: about a detector's error, so that the head's outputs are near one


class Halving(nn.Module):
    """A residual block that halves the map's sides."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(inputs, outputs, 2), conv(outputs, outputs, relu=False))
        self.skip = nn.Sequential(nn.AvgPool2d(2), conv(inputs, outputs, size=1, relu=False))
        nn.init.constant_(self.body.get_parameter("1.1.weight"), 0.2)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.skip(x))


def _stage(inputs: int, outputs: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(Halving(inputs, outputs), *(Residual(outputs) for _ in range(blocks - 1)))


class TrunkNet(nn.Module):
    """RGB 112x112 in [-1, 1] -> a map of 4 x `width` channels -> one linear head -> 8 x `width` values."""

    def __init__(self, width: int = STARTER_WIDTH) -> None:
        super().__init__()
        self.map_shape = 4 * width, _MAP_SIDE, _MAP_SIDE
        self.features = nn.Sequential(
            conv(3, width, 2),
            _stage(width, 2 * width, 2),
            _stage(2 * width, 4 * width, 6),
            _stage(4 * width, 6 * width, 2),
            conv(6 * width, 4 * width, size=1, relu=False),
        )
        self.head = nn.Linear(4 * width * _MAP_SIDE**2, 8 * width, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.features(image).flatten(1))


class DetectorNet(nn.Module):
    """RGB in [-1, 1], sides a multiple of 32 -> 15 values for each 8x8 cell, which `decode_cells` reads."""

    def __init__(self) -> None:
        super().__init__()
        self.to8 = nn.Sequential(conv(3, 16, 2), conv(16, 24, 2), conv(24, 48, 2), Residual(48))
        self.to16, self.to32 = _stage(48, 64, 2), _stage(64, 96, 3)
        self.from32, self.from16 = conv(96, 64, size=1), nn.Sequential(conv(64, 64), conv(64, 48, size=1))
        self.head = nn.Sequential(conv(48, 48), nn.Conv2d(48, 15, 1))
        with torch.no_grad():  # start by expecting a 60-pixel face in one cell of a hundred
            self.head.get_parameter("1.weight").mul_(0.1)
            self.head.get_parameter("1.bias").copy_(torch.tensor([-4.6, 2, 2] + [0] * 12))

    def forward(self, image: Tensor) -> Tensor:
        s8 = self.to8(image)
        s16 = self.to16(s8)
        s16 = s16 + F.interpolate(self.from32(self.to32(s16)), scale_factor=2.0)
        return self.head(s8 + F.interpolate(self.from16(s16), scale_factor=2.0))


class LandmarkNet(nn.Module):
    """A roughly aligned face, RGB 112x112 in [-1, 1] -> its five landmarks, (5, 2), in its own pixels."""

    template: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(conv(3, 32, stride=4, size=6), conv(32, 48, 2), Residual(48), conv(48, 80, 2), Residual(80)),
            *(conv(80, 96, 2), nn.Conv2d(96, 128, 4), nn.ReLU()),
        )
        self.head = nn.Conv2d(128, 10, 1)
        self.register_buffer("template", torch.tensor(TEMPLATE, dtype=torch.float32))

    def forward(self, image: Tensor) -> Tensor:
        return self.template + _OFFSET_UNIT * self.head(self.features(image)).reshape(-1, 5, 2)


_OUTPUTS = {TrunkNet: "embedding", DetectorNet: "cells", LandmarkNet: "landmarks", OcclusionNet: "logits"}
Net = TypeVar("Net", TrunkNet, DetectorNet)


def read_network(path: Path) -> TrunkNet | DetectorNet:
    """From a run's checkpoint, or from bare weights, which the starter's trunk keeps under `trunk`."""
    try:
        saved = torch.load(path, "cpu", weights_only=True)
        weights = saved.get("trunk", saved)
        if "model" in saved:
            weights = saved["model"]
            weights = {key.removeprefix("network."): weights[key] for key in weights if key.startswith("network.")}
        stem = weights.get("features.0.0.weight")
        network = DetectorNet() if stem is None else TrunkNet(len(stem))
        network.load_state_dict(weights)
    except (AttributeError, EOFError, IndexError, KeyError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise TrainingError(f"{path} is not a whole checkpoint of facelatch's trunk or detector") from error
    return network.eval()


def read_as(kind: type[Net], path: Path) -> Net:
    if not isinstance(network := read_network(path), kind):
        found, wanted = ("trunk", "detector") if kind is DetectorNet else ("detector", "trunk")
        raise TrainingError(f"{path} holds a {found}; expected a {wanted}")
    return network


def write_onnx(network: nn.Module, path: Path) -> None:
    """Kernels are rounded to float16, which halves a bundle. The starter's feature space depends on that rounding."""
    partial, any_size = path.with_name(path.name + ".unrounded"), isinstance(network, DetectorNet)
    export_onnx(network, (3, 256, 320) if any_size else (3, CROP, CROP), _OUTPUTS[type(network)], partial)
    model = onnx.load(partial, "protobuf")
    for weight in model.graph.initializer:
        if len(weight.dims) > 1 and weight.name != "template":
            rounded = numpy_helper.to_array(weight).astype(np.float16).astype(np.float32)
            weight.CopyFrom(numpy_helper.from_array(rounded, weight.name))
    if any_size:
        for port in (*model.graph.input, *model.graph.output):
            *_, height, width = port.type.tensor_type.shape.dim
            height.dim_param, width.dim_param = f"{port.name}_height", f"{port.name}_width"
    onnx.save(model, partial, "protobuf")
    partial.replace(path)
