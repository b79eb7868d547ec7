"""The bundle's cohort of strangers. Some faces lie near everybody, and their nearness to the cohort shows it."""

import itertools

import numpy as np

from edge.backends.base import Backend
from edge.bundle import Bundle
from edge.bundle.patterns import COMMON_PATTERNS, closest
from edge.gallery.index.partition import Rows
from edge.gallery.index.probe import Embedding

NEAREST = 8  # a face's nearness is its mean cosine with this many other people


def nearness(scores: list[float]) -> float:
    """Of a face whose highest cosines with other people are among these."""
    highest = sorted(scores)[-NEAREST:]
    return sum(highest) / len(highest)


class Cohort:
    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        embeddings = bundle.read_cohort()
        self._count, self._rows = embeddings.shape[2], dict[tuple[int, bool], Rows]()
        self._values = dict(
            zip(itertools.product(COMMON_PATTERNS, (False, True)), itertools.chain(*embeddings), strict=True)
        )
        self._backend = backend

    def highest(self, embedding: Embedding, pattern: int, *, covered: bool) -> list[float]:
        """A face's highest cosines with the strangers: enrolled bare, or seen with this pattern's cover."""
        if (key := (closest(pattern, COMMON_PATTERNS), covered)) not in self._rows:
            values, rows = self._values[key], Rows(self._backend, len(embedding.direction))
            rows.matrix.write(0, values, 1 / np.linalg.norm(values.astype(np.float32), axis=1))
            self._rows[key] = rows
        vector, scale = embedding.in_int8()
        return self._rows[key].matrix.scores(vector, self._count, scale).highest(NEAREST)[1].tolist()

    def close(self) -> None:
        while self._rows:
            self._rows.popitem()[1].close()
