"""The two dictionaries together, and the paper's rule for naming a face."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.linear import TINY, Matrix, Subspace, class_residuals, lasso, membership, unit_columns
from facelatch_lab.methods.mixed_dictionary.classes import SCHEMES, ClassDictionary, Terms, learn_classes
from facelatch_lab.methods.mixed_dictionary.variations import damping_of, learn_variations

MAX_SAMPLES = 2000  # of the gallery, and of other people


@dataclass(frozen=True)
class Settings:
    terms: Terms = SCHEMES[4]
    dimensions: int = 300
    sparsity: float = 0.05  # lambda 1
    discrimination: float = 0.05  # lambda 2
    coding_sparsity: float = 0.05  # of a probe's codes, and the variation dictionary's
    code_weight: float = 0.5  # w


@dataclass(frozen=True, eq=False)
class Samples:
    values: Matrix  # (values, N): pixels or embeddings
    people: Sequence[str]

    @property
    def names(self) -> list[str]:
        return sorted(set(self.people))

    @property
    def labels(self) -> NDArray[np.intp]:
        return np.unique(self.people, return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Coded:
    """Each is (people, probes)."""

    residuals: Matrix  # left by the person's atoms and the variations
    code_distances: Matrix  # from the person's mean code
    cosines: Matrix  # of the probe, less its variations, with the person's mean face

    def nearest(self, code_weight: float) -> NDArray[np.intp]:
        return (self.residuals + code_weight * self.code_distances).argmin(0)


@dataclass(frozen=True, eq=False)
class MixedDictionary:
    settings: Settings
    space: Subspace
    classes: ClassDictionary
    variations: Matrix  # (dimensions, atoms); none if there were no other people
    damping: Matrix | None = None  # (dimensions, dimensions) of the directions in which those people's photos vary

    @classmethod
    def fit(cls, gallery: Samples, others: Samples | None, settings: Settings) -> "MixedDictionary":
        """The first photo of each of the `others` is their plain one."""
        parts = [gallery, others] if others else [gallery]
        if len(gallery.names) < 2 or any(len(part.people) > MAX_SAMPLES for part in parts):
            raise FitError(f"a dictionary needs two people or more, and at most {MAX_SAMPLES:,} photos from a folder")
        space = Subspace.of(unit_columns(np.hstack([part.values for part in parts])), settings.dimensions)
        if not len(space.spreads):
            raise FitError("all the pictures are the same")
        damping, variations = None, np.zeros((len(space.spreads), 0), np.float32)
        if others:
            if len(others.names) == len(others.people):
                raise FitError("variations are learned from people with two photos or more, and there are none")
            damping = damping_of(space.project(unit_columns(others.values)), others.labels)
            variations = learn_variations(
                reduce(space, others.values, damping), others.labels, settings.coding_sparsity
            )
        samples = reduce(space, gallery.values, damping)
        classes = learn_classes(samples, gallery.labels, settings.terms, settings.sparsity, settings.discrimination)
        return cls(settings, space, classes, variations, damping)

    def code(self, probes: Matrix) -> Coded:
        atoms, labels, means = self.classes.atoms, self.classes.labels, self.classes.mean_codes
        signals = reduce(self.space, probes, self.damping)
        codes = lasso(np.hstack([atoms, self.variations]), signals, self.settings.coding_sparsity)
        identity, plain = codes[: len(labels)], signals - self.variations @ codes[len(labels) :]
        if self.damping is not None:  # a file of format 1 has none, and keeps the rule that it was fitted under
            # A cover takes most of a probe's length. Codes so short would all be nearest to the shortest mean code.
            length = np.linalg.norm(plain, axis=0) + TINY
            identity, plain = identity / length, plain / length
        distances = (identity**2).sum(0) - 2 * means.T @ identity + (means**2).sum(0)[:, None]
        faces = unit_columns(atoms @ (means * membership(labels).T))
        return Coded(class_residuals(atoms, labels, identity, plain), distances, faces.T @ unit_columns(plain))


def reduce(space: Subspace, values: Matrix, damping: Matrix | None = None) -> Matrix:
    projected = space.project(unit_columns(values))
    return unit_columns(projected if damping is None else damping @ projected)
