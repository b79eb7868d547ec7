"""The faces that the report tries: people held out of `--faces`, strangers, and the public sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge.progress import track
from edge.vision.analyzer import Analyzer
from edge.vision.occlusion import block_coverage, covered_patterns
from export.adapt.pairs import maps_of, wear
from export.adapt.trials import UNCOVER, Bank, Trial, masked_as, own_trial
from export.errors import ExportError
from export.evaluation.datasets import Dataset, Labelled, read_ar, read_mfr2
from export.evaluation.metrics import MISSED, Rate, rank_one
from export.evaluation.subjects import Subject, Subjects
from export.faces import FaceSet, photos_by_stranger_group
from export.occluders import Occluders

BARE = "bare"
KINDS = ("mask", "scarf", "sunglasses", "object")
ACCEPTS, RANK_ONE = "True accepts at FAR 1e-3", "Rank-1"

Figures = dict[tuple[str, str], Rate]  # by measure and condition


@dataclass(frozen=True)
class TestSets:
    ar: Dataset | None = None
    mfr2: Dataset | None = None
    strangers: Path | None = None


def read_test_sets(root: Path | None) -> TestSets:
    if root is None:
        return TestSets()
    ar, mfr2, strangers = (
        path if (path := root / name).is_dir() else None for name in ("ar", "mfr2", "strangers/test")
    )
    if not (ar or mfr2 or strangers):
        raise ExportError(f"--tests {root} holds none of the folders ar, mfr2 and strangers/test")
    return TestSets(read_ar(ar) if ar else None, read_mfr2(mfr2) if mfr2 else None, strangers)


@dataclass(frozen=True, eq=False)
class Crowd:
    """Distractors, who also show errors by group."""

    LARGEST: ClassVar[int] = 3200
    faces: FaceSet
    group_names: list[str]

    @classmethod
    def of(cls, source: Path, faces: FaceSet) -> "Crowd":
        return cls(faces, list(photos_by_stranger_group(source)))


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Half the photos of the held-out people, bare and under each kind of occluder, against those and a crowd."""

    trial: Trial
    kinds: NDArray[np.str_]  # (probes,)
    areas: NDArray[np.float32]  # (probes,) the covered share of the nine blocks

    @classmethod
    def of(cls, analyzer: Analyzer, faces: FaceSet, crowd: NDArray[np.float32], rng: Generator) -> "HeldOut":
        probed, draw = np.arange(0, len(faces), 2), Occluders().draw
        made_from, kinds = np.tile(probed, 1 + len(KINDS)), np.repeat([BARE, *KINDS], len(probed))
        nothing = np.zeros_like(draw(KINDS[0], rng))
        layers = np.stack([nothing if kind == BARE else draw(kind, rng) for kind in kinds.tolist()])
        crops = np.stack([wear(faces.crops[face], layer) for face, layer in zip(made_from, layers, strict=True)])
        gallery = Bank(np.concatenate([analyzer.enrolment_maps(faces.crops), crowd]))
        people, probes = np.r_[faces.people, np.full(len(crowd), -1)], Bank(maps_of(analyzer, crops, "Trying probes"))
        trial = own_trial(probes, seen_patterns(analyzer, crops), made_from, gallery, people)
        return cls(trial, kinds, block_coverage(layers[..., 3], analyzer.bundle.masks.geometry).mean(1) / 255)

    def ranks(self, scores: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """As MegaFace counts: each genuine pair's probe, and its rank among all that probe's impostors."""
        rows, columns = np.nonzero(self.trial.genuine & self.trial.counted)
        impostors = np.where(self.trial.genuine, np.float32(MISSED), scores)
        return rows, 1 + (impostors[rows] >= scores[rows, columns, None]).sum(1)

    def figures(self, scores: NDArray[np.float32]) -> Figures:
        (rows, ranks), figures = self.ranks(scores), {}
        for kind in (BARE, *KINDS):
            figures[ACCEPTS, kind] = self.trial.accepts(scores, (self.kinds == kind)[:, None])
            figures[RANK_ONE, kind] = Rate.of(ranks[self.kinds[rows] == kind] == 1)
        return figures


@dataclass(frozen=True, eq=False)
class Public:
    """Real occluders, with the bundle's own detector."""

    trial: Trial
    conditions: NDArray[np.str_]  # (probes,)
    references: NDArray[np.bool_]  # (gallery,) the photos of the usual protocol; the rest make "several photos"

    @classmethod
    def of(cls, analyzer: Analyzer, probes: dict[str, list[Labelled]], *galleries: list[Labelled]) -> "Public":
        """The first of `galleries` holds the references."""
        subjects = Subjects(analyzer)
        tried, enrolled = ([photo for part in parts for photo in part] for parts in (probes.values(), galleries))

        def bank(found: Sequence[Subject | None]) -> Bank:
            missing = np.full(len(analyzer.bundle.head) - 1, np.nan, np.float32)
            return Bank(np.stack([subject.map if subject else missing for subject in found]))

        found = subjects.probes([photo.path for photo in tried])
        patterns = masked_as(np.array([subject.pattern if subject else UNCOVER for subject in found]))
        genuine = np.equal.outer([photo.person for photo in tried], [photo.person for photo in enrolled])
        gallery = bank(subjects.references([photo.path for photo in enrolled]))
        conditions = np.repeat(list(probes), [len(photos) for photos in probes.values()])
        trial = Trial(bank(found), patterns, gallery, genuine, np.ones_like(genuine))
        return cls(trial, conditions, np.arange(len(enrolled)) < len(galleries[0]))

    def figures(self, scores: NDArray[np.float32]) -> Figures:
        figures, genuine = {}, self.trial.genuine
        for condition in dict.fromkeys(self.conditions.tolist()):
            rows = self.conditions == condition
            usual = np.ix_(rows, self.references)
            figures[ACCEPTS, condition] = self.trial.accepts(scores, rows[:, None] & self.references)
            figures[RANK_ONE, condition] = rank_one(scores[usual], genuine[usual])
            if not self.references.all():
                figures[RANK_ONE, f"{condition}, several photos"] = rank_one(scores[rows], genuine[rows])
        return figures


def public_exams(analyzer: Analyzer, tests: TestSets) -> list[Public]:
    exams = []
    if ar := tests.ar:
        probes = {f"AR {name}": ar.probes[name] for name in ("sunglasses", "scarf") if name in ar.probes}
        more = [ar.probes.get(name, []) for name in ("expression", "light")]
        exams += [Public.of(analyzer, probes, ar.references, *more)] if probes else []
    if mfr2 := tests.mfr2:
        exams.append(Public.of(analyzer, {"MFR2": mfr2.probes["masked"]}, mfr2.references))
    return exams


def crowd_maps(analyzer: Analyzer, crowd: Crowd) -> NDArray[np.float32]:
    parts = np.array_split(crowd.faces.crops, max(len(crowd.faces) // 64, 1))
    return np.concatenate([analyzer.enrolment_maps(part) for part in track(parts, "Enrolling distractors")])


def seen_patterns(analyzer: Analyzer, crops: NDArray[np.uint8]) -> NDArray[np.int64]:
    """What the door would mask each face as."""
    return masked_as(covered_patterns(analyzer.coverage(crops)))
