"""Measures how alike impostors are under each pattern, and fits the tails that thresholds are read from."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge.bundle.manifest import Calibration, CohortCalibration
from edge.bundle.patterns import CLEAR, COMMON_PATTERNS, EYES, MOUTH, NOSE, closest, pattern_of
from edge.gallery.index.cohort import NEAREST
from edge.gallery.index.partition import quantise
from edge.gallery.thresholds import LOOSEST_PAIR_RATE
from edge.progress import track
from edge.vision.analyzer import Analyzer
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
FEWEST_PEOPLE, FEWEST_PAIRS = 150, 5000
RARE_STRIDE = 6  # one face in this many is covered with each rare pattern
SAME_PERSON_RATE = 1e-8  # bare faces more alike than this are one person under two labels
REACH = 10  # a tail is trusted for rates down to one in this many times its pairs
_CHUNK = 128

Embeddings = NDArray[np.float32]  # unit vectors, one for each face


def calibrate(analyzer: Analyzer, faces: FaceSet, source: str, rng: Generator) -> tuple[Calibration, NDArray[np.int8]]:
    """Also gives the cohort, which is these faces. Each is covered, and scored against the others' bare faces."""
    is_bare = covered_patterns(analyzer.coverage(faces.crops)) == CLEAR
    is_fresh, faces = (np.arange(len(faces)) % 2 == 0)[is_bare], faces[is_bare]  # nothing was fitted to the even ones
    counted, same_group = is_fresh[:, None] | is_fresh, faces.groups[:, None] == faces.groups
    impostors = faces.people[:, None] != faces.people
    if (people := len(np.unique(faces.people))) < FEWEST_PEOPLE or (impostors & same_group).sum() < FEWEST_PAIRS:
        raise ExportError(
            f"calibration needs bare faces of {FEWEST_PEOPLE} people, in a few large groups of one sex and origin; "
            f"{source} has {people} in {len(np.unique(faces.groups))} groups"
        )
    covers, embed = PatternCovers(PATTERNS, analyzer.bundle.masks.geometry, rng), analyzer.head.embed
    chunks = np.array_split(faces.crops, math.ceil(len(faces) / _CHUNK))
    maps = np.concatenate([analyzer.enrolment_maps(chunk) for chunk in track(chunks, "Enrolling the cohort")])
    cohort: dict[int, tuple[Embeddings, Embeddings]] = {}
    cosines, margins, covered_margins = {}, {}, {}
    for pattern in track(PATTERNS, "Calibrating"):
        rows = slice(None) if pattern in COMMON_PATTERNS else slice(None, None, RARE_STRIDE)
        probes = enrolled = embed(maps, pattern)
        if pattern != CLEAR:
            probes = embed(analyzer.maps(covers.cover(faces.crops[rows], pattern)), pattern)
        if pattern in COMMON_PATTERNS:
            cohort[pattern] = enrolled, probes
        scores = probes @ enrolled.T
        if pattern == CLEAR:
            impostors &= scores < _at(SAME_PERSON_RATE, fit_tail(scores[impostors]))
        alike, unlike = ((impostors & counted & part)[rows] for part in (same_group, ~same_group))
        cosines[pattern], strangers = fit_tail(scores[alike], scores[unlike]), cohort[closest(pattern, cohort)]
        margins[pattern] = fit_tail(_margins(probes, enrolled, strangers, impostors, rows, alike))
        if pattern in cohort and pattern != CLEAR:
            rise = fit_tail(_margins(probes, probes, strangers, impostors, rows, alike)) - margins[pattern]
            covered_margins[pattern] = round(max(_at(LOOSEST_PAIR_RATE, rise), 0), 4)
    pairs, group_size = int((impostors & counted & same_group).sum()), round(float(same_group.sum(1).mean()), 1)
    bars = never_lower(
        margins, COMMON_PATTERNS
    )  # a rare pattern borrows a cohort, so its margin says nothing of others
    calibration = Calibration(
        log_rates=LOG_RATES.tolist(),
        scores=never_lower(cosines),
        cohort=CohortCalibration(scores=bars, covered_margins=covered_margins, group_size=group_size),
        pairs=pairs,
        lowest_rate=1 / (REACH * pairs),
        source=source,
    )
    return calibration, np.array([[quantise(side)["values"] for side in cohort[one]] for one in COMMON_PATTERNS])


def _margins(
    probes: Embeddings,
    enrolled: Embeddings,
    cohort: tuple[Embeddings, Embeddings],
    impostors: NDArray[np.bool_],
    rows: slice,
    pairs: NDArray[np.bool_],
) -> NDArray[np.float32]:
    """Each pair's cosine, less both faces' nearness to everybody but each other. `rows` are the probes' faces."""
    (bare, covered), (probe, person) = cohort, np.nonzero(pairs)
    near_probe = _nearness(np.where(impostors[rows], probes @ bare.T, -1), probe, person)
    near_person = _nearness(np.where(impostors, enrolled @ covered.T, -1), person, np.arange(len(bare))[rows][probe])
    return (probes @ enrolled.T)[pairs] - (near_probe + near_person) / 2


def _nearness(scores: NDArray[np.float32], rows: NDArray[np.intp], without: NDArray[np.intp]) -> NDArray[np.float32]:
    """The mean of each of these rows' NEAREST highest scores, with one column left out of each."""
    highest = np.partition(scores, -NEAREST - 1, axis=1)[:, -NEAREST - 1 :]
    return (highest.sum(1)[rows] - np.maximum(scores[rows, without], highest[rows, 0])) / NEAREST


def _at(rate: float, tail: NDArray[np.float64]) -> float:
    return float(np.interp(-math.log10(rate), -LOG_RATES, tail))
