"""What the experiments share."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge.gallery.thresholds import DEFAULT_FALSE_ACCEPT_RATE
from edge.vision.pictures import load_picture
from export.evaluation.datasets import Dataset, DatasetError, Labelled
from export.evaluation.metrics import rank_one
from export.evaluation.subjects import Subjects
from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.matchers import FittedGallery
from facelatch_lab.methods.photos import NamedFaces

Result = TypeVar("Result")
MAIN = "main path"
OTHERS_ONE_IN = 5  # of AR's people
STRANGERS_ONE_IN = 4  # of the rest, where thresholds are tried


@dataclass(frozen=True)
class Measure:
    condition: str
    method: str
    measure: str
    value: float
    unit: Literal["%", "ms", "s", "/s"]
    total: int  # faces

    @classmethod
    def share(cls, condition: str, method: str, measure: str, outcomes: ArrayLike) -> "Measure":
        return cls(condition, method, measure, 100 * float(np.asarray(outcomes).mean()), "%", int(np.size(outcomes)))

    @classmethod
    def each(cls, condition: str, method: str, seconds: float, faces: int) -> "Measure":
        return cls(condition, method, "CPU time a face", 1000 * seconds / faces, "ms", faces)


@dataclass(frozen=True)
class Trial:
    """What `facelatch eval` was given."""

    folder: Path
    subjects: Subjects
    model: Path | None = None
    strangers: NamedFaces | None = None  # to calibrate on
    sweep: bool = False

    def model_file(self, kind: str) -> Path:
        if self.model is None:
            raise FitError(f"this needs --model, a file from `facelatch fit {kind}`")
        return self.model

    def whole(self, photos: Sequence[Labelled]) -> NamedFaces:
        return NamedFaces([load_picture(photo.path) for photo in photos], [photo.person for photo in photos], [])

    def aligned(self, photos: Sequence[Labelled]) -> NamedFaces:
        faces = list(zip(photos, self.subjects.faces([photo.path for photo in photos]), strict=True))
        missed = [photo.path for photo, face in faces if not face]
        return NamedFaces(
            [face.crop for _, face in faces if face], [photo.person for photo, face in faces if face], missed
        )


def split_ar(dataset: Dataset) -> tuple[Dataset, list[Labelled]]:
    """Every fifth person is set aside to learn from, with their neutral photo first."""
    others = {photo.person for photo in dataset.references[OTHERS_ONE_IN - 1 :: OTHERS_ONE_IN]}
    if not others or not dataset.probes:
        raise DatasetError(f"this needs {OTHERS_ONE_IN} people, and more than their neutral photos")

    def inside(photos: Sequence[Labelled]) -> list[Labelled]:
        return [photo for photo in photos if photo.person not in others]

    every = [*dataset.references, *(photo for photos in dataset.probes.values() for photo in photos)]
    kept = Dataset(inside(dataset.references), {name: inside(photos) for name, photos in dataset.probes.items()})
    return kept, [photo for photo in every if photo.person in others]


def timed(work: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    """In CPU seconds, summed over threads."""
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def named_rightly(guesses: ArrayLike, probes: NamedFaces) -> NDArray[np.bool_]:
    """A missed face is an error."""
    return np.append(np.asarray(guesses) == np.array(probes.names), np.zeros(len(probes.missed), bool))


def main_path(trial: Trial, condition: str, enrolled: Sequence[Labelled], probes: Sequence[Labelled]) -> Measure:
    subjects = trial.subjects
    known, asked = subjects.references([one.path for one in enrolled]), subjects.probes([one.path for one in probes])
    genuine = np.array([one.person for one in probes])[:, None] == [one.person for one in enrolled]
    rate = rank_one(subjects.scores(asked, known, masks=True), genuine)
    return Measure(condition, MAIN, "rank-1", 100 * rate.share, "%", rate.total)


def without_strangers(dataset: Dataset) -> list[Labelled]:
    """The references of the people to enrol where thresholds are tried."""
    strangers = sorted({photo.person for photo in dataset.references})[::STRANGERS_ONE_IN]
    return [photo for photo in dataset.references if photo.person not in strangers]


def at_the_threshold(trial: Trial, gallery: FittedGallery, method: str, dataset: Dataset) -> Iterator[Measure]:
    """As `facelatch match` would judge. People who are not enrolled are the strangers."""
    for (condition, photos), is_enrolled in itertools.product(dataset.probes.items(), (True, False)):
        probes = trial.aligned([photo for photo in photos if (photo.person in gallery.matcher.names) == is_enrolled])
        verdicts = gallery.judge(probes.pictures, trial.subjects.analyzer, DEFAULT_FALSE_ACCEPT_RATE)
        accepted_as = np.array([verdict.person_id if verdict.matched else "" for verdict in verdicts])
        if is_enrolled:
            yield Measure.share(condition, method, "right people accepted", named_rightly(accepted_as, probes))
        else:
            yield Measure.share(condition, method, "strangers accepted", accepted_as != "")
