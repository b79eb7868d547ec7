"""Measures how alike impostors are under each pattern, and fits the tail that thresholds are read from."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge.bundle.manifest import Calibration
from edge.bundle.patterns import CLEAR, EYES, MOUTH, NOSE, pattern_of
from edge.gallery.thresholds import strength
from edge.progress import track
from edge.vision.analyzer import Analyzer
from edge.vision.embedding import MaskedHead
from edge.vision.occlusion import covered_patterns
from export.covering import PatternCovers
from export.errors import ExportError
from export.faces import FaceSet
from export.tails import LOG_RATES, fit_tail, never_lower

# Any other pattern is widened to one of these. Each shows at least one eye, or the whole mouth.
PATTERNS = (
    *(CLEAR, MOUTH, NOSE | MOUTH, EYES, EYES | NOSE),
    *map(pattern_of, ([0], [2], [7], [0, 2], [4, 6, 7, 8], [0, 1, 2, 3, 5], [1, 3, 4, 5, 6, 7, 8])),
    *map(pattern_of, ([0, 1, 3, 4], [1, 2, 4, 5], [3, 4, 6, 7], [4, 5, 7, 8])),  # a hand or a phone in a corner
    *map(pattern_of, ([0, 3, 6], [2, 5, 8], [0, 1, 3, 4, 6, 7], [1, 2, 4, 5, 7, 8])),  # or at one side
)
FEWEST_PEOPLE = 150
WEAK_SHARE = 0.25  # of faces, by the length of their embeddings
SAME_PERSON_RATE = 1e-8  # bare faces more alike than this are one person under two labels


def calibrate(analyzer: Analyzer, faces: FaceSet, source: str, rng: Generator) -> Calibration:
    """Every other face is covered with each pattern, and scored against all the bare faces of other people."""
    probes = faces[::2]
    bare = faces[covered_patterns(analyzer.coverage(faces.crops)) == CLEAR]
    if (people := len(np.unique(bare.people))) < FEWEST_PEOPLE:
        raise ExportError(f"calibration needs bare faces of {FEWEST_PEOPLE} people, and {source} has {people}")
    enrolled, covers = analyzer.enrolment_maps(bare.crops), PatternCovers(PATTERNS, analyzer.bundle.masks.geometry, rng)
    impostors, same_group = probes.people[:, None] != bare.people, probes.groups[:, None] == bare.groups
    tails, weak_below = {}, {}
    for pattern in track(PATTERNS, "Calibrating"):
        covered = analyzer.maps(covers.cover(probes.crops, pattern))
        scores, weak_below[pattern] = _scores(analyzer.head, covered, enrolled, pattern)
        if pattern == CLEAR:
            impostors &= scores < np.interp(-math.log10(SAME_PERSON_RATE), -LOG_RATES, fit_tail(scores[impostors]))
        tails[pattern] = fit_tail(scores[impostors & same_group], scores[impostors & ~same_group])
    pairs = int(impostors.sum())
    lowest_rate = 10.0 ** -math.floor(math.log10(pairs) + 1)
    return Calibration(
        log_rates=LOG_RATES.tolist(),
        scores=never_lower(tails),
        weak_below=weak_below,
        pairs=pairs,
        lowest_rate=lowest_rate,
        source=source,
    )


def _scores(
    head: MaskedHead, probes: NDArray[np.float32], enrolled: NDArray[np.float32], pattern: int
) -> tuple[NDArray[np.float32], float]:
    """Each pair's cosine times the strengths of its faces, and the length under which an embedding is weak."""
    embeddings = [head.project(maps, pattern) for maps in (probes, enrolled)]
    lengths = [np.linalg.norm(side, axis=1, keepdims=True) for side in embeddings]
    weak_below = float(np.quantile(lengths[1], WEAK_SHARE))
    left, right = (
        side / length * strength(length, weak_below) for side, length in zip(embeddings, lengths, strict=True)
    )
    return left @ right.T, weak_below
