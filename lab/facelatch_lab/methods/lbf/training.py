"""Learns a cascade. Each stage chooses its radius, grows a forest for each point, then regresses all points at once."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array

from edge.progress import track
from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.lbf.cascade import Cascade, Forest, Stage, read_pixels
from facelatch_lab.methods.lbf.shapes import MIRRORED, POINTS, SIDE, Shapes, pupil_distance, turns
from facelatch_lab.methods.linear import conjugate_gradients

FEWEST_FACES = 10
POOL = 48  # pixels around a point, whose pairs a tree chooses from
HELD_OUT_ONE_IN = 5  # faces, while a radius is chosen
TRIAL_POINTS = np.arange(2, POINTS, 6)  # a radius is tried on these
SOLVER_STEPS = 14


@dataclass(frozen=True)
class Settings:
    stages: int = 5
    trees: int = 6  # for each point
    depth: int = 4
    candidates: int = 500  # pixel differences tried at each node
    bag: int = 4000  # samples that a tree sees
    starts: int = 10  # first guesses for each face and for its mirror image
    radii: tuple[float, ...] = (0.1, 0.15, 0.22, 0.33, 0.5)  # in distances between the pupils
    ridge: float = 2000.0


@dataclass(frozen=True, eq=False)
class _Samples:
    patches: NDArray[np.uint8]
    which: NDArray[np.intp]  # each sample's patch
    shapes: Shapes  # as estimated so far
    turn: Shapes
    targets: Shapes  # what is left to go, in the mean shape's frame

    def __getitem__(self, rows: NDArray[np.bool_]) -> "_Samples":
        return _Samples(self.patches, self.which[rows], self.shapes[rows], self.turn[rows], self.targets[rows])

    def leaves(self, forest: Forest) -> NDArray[np.intp]:
        return forest.leaves(self.patches, self.which, self.shapes, self.turn)


def train(patches: NDArray[np.uint8], true: Shapes, settings: Settings, rng: Generator) -> Cascade:
    """From patches (N, SIDE, SIDE) and their shapes (N, 68), in patch pixels."""
    if (faces := len(patches)) < FEWEST_FACES:
        raise FitError(f"landmarks need at least {FEWEST_FACES} marked faces, and there are {faces}")
    patches = np.concatenate([patches, patches[:, :, ::-1]])
    true = np.concatenate([true, SIDE - 1 - true[:, MIRRORED].conj()])
    mean, which = true.mean(0), np.repeat(np.arange(len(true)), settings.starts)
    unit, held_out = float(pupil_distance(mean)), which % faces % HELD_OUT_ONE_IN == 0
    stages: list[Stage] = []
    for _ in track(range(settings.stages), "Growing forests"):
        # New guesses for each stage: on those that the earlier stages were fitted to, too little error is left.
        shapes = Cascade(mean, stages).refine(patches, which, _first_guesses(true, len(which), rng))
        turn = turns(shapes, mean)
        samples = _Samples(patches, which, shapes, turn, np.ascontiguousarray((true[which] - shapes) / turn))
        known, unseen = samples[~held_out], samples[held_out]
        radius = min(settings.radii, key=lambda radius: _trial_error(known, unseen, radius * unit, settings))
        forest = _grow_forest(samples, np.arange(POINTS), radius * unit, settings, rng)
        features = forest.features(samples.leaves(forest))
        stages.append(Stage(radius, forest, _regress(features, samples.targets.view(np.float32), settings.ridge)))
    return Cascade(mean, stages)


def _first_guesses(true: Shapes, count: int, rng: Generator) -> Shapes:
    """Shapes between the mean and another face's, turned, scaled and moved a little."""

    def noise(spread: float) -> NDArray[np.complex128]:
        return rng.normal(0, spread, (count, 2)).view(np.complex128)

    others, centre = true[rng.integers(len(true), size=count)], true.mean()
    shapes = true.mean(0) + rng.random((count, 1)) * (others - true.mean(0))
    return ((shapes - centre) * (1 + noise(0.03)) + centre + noise(1.5)).astype(np.complex64)


def _trial_error(known: _Samples, unseen: _Samples, reach: float, settings: Settings) -> float:
    """The error on unseen faces of the forests' own answer, the mean of their leaves. All radii get the same dice."""
    forest = _grow_forest(known, TRIAL_POINTS, reach, settings, np.random.default_rng(0))
    leaves, targets = known.leaves(forest).ravel(), known.targets[:, forest.landmarks].ravel()
    x, y, counts = (np.bincount(leaves, part, forest.leaf_count) for part in (targets.real, targets.imag, None))
    votes = ((x + 1j * y) / np.maximum(counts, 1))[unseen.leaves(forest)]
    return float(
        np.abs(votes.reshape(len(votes), len(TRIAL_POINTS), -1).mean(2) - unseen.targets[:, TRIAL_POINTS]).mean()
    )


def _grow_forest(
    samples: _Samples, points: NDArray[np.integer], reach: float, settings: Settings, rng: Generator
) -> Forest:
    landmarks, offsets, thresholds = np.repeat(points, settings.trees).astype(np.int32), [], []
    for point in landmarks:
        bag = np.sort(rng.integers(len(samples.which), size=min(settings.bag, len(samples.which))))
        pool = (reach * np.sqrt(rng.random(POOL)) * np.exp(2j * np.pi * rng.random(POOL))).astype(np.complex64)
        spots = pool[:, None] * samples.turn[bag, 0] + samples.shapes[bag, point]
        pixels = read_pixels(samples.patches, samples.which[bag], spots).astype(np.int16)
        pairs = rng.integers(POOL, size=(2, settings.candidates))
        differences = pixels[pairs[0]] - pixels[pairs[1]]
        # The middle of three samples' values: a threshold that seldom leaves one side nearly empty.
        cuts = np.sort(np.take_along_axis(differences, rng.integers(len(bag), size=(len(differences), 3)), 1))[:, 1]
        chosen = _grow_tree(
            (differences > cuts[:, None]).astype(np.float32), samples.targets[bag, point], settings.depth
        )
        offsets.append(pool[pairs[:, chosen]])
        thresholds.append(cuts[chosen])
    return Forest(landmarks, np.stack(offsets, 1), np.stack(thresholds))


def _grow_tree(answers: NDArray[np.float32], targets: Shapes, depth: int) -> NDArray[np.intp]:
    """Each node's test, of `answers` (tests, samples), that most reduces the variance. One product serves a level."""
    rows, chosen = np.arange(len(targets)), []
    moments, node = np.stack([np.ones_like(targets.real), targets.real, targets.imag], 1), np.zeros_like(rows)
    for level in range(depth):
        by_node = np.zeros((len(rows), 1 << level, 3), np.float32)
        by_node[rows, node] = moments
        right = (answers @ by_node.reshape(len(rows), -1)).reshape(len(answers), -1, 3)
        left = by_node.sum(0) - right
        gains = sum((side[..., 1] ** 2 + side[..., 2] ** 2) / np.maximum(side[..., 0], 1) for side in (left, right))
        chosen.append(np.argmax(gains, axis=0))
        node = 2 * node + answers[chosen[-1][node], rows].astype(np.intp)
    return np.concatenate(chosen)


def _regress(features: csr_array, targets: NDArray[np.float32], ridge: float) -> NDArray[np.float32]:
    """Ridge regression on centred features. Every tree reaches one leaf, so the leaves can share the intercept."""
    counts, centre = features.sum(axis=0).astype(np.float32), targets.mean(0)
    shares, transposed = counts / np.float32(len(targets)), features.T

    def normal(weights: NDArray[np.float32]) -> NDArray[np.float32]:
        return transposed @ (features @ weights - shares @ weights) + np.float32(ridge) * weights

    diagonal, wanted = (counts + np.float32(ridge))[:, None], transposed @ (targets - centre)
    weights = conjugate_gradients(normal, wanted, lambda residual: residual / diagonal, SOLVER_STEPS)
    return weights + (centre - shares @ weights) / shares.sum()
