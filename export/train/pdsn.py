"""The pairwise differential siamese network: a mask generator for each block, on the cached maps of a frozen trunk."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from edge.bundle.patterns import BLOCKS
from export.adapt.pairs import Pairs
from export.train.loop import Plan, fit
from export.train.objectives import cosface

WIDEST_DENSE_MAP = 128  # channels; on wider maps the paper's dense convolution would cost more than the trunk
GROUP_CHANNELS = 8


@dataclass(frozen=True)
class Objective:
    """With labels, both masked faces are classified. Without, the occluded one is drawn to the bare one."""

    labels: bool
    difference_weight: float


PAPER = Objective(labels=True, difference_weight=10)
NO_DIFFERENCE = Objective(labels=True, difference_weight=0)
LABEL_FREE = Objective(labels=False, difference_weight=0.3)


class Siamese(nn.Module):
    """The nine generators, and the losses that they learn from."""

    def __init__(
        self, pairs: Pairs, head: NDArray[np.float32], map_shape: tuple[int, int, int], device: torch.device
    ) -> None:
        super().__init__()
        channels = map_shape[0]
        groups = 1 if channels <= WIDEST_DENSE_MAP else channels // math.gcd(channels, GROUP_CHANNELS)
        self.generators = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels, channels, 3, padding=1, groups=groups, bias=False),
                nn.PReLU(channels),
                nn.BatchNorm2d(channels),
                nn.Sigmoid(),
            )
            for _ in range(BLOCKS)
        ).to(device)
        self._pairs, self._map_shape, self._spread = pairs, map_shape, float(pairs.bare[:256].std())
        self._bare, self._occluded, self._head = (
            torch.from_numpy(values).to(device) for values in (pairs.bare, pairs.occluded, head)
        )
        self._embeddings = F.normalize(self._embed(self._bare))
        # A bought trunk comes without its classifier, so each person's mean embedding stands in for their weights.
        people, labels = np.unique(pairs.people, return_inverse=True)
        self._labels = torch.from_numpy(labels).to(device)
        centres = torch.zeros(len(people), head.shape[1], device=device).index_add_(0, self._labels, self._embeddings)
        self._centres = F.normalize(centres)

    def loss(self, block: int, rows: NDArray[np.int64], objective: Objective) -> Tensor:
        sources = self._pairs.sources[rows]
        bare, occluded = self._bare[sources], self._occluded[rows]
        difference = (occluded - bare).abs_()
        mask = self._mask(block, difference)
        masked_difference = (mask * difference).mean()
        if not objective.labels:
            drift = 1 - F.cosine_similarity(self._embed(mask * occluded), self._embeddings[sources]).mean()
            return drift + objective.difference_weight * masked_difference / difference.mean()
        labels = self._labels[sources].repeat(2)
        identity = cosface(self._embed(torch.cat([mask * bare, mask * occluded])), self._centres, labels)
        return identity + objective.difference_weight * masked_difference / self._spread

    @torch.no_grad()
    def mean_mask(self, block: int) -> Tensor:
        """The mean over the block's pairs of each mask, min-max normalised."""
        rows, total = self._pairs.of_block(block), torch.zeros_like(self._bare[0])
        for part in np.array_split(rows, math.ceil(len(rows) / 64)):
            masks = self._mask(block, (self._occluded[part] - self._bare[self._pairs.sources[part]]).abs_())
            low, high = masks.aminmax(dim=1, keepdim=True)
            total += ((masks - low) / (high - low).clamp(min=1e-12)).sum(0)
        return total / len(rows)

    def _mask(self, block: int, difference: Tensor) -> Tensor:
        return self.generators[block](difference.view(-1, *self._map_shape) / self._spread).flatten(1)

    def _embed(self, maps: Tensor) -> Tensor:
        return torch.addmm(self._head[-1], maps, self._head[:-1])


def learn_mean_masks(
    pairs: Pairs,
    head: NDArray[np.float32],
    map_shape: tuple[int, int, int],
    objective: Objective,
    plan: Plan,
    device: torch.device,
    checkpoint: Path,
) -> NDArray[np.float32]:
    """(9, map elements), low where an occluder over that block corrupts an element."""
    torch.manual_seed(plan.seed)
    network, rows = Siamese(pairs, head, map_shape, device), [pairs.of_block(block) for block in range(BLOCKS)]

    def loss_of(rng: np.random.Generator) -> Tensor:
        losses = [network.loss(block, rng.choice(rows[block], plan.batch), objective) for block in range(BLOCKS)]
        return torch.stack(losses).mean()

    fit(network, loss_of, plan, checkpoint)
    return torch.stack([network.mean_mask(block) for block in range(BLOCKS)]).cpu().numpy()
