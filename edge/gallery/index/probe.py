"""A face to search for. It is embedded once under each mask, however often it is compared."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Project = Callable[[NDArray[np.float32], int], NDArray[np.float32]]  # one flat map, under a pattern


class Embedding:
    """A face under one mask. Where it has no direction, as for a NaN, that is all NaN."""

    __slots__ = ("_levels", "direction", "length")

    def __init__(self, values: NDArray[np.float32]) -> None:
        length = math.sqrt(values @ values)
        self.length = length if 0 < length < math.inf else math.nan
        self.direction = values * (1 / self.length)
        self._levels: tuple[NDArray[np.int8], float] | None = None

    def cosine(self, other: "Embedding") -> float:
        return float(self.direction @ other.direction)

    def in_int8(self) -> tuple[NDArray[np.int8], float]:
        """The direction, and its scale."""
        if self._levels is None:
            scale = float(abs(self.direction).max()) / 127
            self._levels = np.rint(self.direction * (1 / scale)).astype(np.int8), scale
        return self._levels


class Probe:
    def __init__(self, project: Callable[[int], NDArray[np.float32]]) -> None:
        self._project, self._embeddings = project, dict[int, Embedding]()

    @classmethod
    def of(cls, face_map: NDArray[np.float32], project: Project) -> "Probe":
        flat = np.asarray(face_map, np.float32).ravel()
        if not 0 < flat @ flat < math.inf:  # a blank map would be left with the head's bias, which is nobody's face
            flat = np.full_like(flat, np.nan)
        return cls(lambda pattern: project(flat, pattern))

    @classmethod
    def mean(cls, probes: Sequence["Probe"]) -> "Probe":
        """That of the mean of their maps. The head is linear, so it takes no further projection."""

        def project(pattern: int) -> NDArray[np.float32]:
            first, *rest = (one.direction * (one.length / len(probes)) for one in (p.under(pattern) for p in probes))
            return sum(rest, first)

        return cls(project)

    def under(self, pattern: int) -> Embedding:
        if pattern not in self._embeddings:
            self._embeddings[pattern] = Embedding(self._project(pattern))
        return self._embeddings[pattern]
