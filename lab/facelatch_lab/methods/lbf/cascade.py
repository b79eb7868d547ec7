"""Runs a trained cascade: every tree of a stage, for a batch of faces, one level at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from edge.vision.detection import Detection
from facelatch_lab.methods.lbf.shapes import POINTS, SIDE, Shapes, cut_patch, five_points, into_picture, turns

BATCH = 64  # keeps a level's arrays and the patches in the cache


def read_pixels(patches: NDArray[np.uint8], which: NDArray[np.integer], spots: Shapes) -> NDArray[np.uint8]:
    """The nearest pixel to each spot of patch `which`. Overwrites `spots`."""
    coordinates = spots.view(np.float32)
    np.rint(np.clip(coordinates, 0, SIDE - 1, out=coordinates), out=coordinates)
    within = (spots.imag * np.float32(SIDE) + spots.real).astype(np.intp)
    within += which * SIDE**2
    return patches.reshape(-1).take(within)


@dataclass(frozen=True, eq=False)
class Forest:
    """Complete binary trees with their nodes in heap order. Each node tests the difference of two pixels."""

    landmarks: NDArray[np.int32]  # (trees,) the point that each tree looks around
    offsets: Shapes  # (2, trees, nodes) from that point, in the mean shape's frame
    thresholds: NDArray[np.int16]  # (trees, nodes)

    @property
    def leaf_count(self) -> int:
        return self.thresholds.size + len(self.thresholds)

    def leaves(
        self, patches: NDArray[np.uint8], which: NDArray[np.integer], shapes: Shapes, turn: Shapes
    ) -> NDArray[np.intp]:
        """(faces, trees): the leaves reached, numbered through the forest. These are the binary features' ones."""
        trees, nodes = self.thresholds.shape
        roots, offsets = np.arange(trees) * nodes, self.offsets.reshape(2, -1)
        reached = np.zeros((len(shapes), trees), np.intp)
        for at in range(0, len(shapes), BATCH):
            batch = slice(at, at + BATCH)
            node, centres = reached[batch], shapes[batch].take(self.landmarks, axis=1)
            for _ in range(nodes.bit_length()):
                tests = node + roots
                spots = offsets.take(tests, axis=1)
                spots *= turn[batch]
                spots += centres
                first, second = read_pixels(patches, which[batch, None], spots)
                node += node + 1
                node += np.subtract(first, second, dtype=np.int16) > self.thresholds.take(tests)
        return reached + (np.arange(trees) * (nodes + 1) - nodes)

    def features(self, leaves: NDArray[np.intp]) -> csr_array:
        starts = np.arange(0, leaves.size + 1, leaves.shape[1])
        return csr_array((np.ones(leaves.size, np.float32), leaves.ravel(), starts), (len(leaves), self.leaf_count))


@dataclass(frozen=True, eq=False)
class Stage:
    radius: float  # of the region that its pixels come from, in distances between the pupils
    forest: Forest
    weights: NDArray[np.float32]  # (leaves, 136): the global regression, x and y by turns

    def step(self, features: csr_array, turn: Shapes) -> Shapes:
        return (features @ self.weights).view(np.complex64) * turn


@dataclass(frozen=True, eq=False)
class Cascade:
    KIND: ClassVar[str] = "landmarks"

    mean: Shapes  # (68,) in patch pixels
    stages: list[Stage]

    def __post_init__(self) -> None:
        if any(stage.weights.shape != (stage.forest.leaf_count, 2 * POINTS) for stage in self.stages):
            raise ValueError("a stage's weights do not fit its forest")

    def in_patches(self, patches: NDArray[np.uint8]) -> Shapes:
        """(N, 68) from patches (N, SIDE, SIDE)."""
        return self.refine(
            np.ascontiguousarray(patches), np.arange(len(patches)), np.tile(self.mean, (len(patches), 1))
        )

    def refine(self, patches: NDArray[np.uint8], which: NDArray[np.integer], shapes: Shapes) -> Shapes:
        """Take first guesses, each in the patch that `which` names, through every stage."""
        for stage in self.stages:
            turn = turns(shapes, self.mean)
            shapes = shapes + stage.step(stage.forest.features(stage.forest.leaves(patches, which, shapes, turn)), turn)
        return shapes

    def locate(self, faces: Sequence[tuple[NDArray[np.uint8], Detection]]) -> list[Shapes]:
        """The 68 points of each detection, in the pixels of its picture."""
        if not faces:
            return []
        shapes = self.in_patches(np.stack([cut_patch(picture, face.landmarks) for picture, face in faces]))
        return [into_picture(shape, face.landmarks) for shape, (_, face) in zip(shapes, faces, strict=True)]

    def realign(self, picture: NDArray[np.uint8], detections: Sequence[Detection]) -> list[Detection]:
        """The same faces, with five points taken from the 68."""
        shapes = self.locate([(picture, face) for face in detections])
        return [replace(face, landmarks=five_points(shape)) for face, shape in zip(detections, shapes, strict=True)]
