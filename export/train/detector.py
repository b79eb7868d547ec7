"""Trains the detector: a heat map of face centres, and near each centre the box and the landmarks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edge.vision.decoders import CELL
from export.train.camera import Camera
from export.train.detector_samples import SceneSamples
from export.train.loop import feed
from export.train.networks import DetectorNet
from export.train.photos import Photo
from export.train.run import Batch, Run

POINT_WEIGHT = 12  # beside 1 for the heat map and the size: alignment decides recognition


def train_detector(
    network: DetectorNet,
    photos: Sequence[Photo],
    scenes: Sequence[np.ndarray],
    covers: Sequence[np.ndarray],
    side: int,
    run: Run,
) -> None:
    run.place(network)
    camera = Camera(np.random.default_rng(run.plan.seed), run.variety(600), side)

    def loss_of(batch: Batch) -> Tensor:
        images, *truth = batch
        with run.autocast():
            cells = network(feed(images, run.device))
        return detector_loss(cells.float(), *(torch.from_numpy(part).to(run.device) for part in truth))

    run.train(network, SceneSamples(photos, scenes, covers, camera, side).batch, loss_of)


def detector_loss(cells: Tensor, present: Tensor, sizes: Tensor, points: Tensor) -> Tensor:
    """Per face. The truth is as `SceneSamples.batch` gives it; below, axes are scene, slot, [point,] row, column."""
    rows, columns = ((torch.arange(side, device=cells.device) + 0.5) * CELL - 0.5 for side in cells.shape[2:])
    origins = torch.complex(*torch.meshgrid(columns, rows, indexing="xy"))  # a place is x + iy
    places = torch.view_as_complex(points)[..., None, None]
    across, faces = sizes.prod(2).sqrt()[..., None, None], present.sum().clamp(min=1)

    away = (origins - places[:, :, 0]).abs().square()
    spread = (0.1 * across).clamp(min=CELL / 2)
    bumps = torch.exp((away.amin((2, 3), True) - away) / (2 * spread**2)) * present[..., None, None]
    heat, logits = bumps.amax(1), cells[:, 0]
    focal = F.binary_cross_entropy_with_logits(logits, heat, reduction="none") * (logits.sigmoid() - heat).square()

    weights = bumps.square() * (bumps >= heat[:, None]) / (bumps.square().sum((2, 3), True) + 1e-6)
    log_sizes = cells[:, None, 1:3]
    size_error = (log_sizes - (sizes / CELL).log()[..., None, None]).abs().mean(2)
    # In units of the size that the network says, as the decoder reads them.
    unit = log_sizes.detach().mean(2, True).exp() * CELL
    offsets = torch.complex(cells[:, None, 3::2], cells[:, None, 4::2]) * unit
    point_error = (origins + offsets - places).abs().mean(2) / across
    return (focal.sum() + (weights * (size_error + POINT_WEIGHT * point_error)).sum()) / faces
