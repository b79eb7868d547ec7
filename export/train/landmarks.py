"""Trains the landmark network, which corrects a detector's five points on a roughly aligned face."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from edge.vision.alignment import CROP, similarity
from edge.vision.detection import MIRRORED_ORDER
from export.occluders import Occluders, paste
from export.train.camera import Camera, crop_tightly
from export.train.loop import feed
from export.train.networks import LandmarkNet
from export.train.outfits import MOST_LAYERS, Outfits
from export.train.photos import Photo
from export.train.run import Batch, Run

_COVERED = 0.6  # of the samples
_MOST_TRIMMED = 12  # pixels from each side of a photo


def train_landmarks(photos: Sequence[Photo], occluders: Occluders, run: Run) -> None:
    run.place(network := LandmarkNet())
    samples = LandmarkSamples(photos, occluders, np.random.default_rng(run.plan.seed), run.variety(MOST_LAYERS))

    def loss_of(batch: Batch) -> Tensor:
        images, points = batch
        return (network(feed(images, run.device)) - torch.from_numpy(points).to(run.device)).norm(dim=2).mean()

    run.train(network, samples.batch, loss_of)


class LandmarkSamples:
    """Clothes go on after labelling, so the landmarks stay true under them."""

    def __init__(self, photos: Sequence[Photo], occluders: Occluders, rng: Generator, layers: int) -> None:
        self._photos, self._outfits, self._camera = (
            photos,
            Outfits(occluders, rng, layers),
            Camera(rng, layers // 20 + 1, dims=True),
        )

    def batch(self, rng: Generator, count: int) -> Batch:
        """RGB faces as a detector's errors would align them, and where their landmarks then lie, (N, 5, 2)."""
        return tuple(map(np.stack, zip(*(self._one(rng) for _ in range(count)), strict=True)))

    def _one(self, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        photo, size = self._photos[int(rng.integers(len(self._photos)))], (CROP, CROP)
        error = _misalignment(rng)
        # A set's photos are all framed alike, so their edges would tell where the face is.
        left, top, right, bottom = rng.integers(1, _MOST_TRIMMED, 4)
        pixels, points = photo.pixels[top:-bottom, left:-right], photo.points[1:] - (left, top)
        matrix = error @ np.vstack([similarity(points), (0, 0, 1)])
        face = cv2.warpAffine(pixels, matrix, size, borderMode=cv2.BORDER_REFLECT)
        points = points @ matrix[:, :2].T + matrix[:, 2]
        for layer, _ in self._outfits.choose(face, rng, _COVERED):
            face = paste(face, cv2.warpAffine(layer, error, size, borderMode=cv2.BORDER_REPLICATE))
        if rng.random() < 0.5:
            face, points = cv2.flip(face, 1), points[MIRRORED_ORDER] * (-1, 1) + (CROP - 1, 0)
        face = self._camera.degrade(face, rng)
        return crop_tightly(face, rng) if rng.random() < 0.25 else face, points.astype(np.float32)


def _misalignment(rng: Generator) -> np.ndarray:
    """Mostly slight, and now and then what a rolled or masked head does to a detector."""
    amount = rng.choice([0.4, 1, 2.2], p=[0.35, 0.45, 0.2])
    matrix = cv2.getRotationMatrix2D((56, 66), rng.normal(0, 9 * amount), np.exp(rng.normal(0, 0.08 * amount)))
    return matrix + np.column_stack([np.zeros((2, 2)), rng.normal(0, 3.5 * amount, 2)])
