"""Maps of faces bare and occluded. The trunk is frozen, so each is computed once, and every method learns from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import BLOCKS
from edge.progress import track
from edge.vision.analyzer import Analyzer
from edge.vision.occlusion import COVERED_SHARE, block_coverage, covered_patterns
from export.adapt.trials import masked_as
from export.faces import FaceSet
from export.occluders import Occluders, paste, surfaces

NEIGHBOUR_CHANCE = 0.3
WORN = ("mask", "sunglasses", "scarf", "object", "mask", "sunglasses", "object", "side", "mask", "sunglasses")
_CHUNK = 64


@dataclass(frozen=True, eq=False)
class Pairs:
    bare: NDArray[np.float32]  # (faces, map elements)
    people: NDArray[np.int64]  # (faces,)
    occluded: NDArray[np.float32]  # (pairs, map elements)
    sources: NDArray[np.int64]  # (pairs,) the bare face of each
    teaches: NDArray[np.bool_]  # (pairs, 9) the blocks whose masks learn from each

    def of_block(self, block: int) -> NDArray[np.int64]:
        return np.flatnonzero(self.teaches[:, block])

    @cached_property
    def patterns(self) -> NDArray[np.int64]:
        """What the door would mask each pair with, or UNCOVER."""
        return masked_as(covered_patterns(self.teaches.astype(np.float32)))


def block_pairs(analyzer: Analyzer, faces: FaceSet, bare: NDArray[np.float32], count: int, rng: Generator) -> Pairs:
    """As in the paper: cloth over one block, and over each of its four neighbours at random."""
    blocks, geometry = np.repeat(np.arange(BLOCKS), count), analyzer.bundle.masks.geometry
    layers = [block_layer(block, geometry, rng) for block in blocks.tolist()]
    return _pairs(analyzer, faces, bare, layers, np.eye(BLOCKS, dtype=bool)[blocks], rng)


def worn_pairs(analyzer: Analyzer, faces: FaceSet, bare: NDArray[np.float32], count: int, rng: Generator) -> Pairs:
    """Masks, scarves, sunglasses and objects, which also hide what lies around the blocks."""
    draw: Callable[[str, Generator], NDArray[np.uint8]] = Occluders().draw
    layers = [draw(WORN[number % len(WORN)], rng) for number in range(count)]
    shares = block_coverage(np.stack([layer[..., 3] for layer in layers]), analyzer.bundle.masks.geometry) / 255
    return _pairs(analyzer, faces, bare, layers, shares > COVERED_SHARE, rng)


def block_layer(block: int, geometry: BlockGeometry, rng: Generator) -> NDArray[np.uint8]:
    colours = surfaces.cloth(rng, ()).clip(0, 255).astype(np.uint8)
    layer = np.dstack([colours, np.zeros_like(colours[..., 0])])
    for other in range(BLOCKS):
        steps = abs(other // 3 - block // 3) + abs(other % 3 - block % 3)
        if steps == 0 or (steps == 1 and rng.random() < NEIGHBOUR_CHANCE):
            left, top, right, bottom = geometry.box(other)
            layer[top:bottom, left:right, 3] = 255
    return layer


def wear(crop: NDArray[np.uint8], layer: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """An RGBA layer over a BGR face."""
    return paste(crop, np.ascontiguousarray(layer[..., [2, 1, 0, 3]]))


def maps_of(analyzer: Analyzer, crops: NDArray[np.uint8], description: str) -> NDArray[np.float32]:
    maps = np.empty((len(crops), len(analyzer.bundle.head) - 1), np.float32)
    for start in track(range(0, len(crops), _CHUNK), description):
        maps[start : start + _CHUNK] = analyzer.maps(crops[start : start + _CHUNK])
    return maps


def _pairs(
    analyzer: Analyzer,
    faces: FaceSet,
    bare: NDArray[np.float32],
    layers: list[NDArray[np.uint8]],
    teaches: NDArray[np.bool_],
    rng: Generator,
) -> Pairs:
    sources = np.resize(rng.permutation(len(faces)), len(layers))
    crops = np.stack([wear(faces.crops[source], layer) for source, layer in zip(sources, layers, strict=True)])
    return Pairs(bare, faces.people, maps_of(analyzer, crops, "Occluding faces"), sources, teaches)
