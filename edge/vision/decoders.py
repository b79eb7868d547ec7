"""Reads a detector's raw output.

Each decoder gives rows of score, box (left, top, width, height) and five landmarks, in canvas coordinates where the
first pixel's centre is at 0.5.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from edge.bundle.manifest import Shape

CELL = 8
STRIDES = (8, 16, 32)  # of YuNet and SCRFD, whose cells come one stride after another, by rows
_NEIGHBOURS = [(down, across) for down in (0, 1, -1) for across in (1, -1, 0) if down or across]
_LARGEST_LOG_SIZE = 10  # far past any canvas; keeps exp from overflowing


def decode_cells(cells: NDArray[np.float32], canvas: Shape, min_score: float) -> NDArray[np.float32]:
    """The starter's (15, H/8, W/8) cells: a logit, the log size, then six points relative to the cell."""
    heat, faces = cells[0], []
    # Likely cells are few, and once a network has emptied the caches, plain Python is quicker on them than NumPy.
    (places,) = (heat.ravel() >= _logit(min_score)).nonzero()
    likely = {divmod(place, heat.shape[1]): heat.item(place) for place in places.tolist()}
    for (row, column), logit in likely.items():
        if any(likely.get((row + down, column + across), logit) > logit for down, across in _NEIGHBOURS):
            continue
        values = cells[:, row, column].tolist()
        width, height = (CELL * math.exp(min(size, _LARGEST_LOG_SIZE)) for size in values[1:3])
        across, origin = math.sqrt(width * height), ((column + 0.5) * CELL, (row + 0.5) * CELL)
        x, y, *landmarks = (start + offset * across for start, offset in zip(origin * 6, values[3:], strict=True))
        faces.append([(1 + math.tanh(values[0] / 2)) / 2, x - width / 2, y - height / 2, width, height, *landmarks])
    return np.array(faces, np.float32).reshape(-1, 15)


def decode_yunet(cells: NDArray[np.float32], canvas: Shape, min_score: float) -> NDArray[np.float32]:
    """(16, cells): two logits, the box's centre and log size, then five points, in strides from the cell's corner."""
    scores = np.sqrt(_sigmoid(cells[:2]).prod(0))
    found = np.flatnonzero(scores > min_score)
    corners, strides = (part[found] for part in _grid(canvas))
    pairs = cells[2:, found].T.reshape(-1, 7, 2)
    points, sizes = corners + pairs * strides, np.exp(pairs[:, 1]) * strides[:, 0]
    parts = [scores[found, None], points[:, 0] - sizes / 2, sizes, points[:, 2:].reshape(-1, 10) + 0.5]
    return np.hstack(parts, dtype=np.float32)


def decode_scrfd(cells: NDArray[np.float32], canvas: Shape, min_score: float) -> NDArray[np.float32]:
    """(30, cells), for two anchors: their logits, their distances to the box's four sides, then their five points."""
    anchors, found = np.nonzero(cells[:2] > _logit(min_score))
    corners, strides = (part[found] for part in _grid(canvas))
    reach = cells[2:10].reshape(2, 4, -1)[anchors, :, found].reshape(-1, 2, 2) * strides
    points = corners + cells[10:].reshape(2, 10, -1)[anchors, :, found].reshape(-1, 5, 2) * strides
    scores = _sigmoid(cells[anchors, found, None])
    parts = [scores, corners[:, 0] - reach[:, 0], reach.sum(1), points.reshape(-1, 10) + 0.5]
    return np.hstack(parts, dtype=np.float32)


@cache
def _grid(canvas: Shape) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each cell's corner, (cells, 1, 2), and its stride, (cells, 1, 1)."""
    height, width = canvas
    cells = [[(x, y, stride)] for stride in STRIDES for y in range(0, height, stride) for x in range(0, width, stride)]
    grid = np.array(cells, np.float32)
    return grid[..., :2], grid[..., 2:]


def _logit(chance: float) -> float:
    return math.log(chance / (1 - chance))


def _sigmoid(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    return (1 + np.tanh(logits / 2)) / 2  # the usual form overflows


DECODERS: dict[str, Callable[[NDArray[np.float32], Shape, float], NDArray[np.float32]]] = {
    "cells": decode_cells,
    "yunet": decode_yunet,
    "scrfd": decode_scrfd,
}
