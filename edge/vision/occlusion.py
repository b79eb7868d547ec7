"""Reads the occlusion network's map as covered blocks."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import BLOCKS
from edge.vision.alignment import CROP

COVERED_SHARE = 0.5
BROW = (32, 26, 80, 40)  # left, top, right and bottom in the aligned face: just above the eyebrows
_BITS = 1 << np.arange(BLOCKS)

Boxes = tuple[tuple[int, int, int, int], ...]


def block_coverage(covered: NDArray[np.floating], geometry: BlockGeometry) -> NDArray[np.float32]:
    """Map square pictures of how covered each spot is, (N, side, side) at any resolution, to (N, 9) shares."""
    return _shares(covered, _boxes(geometry))


def brows_covered(covered: NDArray[np.floating]) -> NDArray[np.bool_]:
    return _shares(covered, (BROW,))[:, 0] > COVERED_SHARE


def covered_patterns(coverage: NDArray[np.floating]) -> NDArray[np.int64]:
    """Map shares (..., 9) to patterns. A NaN counts as covered."""
    return ~(coverage <= COVERED_SHARE) @ _BITS


def _shares(covered: NDArray[np.floating], boxes: Boxes) -> NDArray[np.float32]:
    return covered.reshape(len(covered), -1).astype(np.float32, copy=False) @ _weights(covered.shape[-1], boxes)


@cache
def _boxes(geometry: BlockGeometry) -> Boxes:
    return tuple(map(geometry.box, range(BLOCKS)))


@cache
def _weights(side: int, boxes: Boxes) -> NDArray[np.float32]:
    edges = np.linspace(0, CROP, side + 1)

    def overlap(start: int, end: int) -> NDArray[np.float64]:
        return np.diff(edges.clip(start, end)) / (end - start)

    blocks = [np.outer(overlap(top, bottom), overlap(left, right)).ravel() for left, top, right, bottom in boxes]
    return np.stack(blocks, axis=1).astype(np.float32)
