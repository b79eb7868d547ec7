"""Errors by demographic group. With one photo a person, these are false matches and false occlusions."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge.bundle.patterns import CLEAR
from edge.vision.analyzer import Analyzer
from export.adapt.pairs import wear
from export.adapt.trials import FALSE_ACCEPT_RATE, Bank, own_trial
from export.evaluation.metrics import MISSED, Rate
from export.occluders import Occluders
from export.report.exams import Crowd, seen_patterns

PROBE_STRIDE = 4
FLAGGED = "bare, taken as covered"


def errors_by_group(
    analyzer: Analyzer, head: NDArray[np.float32], crowd: Crowd, maps: NDArray[np.float32], rng: Generator
) -> dict[str, dict[str, Rate]]:
    """By measure and group. A false match is within a group, at the threshold that gives 1e-3 over all pairs."""
    faces, draw, gallery = crowd.faces, Occluders().draw, Bank(maps)
    probed = np.arange(0, len(faces), PROBE_STRIDE)
    groups = {crowd.group_names[group]: faces.groups == group for group in np.unique(faces.groups[probed])}
    views = {"bare": faces.crops[probed], "masked": np.stack([wear(c, draw("mask", rng)) for c in faces.crops[probed]])}
    errors = {}
    for view, crops in views.items():
        trial = own_trial(Bank(analyzer.maps(crops)), seen_patterns(analyzer, crops), probed, gallery, faces.people)
        scores = trial.scores(head, analyzer.bundle.masks.keep)
        impostors = ~trial.genuine & (scores > MISSED)
        matched = scores > np.quantile(scores[impostors], 1 - FALSE_ACCEPT_RATE)
        errors[f"false matches, {view}"] = {
            name: Rate.of(matched[impostors & members[probed, None] & members]) for name, members in groups.items()
        }
    flagged = seen_patterns(analyzer, faces.crops) != CLEAR
    return errors | {FLAGGED: {name: Rate.of(flagged[members]) for name, members in groups.items()}}
