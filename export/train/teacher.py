"""The ONNX trunk that a student learns from: in ONNX Runtime on a CPU, and in PyTorch on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edge.backends.cpu import CpuRunner
from export.graphs.simplify import attributes_of
from export.graphs.surgery import float_graph, weights_of
from export.graphs.trunk import Trunk
from export.train.loop import TrainingError

Teacher = Callable[[np.ndarray], Tensor]  # aligned uint8 RGB faces -> unit embeddings
Attributes = dict[str, Any]


def _conv(given: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    padding, dilation = given.get("pads", [0, 0])[:2], given.get("dilations", 1)
    return F.conv2d(x, weight, bias, given.get("strides", 1), padding, dilation, given.get("group", 1))


def _norm(given: Attributes, x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return F.batch_norm(x, mean, variance, scale, shift, eps=given.get("epsilon", 1e-5))


# What MobileFaceNet, SFace, ArcFace's ResNets and our own trunk are made of, up to the last map.
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda _, x, y: x + y,
    "AveragePool": lambda given, x: F.avg_pool2d(x, given["kernel_shape"], given.get("strides", 1)),
    "BatchNormalization": _norm,
    "Conv": _conv,
    "Flatten": lambda _, x: x.flatten(1),
    "Mul": lambda _, x, y: x * y,
    "PRelu": lambda _, x, slope: F.prelu(x, slope.flatten().to(x.dtype)),
    "Relu": lambda _, x: F.relu(x),
}
_LOWEST_COSINE = 0.999
_WAY_OUT = "pass --teacher-on-cpu to run it in ONNX Runtime, which is slower"


def runtime_teacher(trunk: Trunk, device: torch.device) -> Teacher:
    runner = CpuRunner(float_graph(trunk.network, trunk.preprocessing), torch.get_num_threads())

    def embed(faces: np.ndarray) -> Tensor:
        maps = runner.run(np.ascontiguousarray(faces[..., ::-1]))
        return F.normalize(torch.from_numpy(maps @ trunk.head[:-1] + trunk.head[-1]).to(device))

    return embed


def torch_teacher(trunk: Trunk, device: torch.device, proof: np.ndarray) -> Teacher:
    """Refused unless it embeds the faces in `proof` as ONNX Runtime does."""
    nodes = [(node, attributes_of(node)) for node in trunk.network.graph.node]
    if unknown := sorted({node.op_type for node, _ in nodes} - _OPERATORS.keys()):
        raise TrainingError(f"the teacher uses {', '.join(unknown)}, which only ONNX Runtime runs here; {_WAY_OUT}")
    weights = {name: torch.tensor(values, device=device) for name, values in weights_of(trunk.network).items()}
    head, scaling = torch.from_numpy(trunk.head).to(device), trunk.preprocessing
    last_reader = {name: index for index, (node, _) in enumerate(nodes) for name in node.input}

    @torch.no_grad()
    def embed(faces: np.ndarray) -> Tensor:
        planes = torch.from_numpy(faces).to(device).flip(3).permute(0, 3, 1, 2)
        values = weights | {"normalised": (planes.float() - scaling.mean) / scaling.std}
        with torch.autocast(device.type, torch.float16, enabled=device.type == "cuda"):
            for index, (node, given) in enumerate(nodes):
                values[node.output[0]] = _OPERATORS[node.op_type](given, *(values[name] for name in node.input))
                for name in {name for name in node.input if last_reader[name] == index}:
                    del values[name]
        return F.normalize(torch.addmm(head[-1], values["output"].float(), head[:-1]))

    try:
        cosine = float((embed(proof) * runtime_teacher(trunk, device)(proof)).sum(1).min())
    except RuntimeError as error:
        raise TrainingError(f"the teacher does not run in PyTorch ({error}); {_WAY_OUT}") from error
    if not cosine >= _LOWEST_COSINE:
        raise TrainingError(f"in PyTorch the teacher agrees with ONNX Runtime only at cosine {cosine:.4f}; {_WAY_OUT}")
    return embed
