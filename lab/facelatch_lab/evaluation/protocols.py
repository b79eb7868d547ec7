"""The figures that `facelatch eval` reports."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from export.evaluation.datasets import Dataset, DatasetError, Labelled, photos_by_folder
from export.evaluation.metrics import Rate, cross_validated_accuracy, rank_one, true_accepts
from export.evaluation.subjects import Subjects
from facelatch_lab.evaluation.door import Attempt, Failure, Tally, try_gallery

FALSE_ACCEPT_RATES = (1e-3, 1e-5)
FEWEST_FALSE_ACCEPTS = 3  # a rate that allows fewer than this cannot be told from none
MAX_GALLERIES = 10
GALLERIES_A_STRANGER_TRIES = 2


@dataclass(frozen=True)
class Figure:
    condition: str
    measure: str
    masks_on: Rate
    masks_off: Rate | None = None

    def to_json(self) -> dict[str, object]:
        rates = {"masks_on": self.masks_on.to_json(), "masks_off": self.masks_off and self.masks_off.to_json()}
        return {"condition": self.condition, "measure": self.measure, **rates}


def matching(subjects: Subjects, dataset: Dataset) -> Iterator[Figure]:
    """How well scores tell people apart, at thresholds that the set itself gives."""
    if dataset.folds:
        on, off = (_accuracy(subjects, dataset, masks) for masks in (True, False))
        yield Figure("pairs", "accuracy", on, off)
    references = subjects.references(_paths(dataset.references))
    yield from _findings(subjects, "references", _paths(dataset.references))
    for condition, photos in dataset.probes.items():
        yield from _findings(subjects, condition, _paths(photos))
        genuine = _people(photos)[:, None] == _people(dataset.references)
        both = [subjects.scores(subjects.probes(_paths(photos)), references, masks=masks) for masks in (True, False)]
        yield Figure(condition, "rank-1", *(rank_one(scores, genuine) for scores in both))
        for rate in FALSE_ACCEPT_RATES:
            if rate == FALSE_ACCEPT_RATES[0] or rate * genuine.size >= FEWEST_FALSE_ACCEPTS:
                measure = f"true accepts at FAR 1e{math.log10(rate):.0f}"
                yield Figure(condition, measure, *(true_accepts(scores, genuine, rate) for scores in both))


def at_the_door(
    subjects: Subjects,
    dataset: Dataset,
    size: int,
    others: Sequence[Attempt] = (),
    distractors: Sequence[Path] = (),
    *,
    photos: int = 1,
    failures: list[Failure] | None = None,
) -> Iterator[Figure]:
    """Deal the people into galleries of `size`, filled up with distractors. Those left out are strangers to each.

    `others` are attempts beyond the set's own probes. Each person enrols up to `photos` of their references, and only
    those who have that many are tried. `failures` is added to.
    """
    albums = defaultdict(list)
    for photo in dataset.references:
        albums[photo.person].append(photo.path)
    people, probed = list(reversed(albums)), {photo.person for part in dataset.probes.values() for photo in part}
    random.Random(0).shuffle(people)
    people.sort(key=lambda person: person not in probed)
    for path in random.Random(0).sample(list(distractors), min(max(size - len(people), 0), len(distractors))):
        people.append(str(path))
        albums[str(path)].append(path)
    if len(people) < size:
        raise DatasetError(f"there are only {len(people):,} people to enrol; name more with --distractors")
    attempts = [
        Attempt(condition, photo.person, subject, photo.path)
        for condition, part in dataset.probes.items()
        for photo, subject in zip(part, subjects.probes(_paths(part)), strict=True)
        if photos == 1 or len(albums.get(photo.person, ())) >= photos
    ]
    if not attempts:
        raise DatasetError(f"nobody has {photos} photos to enrol and another to try")
    galleries, tally = min(len(people) // size, MAX_GALLERIES), Tally(failures=[] if failures is None else failures)
    stride = math.ceil(galleries / GALLERIES_A_STRANGER_TRIES)
    for number in range(galleries):
        members = people[number * size : (number + 1) * size]
        subjects.templates([path for person in members for path in albums[person][:photos]])  # under one progress bar
        enrolled = {person: list(filter(None, subjects.templates(albums[person][:photos]))) for person in members}
        outsiders = [attempt for attempt in (*attempts, *others) if attempt.person not in enrolled]
        insiders = [attempt for attempt in (*attempts, *others) if attempt.person in enrolled]
        try_gallery(subjects.analyzer, enrolled, insiders + outsiders[number % stride :: stride], tally)
    gallery = f"{size:,} enrolled" + (f" from {photos} photos" if photos > 1 else "")
    yield from (Figure(condition, f"{measure}, {gallery}", rate) for measure, condition, rate in tally.rates())


def read_strangers(subjects: Subjects, root: Path) -> list[Attempt]:
    """Each folder is reported as a group of its own."""
    groups = photos_by_folder(root).items()
    seen = ((group, *pair) for group, paths in groups for pair in zip(subjects.probes(paths), paths, strict=True))
    return [Attempt(group, None, subject, path) for group, subject, path in seen]


def _findings(subjects: Subjects, condition: str, paths: list[Path]) -> Iterator[Figure]:
    faces = subjects.faces(paths)
    yield Figure(condition, "faces found", Rate.of([face is not None for face in faces]))
    yield Figure(condition, "flagged as covered", Rate.of([bool(face and face.pattern) for face in faces]))


def _accuracy(subjects: Subjects, dataset: Dataset, masks: bool) -> Rate:
    folds = []
    for pairs in dataset.folds:
        firsts, seconds = [first for first, _ in pairs], [second for _, second in pairs]
        scores = subjects.scores(subjects.probes(_paths(seconds)), subjects.references(_paths(firsts)), masks=masks)
        folds.append((scores.diagonal(), _people(firsts) == _people(seconds)))
    return cross_validated_accuracy(folds)


def _paths(photos: Sequence[Labelled]) -> list[Path]:
    return [photo.path for photo in photos]


def _people(photos: Sequence[Labelled]) -> np.ndarray:
    return np.array([photo.person for photo in photos])
