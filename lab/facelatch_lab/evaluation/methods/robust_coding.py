"""Robust coding: expressions on CK+ as more and more is corrupted, and covered blocks on AR."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from edge.bundle.patterns import CLEAR, EYES, MOUTH, pattern_of
from edge.vision.occlusion import block_coverage, covered_patterns
from edge.vision.pictures import load_picture
from export.evaluation.datasets import DatasetError, photos_by_folder, read_ar
from facelatch_lab.evaluation.methods.common import Measure, Trial, split_ar, timed
from facelatch_lab.methods import fitted
from facelatch_lab.methods.framing import Framing, Greys, as_columns
from facelatch_lab.methods.linear import collaborative_classes, sparse_classes, unit_columns
from facelatch_lab.methods.robust_coding_expression import SETTINGS, SIDE, Expressions
from facelatch_lab.methods.robust_coding_occlusion import OcclusionFinder

FOLDS = 10
TUNING_FOLDS = (0, 1)  # the settings of every method were chosen on these people, so they are never scored
SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
CRC_RIDGE, SRC_SPARSITY = 0.3, 0.03
FRAMING = Framing(SIDE, SIDE, cropped=True)
VARIANTS = {"RRC": SETTINGS}
SWEPT = {"RRC, logistic": replace(SETTINGS, weight="logistic"), "RRC, 1-norm": replace(SETTINGS, norm=1, penalty=0.03)}
# AR has no pixel labels. These blocks must be found, and these must not.
COVERED = {"sunglasses": (pattern_of([0, 2]), MOUTH), "scarf": (pattern_of([7]), EYES)}


def with_noise(greys: Greys, share: float, rng: Generator) -> Greys:
    """That share of each picture's pixels become uniform noise."""
    chosen = rng.permuted(np.tile(np.arange(greys[0].size) < share * greys[0].size, (len(greys), 1)), axis=1)
    return np.where(chosen.reshape(greys.shape), rng.random(greys.shape, np.float32), greys)


def with_block(greys: Greys, share: float, rng: Generator) -> Greys:
    """A square of that share of each picture, anywhere in it, becomes a blotchy texture."""
    covered, side = greys.copy(), round((share * greys[0].size) ** 0.5)
    for grey in covered:
        top, left = rng.integers(np.array(grey.shape) - side + 1)
        texture = gaussian_filter(rng.normal(size=(side, side)), 1.5)
        grey[top : top + side, left : left + side] = (0.5 + 0.3 * texture / texture.std()).clip(0, 1)
    return covered


def read_ckplus(trial: Trial) -> tuple[Greys, NDArray[np.str_], NDArray[np.intp]]:
    """The last frame of each sequence, its expression and its person's fold. The frames before it are near copies."""
    folders = photos_by_folder(trial.folder).items()
    last = {path.stem.rpartition("_")[0]: (name, path) for name, paths in folders for path in paths}
    people = np.unique([sequence.partition("_")[0] for sequence in last], return_inverse=True)[1]
    if people.max() + 1 < FOLDS:
        raise DatasetError(f"{trial.folder} needs {FOLDS} people, in files named as PERSON_SEQUENCE_FRAME")
    names, paths = zip(*last.values(), strict=True)
    return FRAMING.greys(map(load_picture, paths)), np.array(names), people % FOLDS


def ckplus(trial: Trial) -> Iterator[Measure]:
    (greys, names, folds), rng = read_ckplus(trial), np.random.default_rng(0)
    conditions = {"clean": greys}
    for kind, corrupt in (("pixels", with_noise), ("block", with_block)):
        conditions |= {f"{share:.0%} {kind}": corrupt(greys, share, rng) for share in SHARES}
    right: dict[str, list[NDArray[np.bool_]]] = {}
    seconds: dict[str, float] = {}
    for fold in sorted(set(range(FOLDS)) - set(TUNING_FOLDS)):
        asked = folds == fold
        model = Expressions.fit(greys[~asked], names[~asked].tolist(), FRAMING)
        probes = np.concatenate([pictures[asked] for pictures in conditions.values()])
        signals = unit_columns(as_columns(probes))
        answers = {
            "CRC": timed(collaborative_classes, model.atoms, model.labels, signals, CRC_RIDGE),
            "SRC": timed(sparse_classes, model.atoms, model.labels, signals, SRC_SPARSITY),
        }
        for method, settings in (VARIANTS | SWEPT if trial.sweep else VARIANTS).items():
            residuals, taken = timed(replace(model, settings=settings).residuals, probes)
            answers[method] = residuals.argmin(1), taken
        for method, (labels, taken) in answers.items():
            guesses = np.array(model.names)[labels].reshape(len(conditions), -1)
            right.setdefault(method, []).append(guesses == names[asked])
            seconds[method] = seconds.get(method, 0) + taken
    for method, parts in right.items():
        outcomes = np.hstack(parts)
        yield from (
            Measure.share(name, method, "accuracy", row) for name, row in zip(conditions, outcomes, strict=True)
        )
        yield Measure.each("all", method, seconds[method], outcomes.size)


def ar(trial: Trial) -> Iterator[Measure]:
    """Without a model, one is fitted on the bare photos of every fifth person. They are never scored."""
    whole, analyzer = read_ar(trial.folder), trial.subjects.analyzer
    dataset, others = split_ar(whole)
    if trial.model:
        finder = fitted.load(trial.model, OcclusionFinder)
    else:
        worn = {photo for condition in COVERED for photo in whole.probes.get(condition, [])}
        finder = OcclusionFinder.fit(np.array(trial.aligned([photo for photo in others if photo not in worn]).pictures))
    for condition, photos in {"neutral": dataset.references, **dataset.probes}.items():
        faces = trial.aligned(photos)
        for method, segment in (("RRC", finder.segment), ("FCN", analyzer.segment)):
            covered, seconds = timed(segment, np.stack(faces.pictures))
            patterns = covered_patterns(block_coverage(covered, analyzer.bundle.masks.geometry))
            needed, barred = COVERED.get(condition, (CLEAR, ~CLEAR))
            right = np.append((patterns & (needed | barred)) == needed, np.zeros(len(faces.missed), bool))
            yield Measure.share(condition, method, "blocks right", right)
            yield Measure.each(condition, method, seconds, len(patterns))
