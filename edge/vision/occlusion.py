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


def read_covers(
    covered: NDArray[np.floating], geometry: BlockGeometry
) -> tuple[NDArray[np.float32], list[int], list[bool]]:
    """Each face's block coverage, its pattern, and whether its brow is covered."""
    shares = _shares(covered, (*_boxes(geometry), BROW))
    coverage = shares[:, :BLOCKS]
    return coverage, covered_patterns(coverage).tolist(), [row[BLOCKS] > COVERED_SHARE for row in shares.tolist()]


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
