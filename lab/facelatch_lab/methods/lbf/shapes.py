"""Shapes of 68 points in iBUG's order. A point is a complex number, so a similarity transform is one product."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.vision.alignment import CROP, align, similarity, to_picture
from facelatch_lab.methods.fitted import FitError

Shapes = NDArray[np.complex64]  # (..., 68)

POINTS = 68
SIDE = 160  # of the patch that a face is searched in: the aligned face, with room for the jaw
EYES = np.arange(36, 48).reshape(2, 6)
NOSE_TIP, NOSE_BASE, MOUTH_CORNERS = 30, 33, [48, 54]
SHUT_BELOW = 0.2  # of an eye's height over its width
MIRRORED = np.r_[
    16:-1:-1, 26:16:-1, 27:31, 35:30:-1, 45:41:-1, 47, 46, 39:35:-1, 41, 40, 54:47:-1, 59:54:-1, 64:59:-1, 67:64:-1
]
_MARGIN = (SIDE - CROP) / 2


def as_shapes(points: NDArray[np.floating]) -> Shapes:
    return (points[..., 0] + 1j * points[..., 1]).astype(np.complex64)


def as_points(shapes: Shapes) -> NDArray[np.float32]:
    return np.stack([shapes.real, shapes.imag], -1)


def cut_patch(picture: NDArray[np.uint8], landmarks: NDArray[np.float32]) -> NDArray[np.uint8]:
    """The upright grey patch around a detection's five points."""
    patch = np.empty((SIDE, SIDE), np.uint8)
    align(np.asarray(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), np.uint8), landmarks, out=patch)
    return patch


def into_patch(shape: Shapes, landmarks: NDArray[np.float32]) -> Shapes:
    transform = similarity(landmarks)
    return as_shapes(as_points(shape) @ transform[:, :2].T + transform[:, 2] + _MARGIN)


def into_picture(shape: Shapes, landmarks: NDArray[np.float32]) -> Shapes:
    return as_shapes(to_picture(as_points(shape) - _MARGIN, landmarks))


def turns(shapes: Shapes, mean: Shapes) -> Shapes:
    """(N, 1): the rotation and scale that take the mean shape to each shape, by least squares."""
    spread = mean - mean.mean()
    return (shapes * (spread.conj() / np.vdot(spread, spread))).sum(1, keepdims=True)


def pupils(shapes: Shapes) -> Shapes:
    return shapes[..., EYES].mean(-1)


def pupil_distance(shapes: Shapes) -> NDArray[np.float32]:
    return np.abs(np.diff(pupils(shapes))[..., 0])


def errors(found: Shapes, true: Shapes) -> NDArray[np.float32]:
    """Each face's mean error, as a share of the distance between its pupils."""
    return np.abs(found - true).mean(-1) / pupil_distance(true)


def five_points(shape: Shapes) -> NDArray[np.float32]:
    """The points that alignment and the quality gate's head pose take."""
    nose = (3 * shape[[NOSE_TIP]] + shape[[NOSE_BASE]]) / 4  # as the detector has it; the tip reads as looking up
    return as_points(np.concatenate([pupils(shape), nose, shape[MOUTH_CORNERS]]))


def eye_openness(shapes: Shapes) -> NDArray[np.float32]:
    """(..., 2): each eye's height over its width."""
    eyes = shapes[..., EYES]
    return np.abs(eyes[..., [1, 2]] - eyes[..., [5, 4]]).mean(-1) / np.abs(eyes[..., 3] - eyes[..., 0])


def read_pts(path: Path) -> Shapes:
    """iBUG's text format, which counts pixels from 1."""
    text = path.read_text("utf-8-sig", "replace")
    try:
        points = np.array(text[text.index("{") + 1 : text.index("}")].split(), np.float32).reshape(POINTS, 2)
    except ValueError as error:
        raise FitError(f"{path} does not hold {POINTS} points between braces") from error
    if not np.isfinite(points).all() or not pupil_distance(as_shapes(points)) > 0:
        raise FitError(f"{path} holds a point that is no number, or has both eyes in one place")
    return as_shapes(points - 1)
