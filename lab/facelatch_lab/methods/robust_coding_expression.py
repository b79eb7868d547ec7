"""Names an expression despite occlusion. An offline tool: the terminal never runs it, and logs nothing of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.framing import Framing, Greys, as_columns
from facelatch_lab.methods.linear import Matrix, unit_columns
from facelatch_lab.methods.robust_coding import RobustCoder, Settings

SIDE = 48
MAX_PICTURES = 5000
SETTINGS = Settings(penalty=0.01, trusted=0.4, harmless=0.15)


@dataclass(frozen=True, eq=False)
class Expressions:
    """It holds its training faces, so its file is biometric data."""

    KIND: ClassVar[str] = "expression"

    framing: Framing
    settings: Settings
    names: list[str]
    labels: NDArray[np.intp]  # of each atom
    atoms: Matrix  # (pixels, pictures), of unit length
    mean: Matrix  # (pixels, 1) the mean face

    @classmethod
    def fit(cls, greys: Greys, names: Sequence[str], framing: Framing, settings: Settings = SETTINGS) -> "Expressions":
        classes, labels = np.unique(names, return_inverse=True)
        if len(classes) < 2 or len(greys) > MAX_PICTURES:
            raise FitError(
                f"this needs two expressions or more in at most {MAX_PICTURES:,} pictures, "
                f"and there are {len(classes)} in {len(greys):,}"
            )
        faces = as_columns(greys)
        return cls(framing, settings, classes.tolist(), labels, unit_columns(faces), faces.mean(1, keepdims=True))

    def residuals(self, greys: Greys) -> Matrix:
        """(N, expressions): the weighted error left by each expression's atoms alone. The least names the face."""
        signals = as_columns(greys)
        codes, weights = self._coder.code(signals, self.mean)
        members = (self.labels == label for label in range(len(self.names)))
        errors = [(weights * (signals - self.atoms[:, own] @ codes[own]) ** 2).sum(0) for own in members]
        return np.sqrt(np.stack(errors, 1))

    @cached_property
    def _coder(self) -> RobustCoder:
        return RobustCoder(self.atoms, self.settings)
