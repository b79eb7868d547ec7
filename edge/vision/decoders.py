"""Reads a detector's raw output.

Each decoder gives rows of score, box (left, top, width, height) and five landmarks, in canvas coordinates where the
first pixel's centre is at 0.5.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.bundle.manifest import Shape

CELL = 8
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def decode_cells(cells: NDArray[np.float32], canvas: Shape, min_score: float) -> NDArray[np.float32]:
    """The starter's (15, H/8, W/8) cells: a logit, the log size, then six points relative to the cell."""
    heat = cells[0]
    peaks = (heat > math.log(min_score / (1 - min_score))) & (heat >= cv2.dilate(heat, _NEIGHBOURS))
    rows, columns = np.nonzero(peaks)
    values = cells[:, rows, columns].T
    sizes = CELL * np.exp(values[:, 1:3])
    origins = (np.stack([columns, rows], axis=1) + 0.5) * CELL
    points = origins[:, None] + values[:, 3:].reshape(-1, 6, 2) * np.sqrt(sizes.prod(1))[:, None, None]
    scores = 1 / (1 + np.exp(-values[:, :1]))
    return np.hstack([scores, points[:, 0] - sizes / 2, sizes, points[:, 1:].reshape(-1, 10)], dtype=np.float32)


DECODERS: dict[str, Callable[[NDArray[np.float32], Shape, float], NDArray[np.float32]]] = {"cells": decode_cells}
