"""Trains the occlusion network and writes it as ONNX."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from export.occluders import Occluders
from export.occluders.shapes import SIZE
from export.train.fcn import SIDE, OcclusionNet
from export.train.loop import Plan, export_onnx, feed, fit
from export.train.occlusion_samples import Samples

_MOST_LAYERS = 24_000  # 1.2 GB


def train_occlusion(
    faces: Mapping[str, Sequence[np.ndarray]], occluders: Occluders, plan: Plan, device: torch.device, out: Path
) -> None:
    """Write the network to `out`, and its checkpoint beside it with the suffix .pt."""
    torch.manual_seed(plan.seed)
    net = OcclusionNet().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    layers = min(_MOST_LAYERS, plan.steps * plan.batch // 20 + 1)
    samples = Samples(faces, occluders, np.random.default_rng(plan.seed), layers)
    # Only the blocks decide anything. The rim still counts a little, because it shows where an occluder comes from.
    importance = torch.full((SIDE, SIDE), 0.2, device=device)
    importance[9:27, 5:23] = 1

    def loss_of(rng: np.random.Generator) -> Tensor:
        images, labels = samples.batch(rng, plan.batch, SIDE)
        covered, known = torch.from_numpy(labels).to(device).div(255).unbind(3)
        logits = net(feed(images, device))[:, 0]
        return F.binary_cross_entropy_with_logits(logits, covered / known.clamp(min=1e-3), known * importance)

    fit(net, loss_of, plan, out.with_suffix(".pt"))
    export_onnx(net, (3, SIZE, SIZE), "logits", out)
