"""The report that `adapt` writes: what was chosen and why, and what it gains on faces that chose nothing."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge.vision.analyzer import Analyzer
from export.adapt.splits import Splits
from export.adapt.study import ALONE, PDSN, SHIPPED, Study
from export.adapt.trials import Masks
from export.dictionary import binarise
from export.evaluation.metrics import Rate
from export.graphs.trunk import Trunk
from export.report import sections
from export.report.exams import ACCEPTS, KINDS, Crowd, Figures, HeldOut, Public, TestSets, crowd_maps, public_exams
from export.report.groups import errors_by_group
from export.report.page import Page


@dataclass(frozen=True, eq=False)
class Subject:
    analyzer: Analyzer  # of the finished bundle, giving centred maps; the heads here are for those
    trunk: Trunk  # with its own head
    study: Study
    separations: dict[str, float]  # by preset
    splits: Splits
    crowd: Crowd
    tests: TestSets


def write_report(subject: Subject, path: Path, rng: Generator) -> str:
    """Returns its headline."""
    analyzer, crowd, bundle = subject.analyzer, subject.crowd, subject.analyzer.bundle
    distractors = crowd_maps(analyzer, crowd)
    held_out = HeldOut.of(analyzer, subject.splits.report, distractors, rng)
    exams: list[HeldOut | Public] = [held_out, *public_exams(analyzer, subject.tests)]
    figures, scores = dict[str, Figures](), {}
    for name, (head, masks) in _variants(subject).items():
        results = [exam.trial.scores(head, masks) for exam in exams]
        figures[name] = {k: v for exam, s in zip(exams, results, strict=True) for k, v in exam.figures(s).items()}
        if name in (ALONE, SHIPPED):
            scores[name] = results[0]

    before, after = (_covered_rejects(figures[name]).share for name in (ALONE, SHIPPED))
    headline = (
        f"On held-out people with covered faces, false rejects at FAR 1e-3 go from {before:.1%} with the trunk alone "
        f"to {after:.1%} with the bundle, which counts a face that is told to uncover as one."
    )
    page = Page(f"{bundle.manifest.name}: occlusion report")
    page.paragraph(headline)
    sections.summary(page, figures, subject.splits, len(distractors))
    sections.curves(page, held_out, scores)
    sections.distributions(page, held_out, scores[SHIPPED], bundle)
    sections.ablations(page, figures)
    sections.choices(page, subject.study, subject.separations, subject.trunk)
    sections.masks(page, subject.study, subject.trunk.map_shape)
    sections.overlays(page, analyzer, rng)
    sections.groups(page, errors_by_group(analyzer, subject.study.head, crowd, distractors, rng))
    sections.bundle(page, analyzer, subject.trunk)
    path.write_text(page.html(), "utf-8", "replace")
    return headline


def _variants(subject: Subject) -> dict[str, tuple[NDArray[np.float32], Masks | None]]:
    """The head and the masks of each row of the ablations."""
    study, variants = subject.study, dict[str, tuple[NDArray[np.float32], Masks | None]]()
    variants[ALONE] = subject.trunk.head, None
    variants["augmentation alone"] = study.augmented_head, None
    if study.refitted:
        variants["refitted head, no masks"] = study.head, None
    for method, means in study.means.items():
        keep = binarise(means, ratio := study.choice.best_ratio(method))
        variants[f"{method}, binary at {100 * ratio:g}%"] = subject.trunk.head, keep
        if method == (PDSN if PDSN in study.means else study.choice.method):
            variants[f"{method}, soft"] = subject.trunk.head, means
            variants[f"{method}, soft and binary"] = subject.trunk.head, means * keep
    return variants | {SHIPPED: (study.head, study.choice.keep)}


def _covered_rejects(figures: Figures) -> Rate:
    rates = [figures[ACCEPTS, kind] for kind in KINDS]
    return Rate(sum(rate.total - rate.count for rate in rates), sum(rate.total for rate in rates))
