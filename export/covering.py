"""Covers faces so that they show a chosen occlusion pattern."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import CLEAR, blocks_of, widen
from edge.vision.occlusion import block_coverage, covered_patterns
from export.occluders import KINDS, Occluders, paste

DRAWN_OF_EACH_KIND = 300
FEWEST_OCCLUDERS = 24


class PatternCovers:
    """Drawn masks, scarves, sunglasses and objects, sorted by the pattern that the runtime would mask them with."""

    def __init__(self, patterns: Collection[int], geometry: BlockGeometry, rng: Generator) -> None:
        self._rng, self._layers = rng, defaultdict(list)
        occluders = Occluders()
        layers = np.stack([occluders.draw(kind, rng) for kind in KINDS for _ in range(DRAWN_OF_EACH_KIND)])
        layers = layers[..., [2, 1, 0, 3]]
        covered = covered_patterns(block_coverage(layers[..., 3] / np.float32(255), geometry)).tolist()
        for layer, pattern in zip(layers, covered, strict=True):
            self._layers[widen(pattern, patterns)].append(np.ascontiguousarray(layer))
        for pattern in patterns:  # few real things cover some patterns: those get patches of their exact shape
            while len(self._layers[pattern]) < FEWEST_OCCLUDERS:
                self._layers[pattern].append(_patch(occluders.draw("scarf", rng), pattern, geometry))

    def cover(self, crops: NDArray[np.uint8], pattern: int) -> NDArray[np.uint8]:
        if pattern == CLEAR:
            return crops
        layers = self._layers[pattern]
        return np.stack([paste(crop, layers[self._rng.integers(len(layers))]) for crop in crops])


def _patch(cloth: NDArray[np.uint8], pattern: int, geometry: BlockGeometry) -> NDArray[np.uint8]:
    cloth[..., 3] = 0
    for left, top, right, bottom in map(geometry.box, blocks_of(pattern)):
        cloth[top:bottom, left:right, 3] = 255
    return cloth
