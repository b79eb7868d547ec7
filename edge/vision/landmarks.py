"""Corrects a detector's landmarks with a network that has learned where they lie under a mask."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edge.backends.views import View
from edge.vision.alignment import CROP, TEMPLATE, aligned_view, to_picture
from edge.vision.detection import MIRRORED_ORDER, Detection

# Given a picture and views of it, the landmarks in each view: (N, 5, 2).
Network = Callable[[NDArray[np.uint8], Sequence[View]], NDArray[np.float32]]

MOST_PASSES = 3
SETTLED = 5  # aligned pixels: the network is precise only on a face that it finds this near to upright and centred


def refine(network: Network, picture: NDArray[np.uint8], faces: list[Detection], *, twice: bool) -> list[Detection]:
    """With `twice`, the result is averaged with that of the mirrored face."""
    points, unsettled = [face.landmarks for face in faces], list(range(len(faces)))
    for _ in range(MOST_PASSES):
        if not unsettled:
            break
        found = network(picture, [aligned_view(picture, points[face], (CROP, CROP)) for face in unsettled])
        for face, aligned in zip(unsettled, found, strict=True):
            points[face] = to_picture(aligned, points[face]).astype(np.float32)
        unsettled = [face for face, aligned in zip(unsettled, found, strict=True) if _misalignment(aligned) > SETTLED]
    if twice and faces:
        views = [aligned_view(picture, one, (CROP, CROP))._replace(mirrored=True) for one in points]
        for face, aligned in enumerate(network(picture, views)[:, MIRRORED_ORDER] * (-1, 1) + (CROP - 1, 0)):
            points[face] = ((points[face] + to_picture(aligned, points[face])) / 2).astype(np.float32)
    return [replace(face, landmarks=landmarks) for face, landmarks in zip(faces, points, strict=True)]


def _misalignment(aligned: NDArray[np.float32]) -> float:
    """How far aligning on these points would move the template. A turned head's own shape does not count."""
    return float(np.abs(to_picture(TEMPLATE, aligned) - TEMPLATE).max())
