"""Made-up templates, to bring a gallery to the size that a benchmark needs."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge.bundle import Bundle
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery

_BATCH_VALUES = 4 << 20


@dataclass(frozen=True, eq=False)
class Fillers:
    """A Gaussian over maps: a mean, a few directions of shared variation, and independent noise."""

    mean: NDArray[np.float32]  # (map elements,)
    directions: NDArray[np.float32]  # (rank, map elements), each scaled by its standard deviation
    noise: NDArray[np.float32]  # (map elements,) standard deviations

    @classmethod
    def plain(cls, bundle: Bundle) -> "Fillers":
        """White noise. It needs no faces and costs as much to search, but is less alike than real people are."""
        elements = math.prod(bundle.manifest.map_shape)
        return cls(np.zeros(elements, np.float32), np.zeros((0, elements), np.float32), np.ones(elements, np.float32))

    @classmethod
    def like(cls, maps: NDArray[np.float32], rank: int = 512) -> "Fillers":
        """With the mean, the leading covariance and each element's variance of real maps, (faces, map elements)."""
        mean = maps.mean(axis=0)
        centred = (maps - mean) / np.float32(math.sqrt(len(maps)))
        _, mixtures = np.linalg.eigh(centred @ centred.T)  # faces x faces is the smaller problem
        directions = mixtures[:, ::-1][:, :rank].T @ centred
        unexplained = np.square(centred).sum(axis=0) - np.square(directions).sum(axis=0)
        return cls(mean, directions, np.sqrt(np.maximum(unexplained, 0)))

    def draw(self, count: int, random: np.random.Generator) -> NDArray[np.float32]:
        maps = random.standard_normal((count, len(self.mean)), np.float32) * self.noise + self.mean
        return maps + random.standard_normal((count, len(self.directions)), np.float32) @ self.directions

    def fill(self, gallery: Gallery, templates: int, seed: int = 0) -> None:
        """Add people of one template each until the gallery holds `templates`. It resumes where it was stopped."""
        batch = max(_BATCH_VALUES // len(self.mean), 1)
        for start in range(gallery.template_count(), templates, batch):
            maps = self.draw(min(batch, templates - start), np.random.default_rng([seed, start]))
            with gallery.transaction():
                for number, face_map in enumerate(maps, start + 1):
                    gallery.add_person(Person(name=f"Filler {number}"), [Template.from_map(face_map)])
