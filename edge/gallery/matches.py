"""What a search of the gallery returns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Hit:
    person_id: str
    score: float  # the exact cosine with the person's best template
    pattern: int  # the calibrated pattern that both faces were masked with
    probe_length: float  # of each embedding before it was normalised
    enrolled_length: float


@dataclass(frozen=True, eq=False)
class Neighbours:
    best: Hit | None  # None if no template can be compared with the probe
    others: NDArray[np.float32]  # the best score of each of the next nearest people, falling; may be approximate
    templates: int  # how many were searched
