"""Trains the occlusion network and writes it as ONNX."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from export.occluders import Occluders
from export.train.fcn import SIDE, OcclusionNet
from export.train.loop import feed
from export.train.occlusion_samples import Samples
from export.train.outfits import MOST_LAYERS
from export.train.run import Batch, Run


def train_occlusion(faces: Mapping[str, Sequence[np.ndarray]], occluders: Occluders, run: Run) -> None:
    run.place(network := OcclusionNet())
    samples = Samples(faces, occluders, np.random.default_rng(run.plan.seed), run.variety(MOST_LAYERS))
    # The blocks and the brow decide. The rim still counts a little, because it shows where an occluder comes from.
    importance = torch.full((SIDE, SIDE), 0.2, device=run.device)
    importance[6:27, 5:23] = 1

    def loss_of(batch: Batch) -> Tensor:
        images, labels = batch
        covered, known = torch.from_numpy(labels).to(run.device).div(255).unbind(3)
        logits = network(feed(images, run.device))[:, 0]
        return F.binary_cross_entropy_with_logits(logits, covered / known.clamp(min=1e-3), known * importance)

    run.train(network, samples.batch, loss_of)
