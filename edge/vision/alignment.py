"""Five-point alignment to the 112x112 ArcFace template."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

CROP = 112
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
# Bilinear sampling reads two source pixels across, so a face shrunk by more than this would alias.
MAX_SHRINK = 2.0

_TARGET = TEMPLATE @ [1, 1j]
_TARGET_CENTRE = _TARGET.mean()


def similarity(landmarks: NDArray[np.floating]) -> NDArray[np.float64]:
    """The 2x3 least-squares similarity transform from picture pixels to aligned pixels."""
    source = landmarks @ np.array([1, 1j])
    centre = source.sum() / len(source)
    spread = source - centre
    turn = np.vdot(spread, _TARGET) / np.vdot(spread, spread)
    shift = _TARGET_CENTRE - turn * centre
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


def to_picture(points: NDArray[np.floating], landmarks: NDArray[np.floating]) -> NDArray[np.float64]:
    """Where points (..., 2) of the aligned face lie in the picture."""
    inverse = np.asarray(cv2.invertAffineTransform(similarity(landmarks)))
    return points @ inverse[:, :2].T + inverse[:, 2]


def align(picture: NDArray[np.uint8], landmarks: NDArray[np.floating], out: NDArray[np.uint8]) -> None:
    """Write the aligned face into the middle of `out`, 112x112 or larger. Outside the picture is black."""
    height, width = out.shape[:2]
    margin = np.array([width - CROP, height - CROP]) / 2
    transform = similarity(landmarks)
    shrink = 1 / math.hypot(*transform[0, :2])
    if shrink > MAX_SHRINK:
        corners = to_picture(np.array([[-1, -1], [width, -1], [-1, height], [width, height]]) - margin, landmarks)
        picture, landmarks = _reduce(picture, landmarks, corners, round(shrink))
        transform = similarity(landmarks)
    transform[:, 2] += margin
    cv2.warpAffine(picture, transform, (width, height), dst=out)


def _reduce(
    picture: NDArray[np.uint8], landmarks: NDArray[np.floating], corners: NDArray[np.floating], factor: int
) -> tuple[NDArray[np.uint8], NDArray[np.floating]]:
    """Average the region around `corners` down by a whole factor."""
    size = np.array(picture.shape[1::-1])
    left, top = np.clip(corners.min(0), 0, size).astype(int)
    columns, rows = (np.clip(corners.max(0) + factor, 0, size).astype(int) - (left, top)) // factor
    if not columns or not rows:
        return picture, landmarks
    region = picture[top : top + rows * factor, left : left + columns * factor]
    reduced = np.asarray(cv2.resize(region, (columns, rows), interpolation=cv2.INTER_AREA), np.uint8)
    return reduced, (landmarks - (left, top) + 0.5) / factor - 0.5
