"""SRDANet beside the same network with PCA filters. The filters are learned from the enrolled photos alone."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from edge.vision.occlusion import covered_patterns
from export.evaluation.datasets import DatasetError, Labelled, photos_by_folder, read_ar
from facelatch_lab.evaluation.methods.common import (
    Measure,
    Trial,
    at_the_threshold,
    main_path,
    named_rightly,
    split_ar,
    timed,
    without_strangers,
)
from facelatch_lab.methods.framing import Framing
from facelatch_lab.methods.matchers import FittedGallery, HistogramMatcher
from facelatch_lab.methods.photos import NamedFaces
from facelatch_lab.methods.srdanet.network import HEIGHT, WIDTH, Settings, Trunk

METHODS = {"SRDANet": Settings("srda"), "PCANet": Settings("pca")}
YALE_SUBSETS = (12, 25, 50, 77)  # the light's greatest angle from the camera's axis, in all but the last
ORL_ENROLLED = 5


def yaleb(trial: Trial) -> Iterator[Measure]:
    subsets: dict[int, list[Labelled]] = {}
    for person, paths in photos_by_folder(trial.folder).items():
        for path in paths:
            if light := re.search(r"A([+-]\d+)E([+-]\d+)", path.stem):
                angle = np.degrees(np.arccos(np.cos(np.radians([int(part) for part in light.groups()])).prod()))
                subsets.setdefault(int(np.searchsorted(YALE_SUBSETS, round(angle))) + 1, []).append(
                    Labelled(person, path)
                )
    if 1 not in subsets:
        raise DatasetError(f"{trial.folder} has no frontally lit photos named as Yale B's are, such as A+000E+00")
    enrolled = subsets.pop(1)
    yield from _compare(trial, enrolled, {f"subset {number}": subsets[number] for number in sorted(subsets)}, True)


def orl(trial: Trial) -> Iterator[Measure]:
    enrolled, probes = list[Labelled](), list[Labelled]()
    for person, paths in photos_by_folder(trial.folder).items():
        for place, path in enumerate(sorted(paths, key=lambda path: (len(path.stem), path.stem))):
            (enrolled if place < ORL_ENROLLED else probes).append(Labelled(person, path))
    if not probes:
        raise DatasetError(f"nobody in {trial.folder} has more than {ORL_ENROLLED} photos")
    yield from _compare(trial, enrolled, {"last five": probes}, True)


def ar(trial: Trial) -> Iterator[Measure]:
    """The settings were chosen on the people who are set aside, so they are never scored."""
    dataset, _ = split_ar(read_ar(trial.folder))
    yield from _compare(trial, dataset.references, dataset.probes, False)
    if trial.strangers:
        matcher = _fit(trial.aligned(without_strangers(dataset)), METHODS["SRDANet"], False)
        gallery = FittedGallery.calibrated(matcher, trial.strangers.pictures, trial.subjects.analyzer)
        yield from at_the_threshold(trial, gallery, "SRDANet", dataset)


def _fit(faces: NamedFaces, settings: Settings, cropped: bool) -> HistogramMatcher:
    framing = Framing(WIDTH, HEIGHT, cropped)
    return HistogramMatcher.fit(faces, Trunk.fit(framing.greys(faces.pictures), faces.names, framing, settings))


def _compare(
    trial: Trial, enrolled: Sequence[Labelled], probes: Mapping[str, Sequence[Labelled]], cropped: bool
) -> Iterator[Measure]:
    read, analyzer = trial.whole if cropped else trial.aligned, trial.subjects.analyzer
    known, asked = read(enrolled), {condition: read(photos) for condition, photos in probes.items()}
    for method, settings in METHODS.items():
        matcher, seconds = timed(_fit, known, settings, cropped)
        yield Measure("training", method, "CPU time", seconds, "s", len(known.names))
        for condition, faces in asked.items():
            (_, best), seconds = timed(matcher.compare, faces.pictures, 0, analyzer)
            yield Measure.share(condition, method, "rank-1", named_rightly(np.array(matcher.names)[best], faces))
            yield Measure.each(condition, method, seconds, len(best))
            if not cropped and (patterns := covered_patterns(analyzer.coverage(np.stack(faces.pictures)))).any():
                for pattern in set(patterns[patterns > 0].tolist()):
                    rows = np.flatnonzero(patterns == pattern)
                    best[rows] = matcher.compare([faces.pictures[row] for row in rows], pattern, analyzer)[1]
                right = named_rightly(np.array(matcher.names)[best], faces)
                yield Measure.share(condition, method, "rank-1, covered blocks dropped", right)
    yield from (main_path(trial, condition, enrolled, photos) for condition, photos in probes.items())
