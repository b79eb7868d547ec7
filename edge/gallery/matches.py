"""What a search of the gallery returns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Hit:
    person_id: str
    score: float  # the exact cosine with the mean of the person's templates
    pattern: int  # the calibrated pattern that both faces were masked with
    probe_length: float = 1  # of each embedding before it was normalised
    enrolled_length: float = 1
    nearness: float | None = None  # of the two faces to other people, averaged; None without a cohort
    covered_share: float = 0  # of the mean, what comes from covered faces


@dataclass(frozen=True, eq=False)
class Neighbours:
    best: Hit | None  # None if nobody can be compared with the probe
    others: NDArray[np.float32]  # the scores of the next nearest people, falling; may be approximate
    people: int  # how many were searched
