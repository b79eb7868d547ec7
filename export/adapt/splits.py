"""Deals a folder of people into those to learn from, to choose on and to report on."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from export.errors import ExportError
from export.faces import FaceSet

FEWEST_PEOPLE, FEWEST_WITH_TWO_PHOTOS = 150, 40
HELD_OUT_SHARE = 0.2  # of the people, for validation, and as many again for the report
MOST_PHOTOS_A_PERSON = 10  # held out; one much photographed person must not decide a choice


@dataclass(frozen=True)
class Budget:
    """How much work to do. The defaults suit two CPU cores."""

    training_faces: int = 3200
    pairs: int = 200  # for each block
    worn_pairs: int = 6400
    steps: int = 60  # for each mask generator
    validation_faces: int = 1200
    report_faces: int = 900

    def times(self, effort: float) -> "Budget":
        return Budget(**{name: max(round(value * effort), 1) for name, value in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Splits:
    """They share no person."""

    training: FaceSet
    validation: FaceSet
    report: FaceSet


def split_people(faces: FaceSet, budget: Budget, rng: Generator) -> Splits:
    people, photos = np.unique(faces.people, return_counts=True)
    repeated = rng.permutation(people[photos > 1])
    if len(people) < FEWEST_PEOPLE or len(repeated) < FEWEST_WITH_TWO_PHOTOS:
        raise ExportError(
            f"adapting needs bare faces of {FEWEST_PEOPLE} people, {FEWEST_WITH_TWO_PHOTOS} of them in two photos or "
            f"more; --faces has {len(people)} and {len(repeated)}"
        )
    turns, held = turns_of(faces.people), min(round(HELD_OUT_SHARE * len(people)), len(repeated) // 2)

    def held_out(chosen: NDArray[np.int64], limit: int) -> FaceSet:
        return faces[np.flatnonzero(np.isin(faces.people, chosen) & (turns < MOST_PHOTOS_A_PERSON))[:limit]]

    rest = np.flatnonzero(~np.isin(faces.people, repeated[: 2 * held]))
    training = rest[np.argsort(turns[rest], kind="stable")[: budget.training_faces]]
    return Splits(
        training=faces[training],
        validation=held_out(repeated[:held], budget.validation_faces),
        report=held_out(repeated[held : 2 * held], budget.report_faces),
    )


def turns_of(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each face, how many before it have its label. Equal labels stand together, as they are read."""
    return np.arange(len(labels)) - np.searchsorted(labels, labels)
